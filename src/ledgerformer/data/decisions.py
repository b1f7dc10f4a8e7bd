"""The examples table: keys, cut-offs, labels and the split."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.clocks import Clock
from ledgerformer.data.labels import Labels, choices, column_of, flags
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spelling import as_numbers
from ledgerformer.data.times import NEVER, after, day_of, shifted
from ledgerformer.errors import InputError, suggest
from ledgerformer.spec import Examples, Task
from ledgerformer.spec.task import TaskName, counted

TRAIN, VALID, TEST, UNUSED = range(4)
PARTS = ("train", "valid", "test", "unused")
TEST_SHARE = 0.2
_SPLITS = {"train": TRAIN, "training": TRAIN, "valid": VALID, "validation": VALID, "val": VALID, "test": TEST}


def feature_columns(source: Source, examples: Examples) -> list[str]:
    """The columns that `features` names. A pattern never takes in a column that has another role."""
    named_roles = {name: role for role in ("key", "time", "id") if (name := getattr(examples, role))}
    taken = {fold(name): role for name, role in (examples.outcome_columns | named_roles).items()}
    columns = []
    for pattern in examples.features:
        if role := taken.get(fold(pattern)):
            raise source.problem(
                fold(pattern), f"the examples' {role} cannot be an input. Remove it from features."
            )
        named = [fold(pattern)] if fold(pattern) in source.names else []
        named = named or [
            name for name in source.names if fnmatchcase(name, fold(pattern)) and name not in taken
        ]
        if not named:
            raise InputError(
                f"{source.title}: no column '{pattern}' for examples.features. "
                f"{suggest(pattern, source.names.values())}"
            )
        columns += named
    return list(dict.fromkeys(columns))


def require(source: Source, values: pl.Series, what: str) -> pl.Series:
    if values.has_nulls():
        row = values.is_null().arg_true()[0] + 1
        raise source.problem(values.name, f"row {row} has no {what}. Fill it in, or drop the row.")
    return values


@dataclass(frozen=True)
class Outcomes:
    """What is known of each example's outcome, and what its row is used for."""

    task: TaskName
    names: list[str]
    label: Array  # [examples, names], as in Labels; NaN where missing or immature
    auxiliary: Array  # [examples, heads]
    weight: Array
    matures: Array  # when the label's window closes
    part: Array
    split: str  # how the parts came about, in words

    @cached_property
    def labelled(self) -> Array:
        return np.asarray(~np.isnan(self.label).all(1))

    def rows(self, part: int) -> Array:
        return np.flatnonzero((self.part == part) & self.labelled)

    def mean(self, rows: Array) -> float:
        """The base rate or the mean value. Of several classes, it is the share outside the largest."""
        label = self.label[rows, :1] if self.task == "survival" else self.label[rows]
        weights, known = self.weight[rows], ~np.isnan(label)
        if self.task == "multiclass":
            return float(1 - (weights @ label).max() / weights.sum())
        return float((weights @ np.nan_to_num(label)).sum() / (weights @ known).sum())

    def contrasts(self, rows: Array) -> dict[str, Array]:
        """The labels of these rows as yes-or-no questions. A number is asked if it is above its median."""
        label = self.label[rows]
        if self.task in ("regression", "uplift"):
            value = np.nansum(label, 1)
            above = value > np.median(value)
            return {"the label": (above if above.any() else value == value.max()).astype(np.float64)}
        if self.task in ("binary", "survival"):
            return {"the label": label[:, 0]}
        return {f"'{name}'": own for name, own in zip(self.names, label.T, strict=True)}

    def reach_into(self, rows: Array, others: Array, as_of: Array, customers: Array) -> Array:
        """Which of `rows` have a label window that runs past a cut-off of their customer in `others`."""
        first = np.full(customers.max() + 1, NEVER)
        np.minimum.at(first, customers[others], as_of[others])
        return np.asarray(np.maximum(self.matures[rows], as_of[rows] + 1) > first[customers[rows]])

    @classmethod
    def read(
        cls,
        source: Source,
        task: Task,
        as_of: Array,
        customers: Array,
        zone: str,
        classes: list[str] | None = None,
    ) -> "Outcomes":
        if not len(as_of):
            raise InputError(f"{source.title}: there are no examples. Add one row per decision.")
        examples, labels = task.decisions, Labels.read(source, task, classes)
        label, matures = labels.values, after(as_of, examples.horizon, zone)
        drawn = Clock(zone).moment(examples.labels_as_of) if examples.labels_as_of else NEVER
        if task.task == "survival":
            _censor(label, as_of, drawn, examples.horizon or "", zone)
        else:
            label[matures > drawn] = np.nan
        weight = _weights(source, column_of(source, "weight")) if examples.weight else np.ones(len(as_of))
        label[weight == 0] = np.nan
        if examples.split:
            given = choices(source, column_of(source, "split"), _SPLITS, "A split is train, valid or test.")
            part, how = np.nan_to_num(given, nan=UNUSED).astype(np.int8), f"as given in '{examples.split}'"
        else:
            labelled = ~np.isnan(label).all(1) & (matures <= drawn)
            part, how = _split(as_of, matures, customers, labelled, zone, task.train.seed)
        outcomes = cls(task.task, labels.names, label, label[:, :0], weight, matures, part, how)
        heads = []
        for name, horizon in examples.auxiliary.items():
            own = flags(source, source.read([source.column(name, "auxiliary")]).to_series())
            closes = after(as_of, horizon, zone)
            unfit = (closes > drawn) | (weight == 0) | outcomes._give_away(closes, as_of, customers)
            heads.append(np.where(unfit | ((part == UNUSED) & bool(examples.split)), np.nan, own))
        return replace(outcomes, auxiliary=np.column_stack([outcomes.auxiliary, *heads]))

    def _give_away(self, closes: Array, as_of: Array, customers: Array) -> Array:
        """The rows to learn from whose other outcome, known at `closes`, tells of a period that is judged."""
        fitted, judged = self.rows(TRAIN), np.concatenate([self.rows(VALID), self.rows(TEST)])
        if not (len(fitted) and len(judged)):
            return np.zeros(len(closes), bool)
        everything = np.arange(len(closes))
        late = replace(self, matures=closes).reach_into(everything, judged, as_of, customers)
        late &= (closes > self.matures) | (self.part != TRAIN)  # no stricter than the split is with the label
        for rows in (self.rows(VALID), self.rows(TEST)):
            if len(rows) and (start := as_of[rows].min()) > as_of[fitted].max():
                late |= closes > max(start, self.matures[fitted].max())
        return np.asarray(late & np.isin(self.part, (TRAIN, UNUSED)))


def _censor(label: Array, as_of: Array, drawn: int, horizon: str, zone: str) -> None:
    """End each row's watch at the horizon, as the split allows for no more, or when the labels were drawn."""
    count, unit = counted(horizon)
    watched = np.full(len(as_of), float(count))
    if drawn < NEVER:  # the whole units that had passed, by bisection, as months differ in length
        passed = np.zeros(len(as_of), np.int64)
        for bit in reversed(range(count.bit_length())):
            trial = np.minimum(passed + 2**bit, count)
            passed = np.where(shifted(as_of, trial, unit, zone) <= drawn, trial, passed)
        watched = passed.astype(np.float64)
    event, duration = label.T
    event[duration > watched] = 0
    np.minimum(duration, watched, out=duration)
    label[(watched == 0) | ((event == 0) & (duration == 0))] = np.nan  # nothing was learnt of these


def _weights(source: Source, values: pl.Series) -> Array:
    weight = require(source, as_numbers(source, values), "weight").to_numpy()
    if len(bad := np.flatnonzero(~np.isfinite(weight) | (weight < 0))):
        raise source.problem(
            values.name, f"row {bad[0] + 1} has weight {weight[bad[0]]}. Weights are 0 or more."
        )
    return weight


def _split(
    as_of: Array, matures: Array, customers: Array, labelled: Array, zone: str, seed: int
) -> tuple[Array, str]:
    """The latest period is the test, after a gap in which no label has matured."""
    dates = np.sort(as_of[labelled])
    if not len(dates) or day_of(dates[0], zone) == day_of(dates[-1], zone):
        own = np.unique(customers[labelled])
        held = np.random.default_rng(seed).permutation(own)[: round(TEST_SHARE * len(own))]
        return np.where(np.isin(customers, held), TEST, TRAIN), "held-out customers, as there is one date"
    start = max(dates[int(len(dates) * (1 - TEST_SHARE))], dates[dates > dates[0]].min(initial=NEVER))
    part = np.where(as_of >= start, TEST, np.where(matures <= start, TRAIN, UNUSED))
    return part, f"by time, with the test from {day_of(start, zone)}"
