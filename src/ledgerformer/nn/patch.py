"""A univariate encoder over patches of steps, in which the patches of the future are queries."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Group
from ledgerformer.nn.blocks import HEAD_SIZE, Packing, Stack
from ledgerformer.nn.dense import Dense, Noise


class Patches(nn.Module):
    def __init__(self, patch: int, context: int, steps: int, levels: int, facts: int, layers: int) -> None:
        super().__init__()
        self.patch, self.steps, self.queries = patch, steps, -(-steps // patch)
        width, inputs = HEAD_SIZE, 2 * patch + facts
        self.direct = Dense(inputs, width)
        self.hidden = nn.Sequential(Dense(inputs, 2 * width, "gelu"), Dense(2 * width, width))
        self.time = nn.Parameter(0.3 * torch.randn(context // patch + self.queries, width))
        self.stack = Stack(width, layers)
        self.each, self.total = Dense(width, patch * levels), Dense(width, levels)
        for head in (self.each, self.total):
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def forward(self, inputs: tuple[Tensor, Tensor], noise: Noise = None) -> Tensor:
        """From values [rows, context], NaN where unobserved, and facts about their scale.

        Gives [rows, steps + 1, levels]. The last is for the total.
        """
        values, facts = inputs
        rows, tokens = len(values), len(self.time)
        values = F.pad(values, (0, self.queries * self.patch), value=torch.nan).view(rows, tokens, -1)
        seen = values == values
        x = torch.cat([values.nan_to_num(), seen, facts[:, None].expand(-1, tokens, -1)], 2).flatten(0, 1)
        x = ((self.direct(x) + self.hidden(x)).view(rows, tokens, -1) + self.time).flatten(0, 1)
        present = seen.any(2)
        present[:, -self.queries :] = True
        wanted = torch.arange(len(x), device=x.device).view(rows, tokens)[:, -self.queries :]
        x = self.stack(x, Packing((Group(rows, tokens, present),)), noise, wanted)
        each = self.each(x).view(rows, self.queries * self.patch, -1)[:, : self.steps]
        return torch.cat([each, self.total(x.view(rows, self.queries, -1).mean(1, keepdim=True))], 1)
