"""The processes that train one network. Each has all of its weights, and some of the data and of Muon."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """Of more than one, they are torch's default process group, and all must make each call."""

    rank: int = 0
    size: int = 1

    def own(self, items: Sequence[T], rank: int | None = None) -> Sequence[T]:
        return items[self.rank if rank is None else rank :: self.size]

    def add_up(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def total(self, array: NDArray[Any], device: torch.device) -> NDArray[Any]:
        return self.add_up(torch.from_numpy(array).to(device)).cpu().numpy() if self.size > 1 else array

    @torch.no_grad()
    def share(self, tensors: Sequence[Tensor]) -> None:
        """Give each tensor the values that its owner has."""
        for rank in range(min(self.size, len(tensors)) if self.size > 1 else 0):
            theirs = self.own(tensors, rank)
            flat = torch.cat([tensor.flatten() for tensor in theirs])
            distributed.broadcast(flat, rank)
            torch._foreach_copy_(list(theirs), views_of(flat, theirs))

    def collected(self, own: Sequence[Tensor], like: Sequence[Tensor]) -> list[NDArray[Any]]:
        """Everyone's tensors, one at a time, on the first worker. The others get empty arrays."""
        arrays = []
        for at, other in enumerate(like):
            place, rank = divmod(at, self.size)
            tensor = own[place] if rank == self.rank else torch.empty_like(other)
            if self.size > 1:
                distributed.broadcast(tensor, rank)
            arrays.append(self.kept(tensor))
        return arrays

    def kept(self, tensor: Tensor) -> NDArray[Any]:
        return tensor.detach().cpu().numpy() if self.rank == 0 else np.zeros(0)


ALONE = Team()


def views_of(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = torch.split(flat, [tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]
