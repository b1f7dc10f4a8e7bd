"""A task's tables once they are tokenised, and the schema that they were read by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.events import Layout
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.data.views import Plan, Runs, View
from ledgerformer.spec.task import INCOMING


@dataclass(frozen=True)
class StreamSchema:
    layout: Layout
    key: str | None  # the examples' column that owns the rows, unless that is the customer
    roles: list[str]
    lookback: str | None
    max_events: int | None

    @property
    def shared(self) -> bool:
        """Its rows belong to something that many customers use, such as a merchant."""
        return self.key is not None and "attached" not in self.roles

    @property
    def zone(self) -> str:
        return self.layout.clocks["time"].zone


@dataclass(frozen=True)
class Schema:
    """Everything that training learnt about reading the tables."""

    streams: dict[str, StreamSchema]
    profile: Layout | None
    request: Layout  # the examples' own features

    @property
    def static(self) -> dict[str, Tokeniser]:
        layouts = {"examples": self.request, "profile": self.profile}
        return {name: layout.tokeniser for name, layout in layouts.items() if layout}

    @property
    def declared(self) -> dict[str, StreamSchema]:
        """The task's own streams. One with counterparties has a second, which is its other end's view."""
        return {name: stream for name, stream in self.streams.items() if not name.endswith(INCOMING)}

    @property
    def graphs(self) -> list[str]:
        return [name for name in self.streams if name + INCOMING in self.streams]

    @property
    def tokenisers(self) -> dict[str, Tokeniser]:
        return self.static | {name: stream.layout.tokeniser for name, stream in self.streams.items()}


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    index: pl.DataFrame  # the columns that outputs carry, as the user gave them
    customers: Array
    as_of: Array
    static: dict[str, Block]
    plans: dict[str, Plan]
    walker: Callable[[str, Array, bool], Any] | None = None  # stands in for walks, where stores hold no graph

    def __len__(self) -> int:
        return len(self.as_of)

    @cached_property
    def runs(self) -> dict[str, Runs]:
        return {name: Runs.of([plan]) for name, plan in self.plans.items()}

    def view(self, stream: str) -> View:
        """What every example sees of a stream, in the examples' own order."""
        order, fresh = self.runs[stream].arrange(np.arange(len(self)))
        view, back = self.plans[stream].view(order, fresh), np.argsort(order)
        return view._replace(run=view.run[back], end=view.end[back])

    def moved(self, rows: Array, as_of: Array, since: Array | None, cap: int | None) -> "Dataset":
        """These examples at other cut-offs. Their features and profile stay as they were."""
        static = {name: block.take(rows) for name, block in self.static.items()}
        as_of, plans = np.ascontiguousarray(as_of), {}
        for name, plan in self.plans.items():
            start = plan.since[rows] if since is None else np.maximum(since, plan.since[rows])
            plans[name] = Plan(plan.store, plan.keys[rows], as_of, min(plan.cap, cap or plan.cap), start)
        return Dataset(self.schema, pl.DataFrame(), self.customers[rows], as_of, static, plans)

    def only(self, rows: Array) -> "Dataset":
        return self.moved(rows, self.as_of[rows], None, None)

    def swapped(self, stream: str, donors: Array) -> "Dataset":
        """Each example with its donor's events in one stream. No donor's cut-off should be later."""
        plans = {
            name: Plan(plan.store, plan.keys[donors], plan.as_of, plan.cap, plan.since)
            for name, plan in self.plans.items()
            if name.removesuffix(INCOMING) == stream
        }
        return replace(self, plans=self.plans | plans)
