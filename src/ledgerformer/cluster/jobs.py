"""One job over many items, here or on Ray."""

import copy
import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING, Any, TypeVar

from ledgerformer.cluster.session import Cluster, joined
from ledgerformer.errors import InputError
from ledgerformer.spec import TrainOptions

if TYPE_CHECKING:
    from ledgerformer.cluster.parcels import Parcel

T = TypeVar("T")
R = TypeVar("R")
log = logging.getLogger("ledgerformer")
RESTARTS, MOST_WARNINGS = 3, 10_000
_opened: dict[str, Callable[[Any], Any]] = {}  # a worker's current job


def each(options: TrainOptions, job: Callable[[T], R], items: Iterable[T], gpu: bool = False) -> Iterator[R]:
    """`map`. With workers, so many items are in hand at a time, and one whose worker dies is done again."""
    with joined(options) as cluster:
        yield from _on_ray(cluster, job, items, gpu) if cluster else map(job, items)


def _on_ray(cluster: Cluster, job: Callable[[T], R], items: Iterable[T], gpu: bool) -> Iterator[R]:
    import ray

    from ledgerformer.cluster.parcels import Parcel

    task: Any = ray.remote(
        num_cpus=cluster.cores,
        num_gpus=int(gpu and cluster.gpus),
        max_calls=int(gpu and cluster.gpus),  # a worker that stayed would keep its GPU's memory
        max_retries=RESTARTS,
        runtime_env=cluster.environment,
    )(_run)
    name, sent, running = uuid.uuid4().hex, Parcel(job), deque[Any]()
    try:
        for item in items:
            parcel = Parcel(item)
            done = [_heard(running.popleft())] if len(running) == cluster.workers else []
            running.append(task.remote(name, sent, parcel))
            yield from done
        while running:
            yield _heard(running.popleft())
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise kept_dying(error) from error


def received(reference: Any) -> Any:
    """A copy, as Ray's arrays lie in its shared memory, which is reused once we have left."""
    import ray

    return copy.deepcopy(ray.get(reference))


def _heard(reference: Any) -> Any:
    found, warnings = received(reference)
    for warning in warnings:
        log.warning("%s", warning)
    return found


def kept_dying(error: Exception) -> InputError:
    last = str(error).strip().splitlines()[-1]
    return InputError(
        f"A Ray worker failed {RESTARTS + 1} times ({last}). If it ran out of memory, give each worker more."
    )


def _run(name: str, job: "Parcel[Callable[[T], R]]", item: "Parcel[T]") -> Any:
    if name not in _opened:
        _opened.clear()
        _opened[name] = job.open()
    log.addHandler(heard := BufferingHandler(MOST_WARNINGS))
    try:
        return _opened[name](item.open()), [record.getMessage() for record in heard.buffer]
    finally:
        log.removeHandler(heard)
