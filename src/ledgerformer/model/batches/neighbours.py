"""Batches of examples' neighbours in a graph."""

from collections.abc import Collection

import numpy as np

from ledgerformer.data.arrays import Array, on_disk
from ledgerformer.data.dataset import Dataset
from ledgerformer.features.graph import AROUND, OWN, Surroundings, amount_of
from ledgerformer.features.walks import NEIGHBOURS
from ledgerformer.nn.batch import Neighbours


class NeighbourBatcher:
    """An example's walk is kept, as every epoch of every fold asks for it again."""

    def __init__(self, data: Dataset, name: str, hidden: Collection[str]) -> None:
        self.data, self.name = data, name
        self.amounts = not any(f"{name}.{field}" in hidden for field in amount_of(data.schema, name))
        self.own = on_disk((len(data), len(OWN)), np.float32)
        self.around = on_disk((len(data), 2, NEIGHBOURS, len(AROUND)), np.float32)
        self.walked = np.zeros(len(data), bool)

    def build(self, rows: Array) -> Neighbours:
        if len(new := rows[~self.walked[rows]]):
            self.own[new], self.around[new] = Surroundings.of(self.data, self.name, new, self.amounts)
            self.walked[new] = True
        around = self.around[rows].reshape(-1, len(AROUND))
        present = np.flatnonzero(~np.isnan(around[:, 0]))
        return Neighbours(self.own[rows], around[present], present // NEIGHBOURS)
