"""What the batches of all encoders share: their tokens, and how examples are grouped."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ledgerformer.data.arrays import Array, pack
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import Runs, View
from ledgerformer.model.batches.bags import DOUBLINGS, TIME_BLUR
from ledgerformer.model.batches.tokens import Tokens
from ledgerformer.nn.design import Shape

HUB_EVENTS = 4_096  # of a graph, a network reads so many in each direction. The aggregates read them all


class Expected(NamedTuple):
    batch: Any
    asked: Array  # [tokens] for `Encoder.expecting`
    tokens: Array
    place: Array  # [tokens] twice the example, plus 1 for a token of timing


class Batcher:
    budget: int  # the cost of a chunk that is scored at once; larger ones fall out of the cache
    most_examples = 1_000  # in such a chunk
    step_budget: int  # the cost of a training batch
    capacity: (
        int  # about how many of an example's events the encoder reads or, if all, a pretraining window holds
    )

    def __init__(self, data: Dataset, shape: Shape, hidden: Collection[str]) -> None:
        self._shape, self.tokens = shape, Tokens(data.schema, shape.tables, hidden)
        self.static = [name for name in shape.tables if name in data.static]
        self._read(data)

    def on(self, data: Dataset) -> Self:
        """For other examples of the same schema. This costs far less than a new batcher."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._read(data)
        return other

    def _read(self, data: Dataset) -> None:
        self.data = data
        self.plans = {name: data.plans[name] for name in self._shape.tables if name in data.plans}
        for name, plan in self.plans.items():
            if plan.store.peer is not None and plan.store.longest > HUB_EVENTS:
                self.plans[name] = plan.capped(HUB_EVENTS)
        own = [plan for name, plan in self.plans.items() if not data.schema.streams[name].shared]
        self.runs = Runs.of(own) if own else Runs.empty(data.customers, data.as_of)

    @property
    def shape(self) -> Shape:
        """The shape, with what follows from the tables filled in."""
        return replace(self._shape, fields=self.tokens.fields)

    def reserve_scales(self, count: int) -> list[int]:
        """The first tokens of this many scales that double."""
        firsts = [self.tokens.reserve(DOUBLINGS) for _ in range(count)]
        self.tokens.ordered += [(first, first + DOUBLINGS - 1, TIME_BLUR) for first in firsts]
        return firsts

    def build(self, rows: Array) -> Any:
        raise NotImplementedError

    def events(self, views: dict[str, View]) -> Any:
        """The rows of each stream's view in turn, as `Encoder.events` reads them."""
        raise NotImplementedError

    def expecting(self, rows: Array, stream: str, events: Block, known: Array) -> Expected:
        """Ask for the `known` slots of `events`, as what each example's customer does next in this stream."""
        raise NotImplementedError

    def costs(self, added: Array, sizes: Array) -> Array:
        """Of examples that see `sizes` events, of which `added` are new to their run."""
        raise NotImplementedError

    def cost(self, rows: Array) -> float:
        return float(self.costs(*self.runs.growth(rows)[1:]).sum())

    def chunks(self, rows: Array) -> list[Array]:
        rows, added, sizes = self.runs.growth(rows)
        costs = self.costs(added, sizes) + self.budget / self.most_examples
        return [rows[chunk] for chunk in pack(np.ceil(costs).astype(np.int64), self.budget)]
