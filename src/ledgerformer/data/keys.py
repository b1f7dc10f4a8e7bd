"""Matching a table's keys to the examples' keys, across types and spellings."""

import zlib

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import mixed
from ledgerformer.data.source import Source
from ledgerformer.data.spelling import NO_KEY, ZEROS, as_names


def key_names(source: Source, values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        exact = 2**24 if values.dtype == pl.Float32 else 2**53
        if (values.abs() >= exact).any():
            raise source.problem(
                values.name, "these keys are floats too large to be exact. Export them as integers or text."
            )
    elif not (values.dtype.is_integer() or values.dtype == pl.String):
        raise source.problem(values.name, f"keys must be integers or text, not {values.dtype}. Convert them.")
    names = as_names(values)
    return names.set(names.is_in(NO_KEY).fill_null(False), None)


def loose(names: pl.Series) -> pl.Series:
    """What is left of a key after a spreadsheet or a change of case."""
    return names.str.replace(ZEROS.pattern, "${1}").str.to_lowercase()


class Keys:
    """The distinct values of one key column of the examples, in an order that files cannot change."""

    def __init__(self, source: Source, values: pl.Series) -> None:
        self.source, self.column = source, values.name
        self.is_text = values.dtype == pl.String
        names = key_names(source, values)
        distinct = names.drop_nulls().unique()
        self.names = distinct.to_frame("name").with_columns(loose=loose(distinct)).sort("loose", "name")
        self.names = self.names.with_row_index("code")
        # One for each example; -1 where it has no key.
        self.codes: NDArray[np.int32] = self.look_up(names, self.names["name"], self.names["code"])

    def __len__(self) -> int:
        return len(self.names)

    def lots(self, seed: int) -> NDArray[np.float64]:
        """For each example, a number in [0, 1) that its key has in any table and in any release."""
        hashes = np.fromiter(map(zlib.crc32, self.names["loose"].cast(pl.Binary)), np.uint64, len(self))
        return np.asarray((mixed(hashes + np.uint64(seed << 32)) >> np.uint64(11)) / 2**53)[self.codes]

    @staticmethod
    def look_up(values: pl.Series, old: pl.Series, new: pl.Series) -> NDArray[np.int32]:
        codes = values.replace_strict(old, new.cast(pl.Int32), default=-1, return_dtype=pl.Int32)
        return codes.to_numpy(writable=True)


class Join:
    """Turns the keys of one table into codes of the examples' keys, a batch at a time."""

    def __init__(self, keys: Keys, source: Source, column: str) -> None:
        self.keys, self.source, self.column = keys, source, column
        self.found = np.zeros(len(keys), bool)
        self.sample: str | None = None
        self._near: list[pl.DataFrame] = []

    def codes(self, values: pl.Series) -> NDArray[np.int32]:
        distinct = values.drop_nulls().unique()
        names = key_names(self.source, distinct)
        self.sample = self.sample or next(iter(names.drop_nulls().sort()), None)
        table = pl.DataFrame({"value": distinct, "theirs": names, "loose": loose(names)})
        pairs = table.join(self.keys.names, on="loose")
        self._near.append(pairs.select("loose", "theirs", "name").unique())
        # Integers have lost their leading zeros, so 007 is 7. Text on both sides must match as it stands.
        self._exact = self.keys.is_text and values.dtype == pl.String
        pairs = pairs.filter(pl.col("theirs") == pl.col("name")) if self._exact else pairs.unique("value")
        self.found[pairs["code"].to_numpy()] = True
        return Keys.look_up(values, pairs["value"], pairs["code"])

    def finish(self) -> None:
        """Refuse keys that match only if some spelling is ignored, unless that is unambiguous."""
        near = pl.concat(self._near).unique()
        if self._exact:
            same = near.filter(pl.col("theirs") == pl.col("name"))
            doubtful = near.join(same, on="theirs", how="anti").join(same, on="name", how="anti")
        else:
            doubtful = near.filter(pl.col("loose").is_duplicated())
        if len(doubtful := doubtful.filter(pl.col("theirs") != pl.col("name"))):
            _, theirs, ours = doubtful.sort("theirs").row(0)
            raise self.source.problem(
                self.column,
                f"key '{theirs}' may or may not be '{ours}' in {self.other_side}. Spell keys alike in both.",
            )

    @property
    def other_side(self) -> str:
        return f"{self.keys.source.title}, column '{self.keys.source.names[self.keys.column]}'"

    @property
    def mismatch(self) -> str:
        return (
            f"none of its keys (such as '{self.sample}') is among those of {self.other_side} "
            f"(such as '{self.keys.names['name'][0]}')."
        )


def hashes_of(names: pl.Series) -> NDArray[np.uint64]:
    """Of ids and accounts; 0 for none. Stores keep them, and Polars' own hash changes with its releases."""
    names = names.fill_null("")
    ends = names.str.len_bytes().cast(pl.Int64).cum_sum().to_numpy(writable=True)
    return _hashes(np.frombuffer(names.str.join("").cast(pl.Binary)[0], np.uint8), ends)


def hash_of(name: str) -> int:
    text = np.frombuffer(name.encode(), np.uint8)
    return int(_hashes(text, np.array([len(text)]))[0])


@compiled
def _hashes(text: NDArray[np.uint8], ends: NDArray[np.int64]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(ends), np.uint64)
    for row in range(len(ends)):
        for at in range(ends[row - 1] if row else 0, ends[row]):
            bits = (hashes[row] ^ np.uint64(text[at] + 1)) * np.uint64(0xBF58476D1CE4E5B9)
            hashes[row] = bits ^ (bits >> np.uint64(29))
    return hashes
