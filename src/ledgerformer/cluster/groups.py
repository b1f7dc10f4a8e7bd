"""One job on a group of workers that talk to each other, under Ray Train, which replaces those that die."""

import ipaddress
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ledgerformer.cluster.jobs import RESTARTS, kept_dying, received
from ledgerformer.cluster.parcels import Parcel
from ledgerformer.cluster.session import Cluster
from ledgerformer.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
POLL_SECONDS = 0.05
_RESULT, _ERROR = " result", " error"


class _Board:
    """The latest note under each name. It lives beside the driver, so workers need no shared disk."""

    def __init__(self, notes: dict[str, Any]) -> None:
        self.notes = notes
        self.unread: dict[str, Any] = {}

    def write(self, name: str, note: Any) -> None:
        self.notes[name] = self.unread[name] = note

    def read(self, name: str) -> Any:
        return self.notes.get(name)

    def news(self) -> dict[str, Any]:
        unread, self.unread = self.unread, {}
        return unread


@dataclass(frozen=True)
class Member:
    """A worker's place in its group. Notes outlive the workers, and the driver hears of each."""

    rank: int
    size: int
    board: Any

    def write(self, name: str, note: Any) -> None:
        """For the whole group: all know the same, so only the first worker's note counts."""
        if self.rank == 0:
            ray.get(self.board.write.remote(name, note))

    def read(self, name: str) -> Any:
        return received(self.board.read.remote(name))


def together(
    cluster: Cluster,
    backend: BackendConfig,
    job: Callable[[T, Member], R],
    shard: Callable[[int], T],
    notes: Mapping[str, Any],
    hear: Callable[[str, Any], None],
) -> R:
    """Run `job` on each worker's shard, and return the first's result. After a death, all start it again."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    board: Any = ray.remote(_Board).options(num_cpus=0, scheduling_strategy=here).remote(dict(notes))
    sent, shards = Parcel(job), [Parcel(shard(rank)) for rank in range(cluster.workers)]

    def work() -> None:
        member = Member(rank := ray.train.get_context().get_world_rank(), len(shards), board)
        try:
            member.read(_ERROR)
        except ray.exceptions.RayActorError:  # the driver has given up, and this restart ends the run
            return
        try:
            member.write(_RESULT, sent.open()(shards[rank].open(), member))
        except (InputError, ArithmeticError) as error:  # another try would end the same way
            ray.get(board.write.remote(_ERROR, [error]))
            raise

    with tempfile.TemporaryDirectory() as scratch:
        trainer = DataParallelTrainer(
            work,
            backend_config=backend,
            scaling_config=ray.train.ScalingConfig(
                num_workers=cluster.workers, use_gpu=cluster.gpus, resources_per_worker={"CPU": cluster.cores}
            ),
            run_config=ray.train.RunConfig(  # type: ignore[call-arg]
                name=f"ledgerformer-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
                worker_runtime_env=cluster.environment,
            ),
        )
        try:
            result: R = _follow(_in_background(trainer.fit), board, hear)
        except ray.train.TrainingFailedError as error:
            raise kept_dying(error) from error
        finally:
            ray.kill(board)
    return result


def _follow(run: Future[Any], board: Any, hear: Callable[[str, Any], None]) -> Any:
    ended, result = False, None
    while not ended:
        ended = bool(wait([run], POLL_SECONDS).done)
        for name, note in received(board.news.remote()).items():
            if name == _ERROR:
                raise note[0]
            if name == _RESULT:
                result = note
            else:
                hear(name, note)
    run.result()
    return result


def _in_background(call: Callable[[], R]) -> Future[R]:
    """On a thread that an interrupted program does not wait for, unlike an executor's."""
    future = Future[R]()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL's direct links need that


@dataclass
class _OneMachine(BackendConfig):
    gpus: bool = False

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices

    @property
    def train_func_context(self) -> Any:
        return self._connected

    @contextmanager
    def _connected(self) -> Iterator[None]:
        import torch
        from ray.train.torch import get_device

        context = ray.train.get_context()
        if self.gpus:
            torch.cuda.set_device(get_device())
        with tempfile.TemporaryDirectory() as scratch:
            torch.distributed.init_process_group(
                "nccl" if self.gpus else "gloo",
                broadcast_from_rank_zero(f"file://{scratch}/meeting"),
                rank=context.get_world_rank(),
                world_size=context.get_world_size(),
            )
            yield
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()


def torch_group(cluster: Cluster) -> BackendConfig:
    """Ray Train's own way for torch's workers to meet listens on every interface, so loopback uses a file."""
    if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:  # type: ignore[no-untyped-call]
        return _OneMachine(cluster.gpus)
    from ray.train.torch import TorchConfig

    return TorchConfig()
