"""Permutation importance: the loss in the leading metric when one input is shuffled among the examples."""

from dataclasses import replace
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.data.views import Plan
from ledgerformer.evaluate.ablation import donors_of, losses_of
from ledgerformer.evaluate.tasks.judge import Judge
from ledgerformer.model.predictor import Predictor
from ledgerformer.spec.task import INCOMING


def importance(
    predictor: Predictor, data: Dataset, judge: Judge, seed: int, device: str
) -> list[dict[str, Any]]:
    """For each stream as a whole, whose field is None, and for each field of any table."""
    donors, rng = donors_of(data, seed), np.random.default_rng(seed)
    tables = data.schema.static | {name: own.layout.tokeniser for name, own in data.schema.declared.items()}
    inputs = [(name, None) for name in data.schema.declared]
    inputs += [(name, at) for name, own in tables.items() for at in range(len(own.fields))]  # type: ignore[misc]

    def shuffled(table: str, at: int | None) -> Dataset:
        if at is None:
            return data.swapped(table, donors)
        if table in data.static:
            block = _shuffled(tables[table], data.static[table], at, np.arange(len(data)), rng)
            return replace(data, static=data.static | {table: block})
        plans = {}
        for name in {table, table + INCOMING} & data.plans.keys():
            plan, seen = data.plans[name], np.unique(data.view(name).rows)
            block = _shuffled(tables[table], plan.store.block, at, seen, np.random.default_rng([seed, at]))
            plans[name] = Plan(replace(plan.store, block=block), plan.keys, plan.as_of, plan.cap)
        return replace(data, plans=data.plans | plans)

    losses = losses_of(predictor, data, (shuffled(*own) for own in inputs), judge, seed, device)
    return [
        {
            "stream": table,
            "field": None if at is None else tables[table].fields[at].name,
            "importance": own["value"],
        }
        | {"low": own["low"], "high": own["high"]}
        for (table, at), own in zip(inputs, losses, strict=True)
    ]


def _shuffled(tokeniser: Tokeniser, block: Block, at: int, rows: Array, rng: np.random.Generator) -> Block:
    parts, others = [part.copy() for part in block], rng.permutation(rows)
    for part in parts:
        part[rows, tokeniser.slots[at]] = part[others, tokeniser.slots[at]]
    return Block(*parts)
