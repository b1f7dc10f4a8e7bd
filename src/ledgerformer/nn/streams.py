"""The `streams` encoder: a transformer for each stream, and one for all of them merged by time.

They read the history as it stood on an earlier day, so that a service can work their vectors out ahead. The
few events since then are pooled without attention.
"""

import torch
from torch import Tensor

from ledgerformer.nn.batch import Newest, TimelineBatch
from ledgerformer.nn.dense import Dense, Noise
from ledgerformer.nn.design import Shape
from ledgerformer.nn.embedding import embedded, thinned
from ledgerformer.nn.timeline import Timeline


class Streams(Timeline):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        size, width = self.size // len(shape.scales), shape.width
        self.pools = torch.nn.ModuleList(Dense(size, 2 * width, "gelu") for _ in shape.scales)
        self.size = 2 * width * len(shape.scales) + width

    def pooled(self, table: Tensor, batch: TimelineBatch, noise: Noise = None) -> Tensor:
        lines = zip(self.lines, self.pools, batch.histories, strict=True)
        return torch.cat([pool(line(table, own, noise)).float() for line, pool, own in lines], 1)

    def forward(self, batch: TimelineBatch, noise: Noise = None) -> Tensor:
        table, newest = self.tokens(), batch.newest
        pooled = self.pooled(table, batch, noise) if batch.pooled is None else batch.pooled
        if isinstance(newest, Newest):
            events = embedded(table, thinned(newest.events, noise)).relu_()
            newest = events.new_zeros(len(pooled), events.shape[1]).index_add_(0, newest.owner, events)
        return torch.cat([pooled, newest.log1p()], 1)
