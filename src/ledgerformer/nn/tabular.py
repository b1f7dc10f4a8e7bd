"""DCNv2 over periodic embeddings: the tabular half of joint fusion."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.dense import Dense, Noise, dropped

FREQUENCIES, OUTPUTS, QUANTILES = 48, 8, 64
CROSS_LAYERS, RANK, DEEP, SIZE = 2, 32, 128, 64
DROPOUT = 0.2


class Tabular(nn.Module):
    chosen: Tensor  # [columns] of the batch's table
    quantiles: Tensor  # [columns, QUANTILES]

    def __init__(self, columns: int, others: int) -> None:
        """`others` is the size of a vector that is read beside the numbers: the categories' embeddings."""
        super().__init__()
        self.register_buffer("chosen", torch.zeros(columns, dtype=torch.int64))
        self.register_buffer("quantiles", torch.zeros(columns, QUANTILES))
        self.frequencies = nn.Parameter(torch.randn(columns, 1, FREQUENCIES) * 0.2)
        self.mix = nn.Parameter(torch.randn(columns, 2 * FREQUENCIES, OUTPUTS) * FREQUENCIES**-0.5)
        self.bias, self.missing = (nn.Parameter(torch.zeros(columns, 1, OUTPUTS)) for _ in range(2))
        width = columns * OUTPUTS + others
        self.cross = nn.ModuleList(
            nn.Sequential(Dense(width, RANK), Dense(RANK, width)) for _ in range(CROSS_LAYERS)
        )
        self.deep = nn.Sequential(Dense(width, DEEP, "relu"), Dense(DEEP, DEEP, "relu"))
        self.down = Dense(width + DEEP, SIZE)

    def forward(self, table: Tensor, others: Tensor, noise: Noise) -> Tensor:
        # A number is read as its rank among the quantiles, so each column has few values, embedded once.
        numbers = table.T.index_select(0, self.chosen).contiguous()
        if torch.compiler.is_exporting():  # ONNX has no search
            ranks = ((self.quantiles < numbers).long() + (self.quantiles <= numbers).long()).sum(
                1, keepdim=True
            )
        else:
            ranks = torch.searchsorted(self.quantiles, numbers) + torch.searchsorted(
                self.quantiles, numbers, right=True
            )
        levels = torch.linspace(-1, 1, 2 * QUANTILES + 1, device=table.device)
        angles = 2 * torch.pi * self.frequencies * levels[:, None]
        periodic = F.relu(torch.cat([angles.sin(), angles.cos()], 2) @ self.mix + self.bias)
        vectors = torch.cat([periodic, self.missing], 1)  # [columns, levels + 1, OUTPUTS]
        first = torch.arange(len(vectors), device=table.device)[:, None] * vectors.shape[1]
        rows = (first + ranks.masked_fill(numbers.isnan(), len(levels))).T.flatten()
        x = x0 = torch.cat([vectors.flatten(0, 1).index_select(0, rows).view(len(table), -1), others], 1)
        for layer in self.cross:
            x = x0 * layer(dropped(x, DROPOUT, noise)) + x
        return self.down(dropped(torch.cat([x, self.deep(x0)], 1), DROPOUT, noise))  # type: ignore[no-any-return]
