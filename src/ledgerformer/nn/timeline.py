"""The `timeline` network.

- An event is the sum of its fields' embeddings. Events of one stream that share an instant (a basket, a month
  of statements) are pooled into one token: they have no order, and real tables are mostly such ties.
- Causal layers with a sliding window read the tokens, so cost is linear in history.
- The cut-off enters only in the read-out, so a customer's examples share one pass.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Bags, Batch, Histories, Shape
from ledgerformer.nn.parts import Block, FieldEmbedding, ReadOut, dropped, embedded

HEAD_DROPOUT = 0.1
STATIC_SCALE = 0.3  # a profile tells customers apart, so at full strength it is learnt by heart


class Timeline(nn.Module):
    """The histories of one key column, as one vector for each example."""

    def __init__(self, shape: Shape, scales: list[float]) -> None:
        super().__init__()
        self.window = shape.window
        self.pooled = nn.Linear(shape.width, shape.width)
        self.blocks = nn.ModuleList(
            Block(shape.width, shape.heads, shape.window) for _ in range(shape.layers)
        )
        self.norm = nn.LayerNorm(shape.width)
        self.read_out = ReadOut(shape.width, scales)

    def forward(self, table: Tensor, histories: Histories, noise: torch.Generator | None) -> Tensor:
        x = embedded(table, histories.timing)  # [instants, width]
        events = F.relu(embedded(table, _thinned(histories.events, noise)))
        events = torch.zeros_like(x).index_add_(0, histories.instant, events)
        x = x + self.pooled(events * histories.size.rsqrt()[:, None])
        spare = -len(x) % self.window
        x = F.pad(x, (0, 0, 0, spare))
        mask = Block.mask(F.pad(histories.position, (0, spare)), self.window)
        for block in self.blocks:
            x = block(x, *mask)
        read = self.read_out(self.norm(x[: len(x) - spare]).float(), histories)
        return torch.cat([read, embedded(table, histories.idle)], 1).index_select(0, histories.order)


class Network(nn.Module):
    """Gives each example's log-odds, which start at `prior`. Dropout is on when there is `noise`."""

    def __init__(self, shape: Shape, prior: float = 0.0) -> None:
        super().__init__()
        self.embed = FieldEmbedding(shape)
        self.timelines = nn.ModuleList(Timeline(shape, scales) for scales in shape.scales)
        inputs = sum(ReadOut.size(shape.width, scales) + shape.width for scales in shape.scales) + shape.width
        hidden = 8 * shape.width // 3
        self.first, self.second, self.last = (
            nn.Linear(inputs, hidden),
            nn.Linear(hidden, hidden),
            nn.Linear(hidden, 1),
        )
        nn.init.constant_(self.last.bias, prior)

    def forward(self, batch: Batch, noise: torch.Generator | None = None) -> Tensor:
        table = self.embed()
        parts = [line(table, own, noise) for line, own in zip(self.timelines, batch.histories, strict=True)]
        x = torch.cat([*parts, STATIC_SCALE * embedded(table, _thinned(batch.static, noise))], 1)
        x = dropped(F.silu(self.first(x)), HEAD_DROPOUT, noise)
        margins: Tensor = self.last(x + F.silu(self.second(x)))
        return margins[:, 0]


def _thinned(bags: Bags, noise: torch.Generator | None) -> Bags:
    """Drop tokens at random: the more a row has, the more it can spare."""
    share = min(max(0.025 * len(bags.tokens) / max(len(bags.offsets) - 1, 1), 0.1), 0.3)
    return bags._replace(weights=dropped(bags.weights, share, noise))
