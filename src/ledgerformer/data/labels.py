"""Each task's labels as a matrix with NaN for the unknown, and the errors for labels that do not fit it."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.source import Source
from ledgerformer.data.spelling import as_categories, as_names, as_numbers, tidy
from ledgerformer.errors import InputError
from ledgerformer.spec import Task

MAX_CLASSES = 100
FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1, "0,0": 0, "1,0": 1}
ARMS = FLAGS | {"control": 0, "treated": 1, "treatment": 1}


@dataclass(frozen=True)
class Labels:
    """A column for each label or class. Survival has the event and the duration, and uplift has the outcome
    without treatment and with it, of which a row knows one.
    """

    names: list[str]
    values: Array  # [examples, columns]

    @classmethod
    def read(cls, source: Source, task: Task, classes: list[str] | None) -> "Labels":
        examples = task.decisions
        if not examples.label:
            raise InputError(f"{source.title}: training needs a label. Name its column in examples.label.")
        columns = [source.column(name, "label") for name in examples.labels]
        table, names = source.read(columns), [source.names[column] for column in columns]
        if task.task == "multiclass":
            return _classes(source, table.to_series(), classes)
        if task.task == "regression":
            return cls(names, _finite(source, table.to_series())[:, None])
        if task.task == "uplift":
            return _by_arm(source, table.to_series(), column_of(source, "treatment"))
        values = np.column_stack([flags(source, own) for own in table])
        if task.task == "survival":
            return _with_durations(source, values[:, 0], column_of(source, "duration"))
        return cls(names, values)


def column_of(source: Source, role: str) -> pl.Series:
    return source.read([source.column(getattr(source.table, role), role)]).to_series()


def listed(rows: Array) -> str:
    """The positions, counted from 1 as a spreadsheet's rows below its header are."""
    first = ", ".join(str(row + 1) for row in rows[:5])
    return f"row{'s' * (len(rows) > 1)} {first}{f' and {len(rows) - 5:,} more' * (len(rows) > 5)}"


def refuse(source: Source, values: pl.Series, wrong: Array, mend: str) -> None:
    if len(rows := np.flatnonzero(wrong)):
        found = "nothing" if (first := values[int(rows[0])]) is None else f"'{str(first)[:40]}'"
        raise source.problem(values.name, f"found {found} in {listed(rows)}. {mend}")


def choices(source: Source, values: pl.Series, codes: dict[str, int], mend: str) -> Array:
    names = tidy(as_names(values))
    refuse(source, values, (~names.is_in(list(codes))).fill_null(False).to_numpy(), mend)
    return names.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy(writable=True)


def flags(source: Source, values: pl.Series) -> Array:
    return choices(source, values, FLAGS, "Labels are 0, 1 or empty.")


def _finite(source: Source, values: pl.Series) -> Array:
    numbers = as_numbers(source, values).to_numpy(writable=True)
    refuse(source, values, np.abs(numbers) > 1e18, "A value is a finite number under 1e18, or empty.")
    return numbers


def _classes(source: Source, values: pl.Series, known: list[str] | None) -> Labels:
    table = pl.DataFrame({"class": as_categories(values), "spelling": as_names(values)})
    spellings = dict(table.drop_nulls().group_by("class").agg(pl.col("spelling").min()).iter_rows())
    if known:
        spellings = {name.lower(): name for name in known}
        new = (~table["class"].is_in(list(spellings))).fill_null(False).to_numpy()
        refuse(source, values, new, "The model has no such class. Leave the label empty, or train anew.")
    if not 2 <= len(spellings) <= MAX_CLASSES:
        raise source.problem(
            values.name,
            f"found {len(spellings):,} classes, and multiclass takes 2 to {MAX_CLASSES}. "
            "Check the column, merge rare classes, or use regression.",
        )
    order = sorted(spellings, key=naturally)
    codes = table["class"].replace_strict(order, range(len(order)), default=None, return_dtype=pl.Float64)
    column = codes.to_numpy()[:, None]
    return Labels(
        [spellings[name] for name in order], np.where(column >= 0, column == np.arange(len(order)), np.nan)
    )


def naturally(name: str) -> list[int | str]:
    """A sort key under which m2 comes before m10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _by_arm(source: Source, values: pl.Series, treatment: pl.Series) -> Labels:
    binary = tidy(as_names(values)).is_in(list(FLAGS)).all()
    outcome = flags(source, values) if binary else _finite(source, values)
    mend = "A treatment is 0 or 1. For several treatments, compare one with the control at a time."
    treated = choices(source, treatment, ARMS, mend)
    refuse(
        source, treatment, np.isnan(treated) & ~np.isnan(outcome), "Say if the row was treated, or drop it."
    )
    return Labels(["control", "treated"], np.where(treated[:, None] == [0, 1], outcome[:, None], np.nan))


def _with_durations(source: Source, event: Array, values: pl.Series) -> Labels:
    if values.dtype.is_temporal():
        raise source.problem(values.name, "a duration is a number, in the unit of examples.horizon.")
    duration = as_numbers(source, values).to_numpy()
    known = ~np.isnan(event)
    mend = "A duration is 0 or more: until the event or, without one, for as long as the row was watched."
    refuse(source, values, known & ~(duration >= 0), mend)
    return Labels(["event", "duration"], np.where(known[:, None], np.column_stack([event, duration]), np.nan))
