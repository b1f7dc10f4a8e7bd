"""What training reads: the tokenised tables and their aggregates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ledgerformer.data.arrays import Array, on_disk, taken
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import Number
from ledgerformer.data.shards import gathered
from ledgerformer.data.source import fold
from ledgerformer.data.store import fingerprint
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError, suggest
from ledgerformer.features.aggregates import Aggregates, Feature
from ledgerformer.model.base import Base
from ledgerformer.model.targets import Target
from ledgerformer.progress import Progress, silent
from ledgerformer.spec import TrainOptions


@dataclass(frozen=True)
class Inputs:
    data: Dataset
    aggregates: Aggregates
    matrix: Array  # [examples, aggregates]
    rows: Array  # the examples that were learnt from, in an order that no file can change
    monotone: dict[str, int]  # by table.column
    target: Target
    heads: int  # auxiliary ones

    @property
    def free_columns(self) -> list[int]:
        """Those that read no monotone field."""
        features = self.aggregates.features
        return [at for at, feature in enumerate(features) if self.monotone.keys().isdisjoint(feature.fields)]

    def columns(self, aggregates: Aggregates, rows: Array) -> Array:
        """The matrix of some of the aggregates."""
        return taken(
            self.matrix, rows, [self.aggregates.places[feature.name] for feature in aggregates.features]
        )

    def widened(self, features: list[Feature], values: Array) -> "Inputs":
        matrix = on_disk((self.matrix.shape[1] + len(features), len(values)), np.float32).T
        np.concatenate([self.matrix, values], axis=1, out=matrix)
        aggregates = replace(self.aggregates, features=[*self.aggregates.features, *features])
        return replace(self, aggregates=aggregates, matrix=matrix)

    @classmethod
    def learn(
        cls, tables: Tables, rows: Array, progress: Progress = silent, base: Base | None = None
    ) -> "Inputs":
        progress("Reading", 0.0)
        schema = base.lend(tables.learn(rows)) if base else tables.learn(rows)
        monotone = _resolve(tables.task.model.monotone, schema)
        progress("Reading", 0.2)
        data = tables.encode(schema)
        progress("Reading", 0.6)
        own, outcomes = data.static["examples"].take(rows), tables.outcomes
        ties = (
            outcomes.weight[rows],
            *outcomes.label[rows].T,
            *outcomes.auxiliary[rows].T,
            fingerprint(own.codes, own.values.view(np.uint32)),
        )
        others = (plan.keys[rows] for plan in data.plans.values())
        rows = rows[np.lexsort((*ties, *others, data.as_of[rows], data.customers[rows]))]
        aggregates, matrix = _aggregates(
            tables.task.train, data, rows, np.column_stack([*outcomes.contrasts(rows).values()])
        )
        if not aggregates.features:
            raise InputError(
                f"{tables.source.title}: no input varies among the training examples. "
                "Check that events are dated before the cut-offs, or add examples.features."
            )
        progress("Reading", 1.0)
        target = Target.learn(outcomes, rows, tables.task.decisions.horizon, tables.task.policy.top_k)
        return cls(data, aggregates, matrix, rows, monotone, target, outcomes.auxiliary.shape[1])


def _aggregates(options: TrainOptions, data: Dataset, rows: Array, labels: Array) -> tuple[Aggregates, Array]:
    if not options.workers:
        return Aggregates.learn(data, rows, labels)

    def plain(own: Aggregates) -> Aggregates:
        return Aggregates(own.windows, own.calendar, own.features, own.followed)

    class Spread(Aggregates):
        def compute(self, data: Dataset, rows: Array) -> Array:
            own = data if np.array_equal(rows, np.arange(len(data))) else data.only(rows)
            return gathered(options, own, partial(_computed, plain(self)), gpu=False, by_column=True)

    aggregates, matrix = Spread.learn(data, rows, labels)
    return plain(aggregates), matrix


def _computed(aggregates: Aggregates, data: Dataset) -> Array:
    return aggregates.compute(data, np.arange(len(data)))


def _resolve(monotone: Mapping[str, int], schema: Schema) -> dict[str, int]:
    """Directions by table.column. A bare column name means that column in every table."""
    numbers = [
        (f"{table}.{field.name}", field.name)
        for table, tokeniser in schema.tokenisers.items()
        for field in tokeniser.fields
        if isinstance(field, Number)
    ]
    resolved: dict[str, int] = {}
    for name, direction in monotone.items():
        found = [full for full, bare in numbers if fold(name) in (fold(full), fold(bare))]
        if not found:
            options = suggest(name, [full for full, _ in numbers]) if numbers else "The task has none."
            raise InputError(f"model.monotone: '{name}' is not a numeric input. {options}")
        for full in found:
            if resolved.setdefault(full, direction) != direction:
                raise InputError(f"model.monotone: '{full}' is given both directions. Keep one.")
    return resolved
