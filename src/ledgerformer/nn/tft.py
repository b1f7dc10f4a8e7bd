"""A Temporal Fusion Transformer (Lim and others, 2021).

Its variables are selected at each step, read by an LSTM, enriched with static context and attended to.
One departure makes it several times cheaper: the selected embeddings share one gated residual network,
where the paper gives each variable its own.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.blocks import BARRED, DROPOUT
from ledgerformer.nn.dense import Dense, Noise, dropped

HEADS = 2


class Series(NamedTuple):
    past: Tensor  # [rows, context, variables]
    future: Tensor  # [rows, steps, variables]
    numbers: Tensor  # [rows, variables]
    categories: Tensor  # [rows, variables]


class Gate(nn.Module):
    """A gated linear unit, added to what it may skip to, and normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.gate, self.norm = Dense(width, width), Dense(width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor, skip: Tensor, noise: Noise) -> Tensor:
        rows = dropped(x, DROPOUT, noise).flatten(0, -2)
        gated = torch.addcmul(skip.flatten(0, -2), self.value(rows), self.gate(rows).sigmoid())
        return self.norm(gated).view(skip.shape)  # type: ignore[no-any-return]


class Residual(nn.Module):
    """A gated residual network. The paper's second linear layer is folded into the gate's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.gate = Dense(width, width), Gate(width)

    def forward(self, x: Tensor, noise: Noise, context: Tensor | None = None) -> Tensor:
        hidden = self.hidden(x.flatten(0, -2)).view(x.shape)
        return self.gate(F.silu(hidden if context is None else hidden + context), x, noise)  # type: ignore[no-any-return]


class Selection(nn.Module):
    """Weighs a step's variables, and adds up their linear embeddings."""

    def __init__(self, variables: int, width: int) -> None:
        super().__init__()
        self.hidden, self.scores = Dense(variables, width // 2), Dense(width // 2, variables)
        self.embedding = nn.Parameter(torch.randn(2, variables, width) * torch.tensor([[[1.0]], [[0.1]]]))

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        # Variables lead, as a softmax along a short last axis is slow.
        hidden = F.silu(self.hidden(x) + context[:, None]).flatten(0, 1)
        weights = torch.addmm(self.scores.bias[:, None], self.scores.weight, hidden.T).softmax(0)
        both = torch.cat([weights * x.flatten(0, 1).T, weights])
        mixed = both.T @ self.embedding.flatten(0, 1) * len(weights) ** 0.5
        return mixed.view(*x.shape[:2], -1), weights


class Tft(nn.Module):
    def __init__(
        self, width: int, past: int, future: int, numbers: int, sizes: list[int], levels: int
    ) -> None:
        super().__init__()
        static = numbers + len(sizes)
        self.numbers = nn.Parameter(torch.randn(2, numbers, width) * torch.tensor([[[1.0]], [[0.1]]]))
        self.categories = nn.ParameterList(0.1 * torch.randn(size, width) for size in sizes)
        self.static_scores = nn.Sequential(Dense(static * width, width, "gelu"), Dense(width, static))
        self.static, self.contexts = Residual(width), Dense(width, 3 * width + width // 2)
        self.past, self.future = Selection(past, width), Selection(future, width)
        self.encoder, self.decoder = (nn.LSTM(width, width, batch_first=True) for _ in range(2))
        self.selected, self.enrichment, self.last = (Residual(width) for _ in range(3))
        self.after_lstm, self.after_attention, self.after_all = (Gate(width) for _ in range(3))
        self.query, self.key, self.value = (Dense(width, width) for _ in range(3))
        self.steps, self.total = Dense(width, levels), Dense(width, levels)
        for head in (self.steps, self.total):
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def forward(self, series: Series, noise: Noise = None) -> Tensor:
        """[rows, steps + 1, levels]. The last is for the total."""
        x, (state, cell, enriching), _ = self.select(series, noise)
        x, context = self.selected(x, noise), series.past.shape[1]
        past, memory = self.encoder(x[:, :context], (state[None].contiguous(), cell[None].contiguous()))
        local = self.after_lstm(torch.cat([past, self.decoder(x[:, context:], memory)[0]], 1), x, noise)
        x = self.enrichment(local, noise, enriching[:, None])
        ahead = x[:, context:]
        x = self.last(self.after_attention(self._attend(x, ahead), ahead, noise), noise)
        x = self.after_all(x, local[:, context:], noise)
        return torch.cat([self.steps(x), self.total(x.mean(1, keepdim=True))], 1)

    def select(self, series: Series, noise: Noise) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Each step's input, the static contexts, and the mean static, past and future weights."""
        numbers = torch.addcmul(self.numbers[1], series.numbers[..., None], self.numbers[0])
        rows = [F.embedding(series.categories[:, at, None], own) for at, own in enumerate(self.categories)]
        static = torch.cat([numbers, *rows], 1)
        weights = self.static_scores(static.flatten(1)).softmax(-1)
        summary = self.static((weights[..., None] * static).sum(1), noise)
        *contexts, selecting = self.contexts(summary).split(summary.shape[1], 1)
        (past, before), (future, after) = (
            self.past(series.past, selecting),
            self.future(series.future, selecting),
        )
        return torch.cat([past, future], 1), contexts, [weights.mean(0), before.mean(1), after.mean(1)]

    def _attend(self, x: Tensor, ahead: Tensor) -> Tensor:
        """Causal attention whose heads share their values, so that their weights can be averaged."""
        q, k = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in (self.query(ahead), self.key(x)))
        barred = x.new_full((q.shape[2], k.shape[2]), BARRED).triu(k.shape[2] - q.shape[2] + 1)
        weights = (q @ k.mT).mul_(q.shape[3] ** -0.5).add_(barred).softmax(-1).mean(1)
        return self.value(weights @ x)  # type: ignore[no-any-return]
