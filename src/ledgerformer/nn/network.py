"""A whole network: a backbone, what belongs to the task, and a head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn import neighbours, tabular
from ledgerformer.nn.batch import Batch
from ledgerformer.nn.blocks import Block
from ledgerformer.nn.dense import Dense, Noise, dropped
from ledgerformer.nn.design import Design, Shape
from ledgerformer.nn.encoder import Encoder
from ledgerformer.nn.nuformer import NuFormer
from ledgerformer.nn.pragma import Pragma
from ledgerformer.nn.streams import Streams
from ledgerformer.nn.timeline import Timeline
from ledgerformer.nn.tradeline import Tradeline

ENCODERS = {
    "timeline": Timeline,
    "pragma": Pragma,
    "nuformer": NuFormer,
    "streams": Streams,
    "tradeline": Tradeline,
}
HEAD_DROPOUT = 0.1


def encoder_of(shape: Shape) -> Encoder:
    return ENCODERS[shape.encoder](shape)


class Network(nn.Module):
    """Gives each example's margins [outputs + auxiliary], which start at `prior`."""

    centre: Tensor
    spread: Tensor

    def __init__(self, design: Design, prior: Sequence[float] = (0.0,)) -> None:
        super().__init__()
        self.backbone = encoder_of(design.backbone) if design.backbone.tables else None
        self.side = Timeline(design.side)
        size = self.backbone.size if self.backbone else 0
        self.register_buffer("centre", torch.zeros(size))  # a probe standardises its vectors
        self.register_buffer("spread", torch.ones(size))
        self.tabular = tabular.Tabular(design.columns, self.side.size) if design.columns else None
        inputs, hidden = size + (tabular.SIZE if self.tabular else self.side.size), 8 * design.side.width // 3
        self.graphs = nn.ModuleList(neighbours.Neighbourhood(*design.graph_columns) for _ in design.graphs)
        inputs += neighbours.SIZE * len(design.graphs)
        towered = design.backbone.encoder == "streams" and design.adapt != "probe" and not self.tabular
        self.tower = Dense(self.side.size, self.side.size, "gelu") if towered else None
        hidden = max(hidden, 6 * design.outputs)
        linear = design.adapt == "probe" and not self.tabular
        self.hidden = None if linear else nn.ModuleList([Dense(inputs, hidden), Dense(hidden, hidden)])
        self.last = Dense(inputs if linear else hidden, design.outputs + design.auxiliary)
        self.last.bias.detach().copy_(torch.tensor(prior))
        if linear:
            nn.init.zeros_(self.last.weight)
        if self.backbone and design.adapt != "full":
            self.backbone.requires_grad_(False)
            for layer in self._adaptable() if design.adapt == "lora" else ():
                layer.add_adapter()

    def merge_adapters(self) -> None:
        for layer in self._adaptable():
            layer.merge_adapter()

    def _adaptable(self) -> list[Dense]:
        """The backbone's attention and MLP weights."""
        blocks = [m for m in self.backbone.modules() if isinstance(m, Block)] if self.backbone else []
        return [layer for block in blocks for layer in block.children() if isinstance(layer, Dense)]

    def vectors(self, batch: Batch, noise: Noise = None) -> Tensor:
        """The customer's vector or, without a history to read, that of the task's own inputs."""
        if isinstance(batch.backbone, Tensor):
            return batch.backbone
        return self.backbone(batch.backbone, noise) if self.backbone else self.side(batch.side, noise)  # type: ignore[no-any-return]

    def forward(self, batch: Batch, noise: Noise = None) -> Tensor:
        x = self.side(batch.side, noise)
        if self.tabular:
            x = self.tabular(batch.table, x, noise)
        if self.tower:
            x = x + self.tower(x)
        if self.backbone:
            vectors = (self.vectors(batch, noise) - self.centre) / self.spread
            x = torch.cat([F.layer_norm(vectors, vectors.shape[1:]) if self.tabular else vectors, x], 1)
        if self.graphs:
            x = torch.cat([x, *(graph(own) for graph, own in zip(self.graphs, batch.graphs, strict=True))], 1)
        if self.hidden:
            x = dropped(F.silu(self.hidden[0](x)), HEAD_DROPOUT, noise)
            x = x + F.silu(self.hidden[1](x))
        return self.last(x)  # type: ignore[no-any-return]
