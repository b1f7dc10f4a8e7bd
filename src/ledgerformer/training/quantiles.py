"""The objective of the forecasting networks."""

from typing import Any

import torch
from torch import Tensor, nn

from ledgerformer.nn.dense import Noise


class Pinball(nn.Module):
    """The network gives what to add to a first guess of each quantile."""

    levels: Tensor

    def __init__(self, network: nn.Module, levels: list[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("levels", torch.tensor(levels))

    def forward(self, batch: tuple[Any, Tensor, Tensor], noise: Noise, average: nn.Module) -> Tensor:
        """A batch has the inputs, the guess's misses [rows, steps + 1, levels], and each step's weight."""
        inputs, misses, weights = batch
        left = misses - self.network(inputs, noise)
        return ((self.levels * left + (-left).relu()).mean(2) * weights).sum()  # type: ignore[no-any-return]
