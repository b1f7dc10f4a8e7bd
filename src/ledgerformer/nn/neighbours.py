"""A place in a graph: each neighbour is embedded from its own transfers and the edge, and pooled."""

import torch
from torch import Tensor, nn

from ledgerformer.nn.batch import Neighbours
from ledgerformer.nn.dense import Dense

WIDTH = 32
SIZE = 5 * WIDTH


class Standard(nn.Module):
    """Figures of any size, on a signed logarithmic scale and standardised. A missing one is flagged."""

    centre: Tensor
    spread: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("spread", torch.ones(columns))

    def learn(self, sample: Tensor) -> None:
        values = _compressed(sample)
        self.centre.copy_(values.nanmean(0).nan_to_num())
        self.spread.copy_((values - self.centre).square().nanmean(0).nan_to_num().sqrt() + 0.05)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [((_compressed(x) - self.centre) / self.spread).nan_to_num().clamp(-6, 6), x.isnan()], 1
        )


def _compressed(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


class Neighbourhood(nn.Module):
    def __init__(self, own: int, around: int) -> None:
        super().__init__()
        self.own, self.around = Standard(own), Standard(around)
        self.embed_own = Dense(2 * own, WIDTH, "relu")
        # One half of a neighbour's embedding is for payees, and the other for payers.
        self.embed = nn.Sequential(Dense(2 * around, 2 * WIDTH, "relu"), Dense(2 * WIDTH, 2 * WIDTH, "relu"))

    def learn(self, batch: Neighbours) -> None:
        self.own.learn(batch.own)
        self.around.learn(batch.around)

    def forward(self, batch: Neighbours) -> Tensor:
        both = self.embed(self.around(batch.around)).float().view(-1, 2, WIDTH)
        each = torch.where(batch.group[:, None] % 2 == 0, both[:, 0], both[:, 1])
        empty = each.new_zeros(2 * len(batch.own), WIDTH)
        sums = empty.index_add(0, batch.group, each) / 4
        most = empty.scatter_reduce(0, batch.group[:, None].expand_as(each), each, "amax")
        return torch.cat(
            [self.embed_own(self.own(batch.own)), sums.view(-1, 2 * WIDTH), most.view(-1, 2 * WIDTH)], 1
        )
