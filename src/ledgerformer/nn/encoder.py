"""What every encoder offers."""

from typing import Any

import torch
from torch import Tensor, nn

from ledgerformer.nn.dense import Noise
from ledgerformer.nn.design import Shape


class Encoder(nn.Module):
    """Called with a batch and noise, it gives one vector of `size` for each example."""

    size: int
    context_size: int  # of the vectors from which tokens are guessed

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def tokens(self) -> Tensor:
        """The embedding table."""
        raise NotImplementedError

    def events(self, events: Any) -> Tensor:
        """One vector for each event, read alone."""
        raise NotImplementedError

    def masked(self, batch: Any, masks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        """Hide some tokens. Return the vectors to guess them from, and the tokens."""
        raise NotImplementedError

    def following(self, batch: Any, picks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        """Vectors, and the tokens that come after each."""
        raise NotImplementedError

    def expecting(self, batch: Any, asked: Tensor) -> Tensor:
        """The vectors that `following` would guess a coming event from, where its batcher asks."""
        raise NotImplementedError
