"""What a stream with counterparties tells of an example's place in the graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.features.history import Column
from ledgerformer.features.walks import CYCLES, EDGE, NEIGHBOURS, PASSING, SUMMARY, Side, walk
from ledgerformer.spec.task import INCOMING

OWN = (*PASSING, *CYCLES)
AROUND = (*EDGE, *(f"{way}.{name}" for way in ("sent", "received") for name in SUMMARY))
_OF_AMOUNTS = ("amount", "alike", "change", "passed", "held", "net")


class Surroundings(NamedTuple):
    own: Array  # [examples, OWN]
    around: Array  # [examples, 2, NEIGHBOURS, AROUND]; NaN where there is no neighbour

    @classmethod
    def alone(cls, count: int) -> "Surroundings":
        """Of nodes without an edge."""
        own, around = cls._blank(count)
        own[:, [not name.startswith(("held", "net", "cycle_")) for name in OWN]] = 0
        return cls(own, around)

    @classmethod
    def _blank(cls, count: int) -> "Surroundings":
        return cls(
            *(
                np.full((count, *shape), np.nan, np.float32)
                for shape in ([len(OWN)], [2, NEIGHBOURS, len(AROUND)])
            )
        )

    @classmethod
    def of(cls, data: Dataset, name: str, rows: Array, amounts: bool = True) -> "Surroundings":
        if data.walker:
            return cls(*data.walker(name, rows, amounts))
        amount = data.schema.tokenisers[name].amount if amounts else None
        sides = []
        for plan in (data.plans[name], data.plans[name + INCOMING]):
            assert plan.store.peer is not None
            sides.append(
                Side(plan.limits, plan.store.peer, plan.store.block.values, -1 if amount is None else amount)
            )
        own, around = cls._blank(len(rows))
        walk(sides[0], sides[1], plan.keys[rows], data.as_of[rows], own, around)
        return cls(own, around)


def amount_of(schema: Schema, name: str) -> tuple[str, ...]:
    """The field that a walk reads, if there is one."""
    tokeniser = schema.tokenisers[name]
    return () if tokeniser.amount is None else (tokeniser.numbers[tokeniser.amount].name,)


def graph_columns(data: Dataset, name: str, rows: Array) -> Iterator[Column]:
    amount, (own, around) = amount_of(data.schema, name), Surroundings.of(data, name, rows)

    def column(title: str, values: Array) -> Column:
        return Column(f"(graph).{title}", amount * any(word in title for word in _OF_AMOUNTS), values)

    for at, title in enumerate(OWN):
        yield column(title, own[:, at])
    for direction, who in enumerate(("payees", "payers")):
        values = around[:, direction]
        counts = (values == values).sum(1)
        means = np.nan_to_num(values).astype(np.float64).sum(1) / np.where(counts, counts, np.nan)
        for stat, found in (
            ("mean", means),
            ("min", np.fmin.reduce(values, 1)),
            ("max", np.fmax.reduce(values, 1)),
        ):
            for at, title in enumerate(AROUND):
                yield column(f"{who}.{title}.{stat}", found[:, at])
