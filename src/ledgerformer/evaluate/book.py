"""What a task says of its examples beyond inputs and labels. It is read before training, to fail early."""

from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.decisions import TEST, TRAIN
from ledgerformer.data.groups import column_for, groups_of
from ledgerformer.data.labels import FLAGS, choices, refuse
from ledgerformer.data.source import fold
from ledgerformer.data.spelling import as_numbers
from ledgerformer.data.tables import Tables

THIN_SHARE, FILES = 0.2, "(file)"
DECISIONS = FLAGS | {"approved": 1, "accepted": 1, "declined": 0, "rejected": 0}


@dataclass(frozen=True)
class Book:
    warnings: list[str]
    champion: Array | None  # higher is riskier; infinite where it has no score
    declined: Array
    exposure: Array | None
    segments: dict[str, dict[str, Array]]  # masks, by column and group
    protected: dict[str, dict[str, Array]]
    thin_files: str | None  # their definition, in words

    @classmethod
    def read(cls, tables: Tables, data: Dataset) -> "Book":
        examples, schema, outcomes = tables.task.decisions, data.schema, tables.outcomes
        rows = outcomes.rows(TEST) if len(outcomes.rows(TEST)) else outcomes.rows(TRAIN)  # as histories grow

        def numbers(name: str, role: str) -> Array:
            source, values = column_for(tables, schema, name, f"examples.{role}")
            found = as_numbers(source, values).to_numpy()
            wrong = (
                ~(found >= 0) & tables.outcomes.labelled if role == "exposure" else np.zeros(len(found), bool)
            )
            refuse(
                source,
                values,
                wrong | np.isinf(found),
                f"Give a finite number{' of 0 or more' * bool(wrong.any())}.",
            )
            return found

        def marks(name: str, role: str) -> Array:
            return choices(
                *column_for(tables, schema, name, f"examples.{role}"), DECISIONS, "It is 0, 1 or empty."
            )

        def groups(name: str, role: str) -> dict[str, Array]:
            return groups_of(*column_for(tables, schema, name, role), data.customers)

        champion = None
        if (given := examples.champion) and given.column:
            risk = numbers(given.column, "champion") * (-1 if given.higher == "safer" else 1)
            champion = np.where(np.isnan(risk), np.inf, risk)
        thin, words = (
            (marks(examples.thin_file, "thin_file") == 1, f"marked in '{examples.thin_file}'")
            if examples.thin_file
            else _thin(data, rows)
        )
        segments = {FILES: {"thin": thin, "others": ~thin}} if words else {}
        named = {*tables.source.names, *(tables.profile.source.names if tables.profile else ())}
        declined = (
            marks(examples.approved, "approved") == 0 if examples.approved else np.zeros(len(data), bool)
        )
        warnings = [
            f"{name} is in neither the examples nor the profile, so it has no fairness table."
            for name in tables.task.protected
            if fold(name) not in named
        ]
        if len(odd := np.flatnonzero(declined & outcomes.labelled)):
            warnings.append(
                f"{len(odd):,} declined examples have a label, and are learnt from and judged. "
                "Unless their outcome is really known, leave it empty."
            )
        return cls(
            warnings,
            champion,
            declined,
            numbers(examples.exposure, "exposure") if examples.exposure else None,
            segments | {name: groups(name, "examples.segments") for name in examples.segments},
            {name: groups(name, "protected") for name in tables.task.protected if fold(name) in named},
            words,
        )


def _thin(data: Dataset, rows: Array) -> tuple[Array, str | None]:
    own = [plan.count for name, plan in data.plans.items() if not data.schema.streams[name].shared]
    sizes = np.sum([np.zeros(len(data), np.int64), *own], 0)
    most = int(np.quantile(sizes[rows], THIN_SHARE, method="lower"))
    most -= bool((sizes[rows] <= most).mean() > 2 * THIN_SHARE)  # where most histories are equally long
    return sizes <= most, f"the shortest histories, of at most {most:,} events" if (
        sizes <= most
    ).any() else None
