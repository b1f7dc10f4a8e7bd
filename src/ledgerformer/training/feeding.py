"""Batches on their way to the device."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

AHEAD = 4  # steps
_END = object()


class Part(NamedTuple):
    """Some of a step's examples. The step's loss is the sum of its parts' losses, each times its share."""

    number: int
    batch: Any
    share: float = 1.0


def _mapped(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, np.ndarray | torch.Tensor):
        return change(torch.from_numpy(value) if isinstance(value, np.ndarray) else value)
    if isinstance(value, tuple | list):
        parts = [_mapped(part, change) for part in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    return value


def to_device(value: Any, device: torch.device) -> Any:
    """Turn the arrays of a nested tuple into tensors."""
    return _mapped(value, lambda tensor: tensor.to(device, non_blocking=True))


def prefetched(batches: Iterable[Any], device: torch.device) -> Generator[Any, None, None]:
    """Built ahead on another thread and, for a GPU, pinned, so that copying them does not stall it."""
    source = iter(batches)

    def fetch() -> Any:
        batch = next(source, _END)
        if device.type != "cuda":
            return batch
        with torch.cuda.device(device):
            return _mapped(batch, lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)

    pool = ThreadPoolExecutor(1)
    try:
        coming = deque(pool.submit(fetch) for _ in range(AHEAD))
        while (batch := coming.popleft().result()) is not _END:
            coming.append(pool.submit(fetch))
            yield batch
    finally:
        pool.shutdown(cancel_futures=True)
