"""The `nuformer` encoder: events as tokens, read by a causal decoder without position embeddings."""

import torch
from torch import Tensor, nn

from ledgerformer.nn.batch import Bags, TokenBatch
from ledgerformer.nn.blocks import Packing, Stack
from ledgerformer.nn.dense import Noise
from ledgerformer.nn.design import LEAD, Shape
from ledgerformer.nn.embedding import embedded
from ledgerformer.nn.encoder import Encoder

SCALE = 0.3


class NuFormer(Encoder):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.table = nn.Parameter(torch.randn(shape.tokens, shape.width) * SCALE)
        self.decoder = Stack(shape.width, shape.layers[0])
        self.size = self.context_size = shape.width

    def tokens(self) -> Tensor:
        return self.table

    def forward(self, batch: TokenBatch, noise: Noise = None) -> Tensor:
        return self._decode(batch, noise, batch.lasts[:, None]).index_select(0, batch.order).float()

    def events(self, events: Bags) -> Tensor:
        return embedded(self.table, events)

    def following(self, batch: TokenBatch, picks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        at = (batch.tokens[1:] > LEAD).nonzero()[:, 0]
        return self._decode(batch, noise, at), batch.tokens[at + 1]

    def expecting(self, batch: TokenBatch, asked: Tensor) -> Tensor:
        return self._decode(batch, None, asked)

    def _decode(self, batch: TokenBatch, noise: Noise, wanted: Tensor) -> Tensor:
        x = self.table.index_select(0, batch.tokens)
        x = x if batch.gates is None else x * batch.gates[:, None]
        return self.decoder(x, Packing(batch.groups, causal=True), noise, wanted)  # type: ignore[no-any-return]
