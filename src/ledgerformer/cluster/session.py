"""The Ray that a command runs on: the user's cluster, or a private one on this machine."""

import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from ledgerformer.errors import InputError, needing
from ledgerformer.spec import TrainOptions

log = logging.getLogger("ledgerformer")
OBJECT_BYTES = 2**29  # of a private Ray's shared memory; the rest spills to disk
MOST_CORES = 16  # for one worker of a cluster, which has other users too
_open: list["Cluster"] = []


@dataclass(frozen=True)
class Cluster:
    workers: int
    cores: int  # for each worker
    gpus: bool  # each has one
    private: bool  # started here, on loopback

    @property
    def environment(self) -> dict[str, Any]:
        """Polars' pool would take every core of a node, and the package sizes its own pools by it."""
        names = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS")
        return {"env_vars": dict.fromkeys(names, str(self.cores))}


@contextmanager
def joined(options: TrainOptions) -> Iterator[Cluster | None]:
    """Be connected, if there are `workers`. Blocks may nest, and a Ray that is already running stays so."""
    if not options.workers or _open:
        yield _open[-1] if options.workers else None
        return
    with needing("ray"):
        import ray

    address = options.address or os.environ.get("RAY_ADDRESS")
    private = address in (None, "", "local") and not ray.is_initialized()
    with ExitStack() as stack:
        if private:
            stack.enter_context(local_ray(options.workers))
        elif not ray.is_initialized():
            stack.enter_context(_connected(str(address)))
        _open.append(_sized(options, options.workers, private))
        stack.callback(_open.clear)
        yield _open[-1]


@contextmanager
def local_ray(workers: int) -> Iterator[None]:
    """It listens on loopback only, calls nobody, and keeps its files where only this user can read them."""
    import polars as pl
    import ray
    from ray._private import node, ray_constants
    from ray.experimental import internal_kv

    loopback = socket.if_indextoname(1)
    environment = {
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # or Ray would swap loopback for an outside address
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as sockets,  # their paths must be short
        tempfile.TemporaryDirectory() as spilled,
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ExitStack() as stack,
    ):
        stack.callback(ray.shutdown)
        # Even with the dashboard and usage reports off, their process asks cloud metadata services where it
        # runs. No setting stops that, so the process is not started.
        with mock.patch.dict(os.environ, environment), mock.patch.object(node.Node, "start_api_server"):
            _init(
                "local",
                num_cpus=max(pl.thread_pool_size(), workers),
                object_store_memory=OBJECT_BYTES,
                object_spilling_directory=spilled,
                include_dashboard=False,
                log_to_driver=False,
                _temp_dir=sockets,
            )
        # Ray Train would wait for that process's address.
        internal_kv._internal_kv_put(
            ray_constants.DASHBOARD_ADDRESS, "", namespace=ray_constants.KV_NAMESPACE_DASHBOARD
        )
        yield


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    if "://" in address:
        raise InputError(
            f"train.address: {address} is for Ray Client or Ray Jobs. Run the command on a node of the "
            "cluster, as `ray job submit` does, with `auto` or the head's host:port."
        )
    try:
        if address != "auto":  # Ray would go on trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        _init(address)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"train.address: no Ray cluster answers at {address} ({error}). "
            "Give the head's host:port, or remove the key to start a local one."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _init(address: str, **settings: Any) -> None:
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, logging_level=logging.ERROR, **settings)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _sized(options: TrainOptions, workers: int, private: bool) -> Cluster:
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    found = int(sum(node.get("GPU", 0) for node in nodes))
    gpus = options.device == "cuda" or (options.device == "auto" and found > 0)

    def room(cores: int) -> float:
        return sum(
            min(node.get("CPU", 0) // cores, node.get("GPU", 0) if gpus else workers) for node in nodes
        )

    fitting = [cores for cores in range(1, MOST_CORES + 1) if room(cores) >= workers]
    if not fitting and private:
        raise InputError(
            f"train.workers is {workers}, and each needs a GPU, of which Ray finds {found}. "
            "Lower it, or set train.device to cpu."
        )
    if not fitting:
        log.warning("The cluster has room for %d of %d workers. Waiting for it to grow.", room(1), workers)
    return Cluster(workers, max(fitting, default=1), gpus, private)
