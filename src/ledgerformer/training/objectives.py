"""What a network is trained to do. Each objective holds the network, and any head that only it needs."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Batch
from ledgerformer.nn.dense import Dense
from ledgerformer.nn.design import Family
from ledgerformer.nn.embedding import token_loss
from ledgerformer.nn.encoder import Encoder
from ledgerformer.training.losses import LOSSES

SMOOTHING = 0.1
SLICES, MARGIN, NEGATIVES = 5, 0.5, 5


class Supervised(nn.Module):
    """The task's weighted loss, and a log loss for each auxiliary head."""

    def __init__(self, network: nn.Module, family: Family = "logistic") -> None:
        super().__init__()
        self.network, self.family = network, family

    def forward(
        self, batch: tuple[Batch, Tensor, Tensor, Tensor], noise: torch.Generator, average: Self
    ) -> Tensor:
        inputs, label, auxiliary, weight = batch
        margins = self.network(inputs, noise).float()
        own, others = margins.tensor_split([margins.shape[1] - auxiliary.shape[1]], 1)
        return (weight * (LOSSES[self.family](own, label) + LOSSES["logistic"](others, auxiliary))).sum()


class Pretext(nn.Module):
    """An objective without labels. Its batch is a tuple that starts with the encoder's."""

    def __init__(self, encoder: Encoder, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def dropout(self, noise: torch.Generator) -> torch.Generator | None:
        return noise if self.training else None


class Masked(Pretext):
    """Guess hidden tokens."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, Dense(encoder.context_size, encoder.shape.width))

    def forward(self, batch: tuple[Any], noise: torch.Generator, average: Self) -> Tensor:
        contexts, targets = self.encoder.masked(batch[0], noise, self.dropout(noise))
        return token_loss(
            self.head(contexts), targets, self.encoder.tokens(), self.encoder.shape.fields, SMOOTHING
        )


class Next(Pretext):
    """Guess the tokens that come next."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, Dense(encoder.context_size, encoder.shape.width))

    def forward(self, batch: tuple[Any], noise: torch.Generator, average: Self) -> Tensor:
        contexts, targets = self.encoder.following(batch[0], noise, self.dropout(noise))
        return token_loss(self.head(contexts), targets, self.encoder.tokens(), self.encoder.shape.fields, 0.0)


class Future(Pretext):
    """BYB: predict one vector that sums up the coming window. The averaged encoder is the teacher."""

    def __init__(self, encoder: Encoder) -> None:
        width = encoder.shape.width
        super().__init__(
            encoder, nn.Sequential(Dense(encoder.size, 4 * width, "gelu"), Dense(4 * width, width))
        )

    def forward(
        self, batch: tuple[Any, Any, Tensor, Tensor, Tensor], noise: torch.Generator, average: Self
    ) -> Tensor:
        past, events, event, example, weight = batch
        guesses = self.head(self.encoder(past, self.dropout(noise))).float()
        with torch.no_grad():
            coming = average.encoder.events(events).float()[event] * weight[:, None]
            targets = torch.zeros_like(guesses).index_add_(0, example, coming)
            # Standardised over the batch, so that the teacher cannot make the task easy by saying one thing.
            targets = (targets - targets.mean(0)) / (targets.var(0, correction=0).mean() + 1e-8).sqrt()
        return F.mse_loss(guesses, targets)


class Contrastive(Pretext):
    """CoLES: slices of one customer lie together, and away from their nearest slices of others."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, nn.Identity())

    def forward(self, batch: tuple[Any, Tensor], noise: torch.Generator, average: Self) -> Tensor:
        slices, customer = batch
        vectors = F.normalize(self.encoder(slices, self.dropout(noise)).float(), dim=1)
        with torch.autocast(vectors.device.type, enabled=False):
            squares = (2 - 2 * vectors @ vectors.T).clamp(min=1e-8)
        same = customer[:, None] == customer
        nearest = squares.masked_fill(same, 4.0).topk(min(NEGATIVES, len(squares)), largest=False).values
        return ((squares * same).sum() / 2 + F.relu(MARGIN - nearest.sqrt()).square().sum()) / len(vectors)


PRETEXTS = {"masked": Masked, "next": Next, "future": Future, "contrastive": Contrastive}
