"""The examples table: keys, cut-offs, labels and the split."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spelling import as_names, as_numbers, tidy
from ledgerformer.data.times import NEVER, Clock, after, day_of
from ledgerformer.errors import InputError, suggest
from ledgerformer.spec import Examples

TRAIN, VALID, TEST, UNUSED = range(4)
PARTS = ("train", "valid", "test", "unused")
TEST_SHARE = 0.2
MIN_PER_CLASS = 5
_SPLITS = {"train": TRAIN, "training": TRAIN, "valid": VALID, "validation": VALID, "val": VALID, "test": TEST}
_LABELS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1, "0,0": 0, "1,0": 1}


def feature_columns(source: Source, examples: Examples) -> list[str]:
    """The columns that `features` names. A pattern never takes in a column that has another role."""
    roles = ("key", "time", "label", "split", "id", "weight")
    taken = {fold(name): role for role in roles if (name := getattr(examples, role))}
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

    label: Array  # NaN where missing or immature
    weight: Array
    matures: Array  # when the label's window closes
    part: Array
    split: str  # how the parts came about, in words

    def rows(self, part: int) -> Array:
        return np.flatnonzero((self.part == part) & ~np.isnan(self.label))

    def reach_into(self, rows: Array, others: Array, as_of: Array, customers: Array) -> Array:
        """Which of `rows` have a label window that runs past a cut-off of their customer in `others`."""
        first = np.full(customers.max() + 1, NEVER)
        np.minimum.at(first, customers[others], as_of[others])
        return np.asarray(np.maximum(self.matures[rows], as_of[rows] + 1) > first[customers[rows]])

    @classmethod
    def read(
        cls, source: Source, examples: Examples, as_of: Array, customers: Array, zone: str, seed: int
    ) -> "Outcomes":
        if not len(as_of):
            raise InputError(f"{source.title}: there are no examples. Add one row per decision.")
        if examples.label is None:
            raise InputError(f"{source.title}: training needs a label. Name its column in examples.label.")
        roles = {
            r: source.column(name, r) for r in ("label", "weight", "split") if (name := getattr(examples, r))
        }
        table = source.read(roles.values())
        label = _choices(source, table[roles["label"]], _LABELS, "Labels are 0, 1 or empty.").to_numpy(
            writable=True
        )
        matures = after(as_of, examples.horizon, zone)
        if examples.labels_as_of:
            label[matures > Clock(zone).moment(examples.labels_as_of)] = np.nan
        weight = _weights(source, table[roles["weight"]]) if "weight" in roles else np.ones(len(as_of))
        label[weight == 0] = np.nan
        if "split" in roles:
            given = _choices(source, table[roles["split"]], _SPLITS, "A split is train, valid or test.")
            part, how = given.fill_null(UNUSED).to_numpy().astype(np.int8), f"as given in '{examples.split}'"
        else:
            part, how = _split(as_of, matures, customers, ~np.isnan(label), zone, seed)
        return cls(label, weight, matures, part, how)

    def require_classes(self, source: Source, column: str, customers: Array) -> None:
        for part, least in ((TRAIN, MIN_PER_CLASS), (VALID, 1), (TEST, 1)):
            rows = self.rows(part)
            counts = [len(np.unique(customers[rows[self.label[rows] == value]])) for value in (0, 1)]
            if (part == TRAIN or len(rows)) and min(counts) < least:
                raise source.problem(
                    column,
                    f"the {PARTS[part]} rows ({self.split}) have "
                    f"{'one class only: ' * (min(counts) == 0 < len(rows))}"
                    f"{counts[0]} customers with label 0 and {counts[1]} with label 1, "
                    f"and need {least} of each. "
                    "Add labelled rows, or change examples.split or examples.horizon.",
                )


def _choices(source: Source, values: pl.Series, choices: dict[str, int], mend: str) -> pl.Series:
    names = tidy(as_names(values))
    if len(odd := values.filter(~names.is_in(list(choices)))):
        raise source.problem(values.name, f"found '{str(odd[0])[:40]}'. {mend}")
    return names.replace_strict(choices, default=None, return_dtype=pl.Float64)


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
