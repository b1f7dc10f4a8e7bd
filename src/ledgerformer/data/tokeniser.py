"""The input columns of one table, as rows of codes and values."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.clocks import Clock
from ledgerformer.data.fields import Category, Field, Number, Text
from ledgerformer.data.kinds import infer_kind
from ledgerformer.data.source import Source, fold
from ledgerformer.threads import in_parallel


class Block(NamedTuple):
    """Tokenised rows. Numbers come first, so slot i of `codes` goes with column i of the other two."""

    codes: Array  # [rows, slots] int16, local to each field
    values: Array  # [rows, numbers] float32; NaN for null and for special codes
    shares: Array  # [rows, numbers] uint8: how far towards the next code, out of 255

    def take(self, rows: Array) -> "Block":
        return Block(*(part.take(rows, axis=0) for part in self))


@dataclass(frozen=True)
class Tokeniser:
    fields: list[Field]
    ids: list[str]  # columns taken for identifiers, which are not inputs

    @classmethod
    def learn(cls, source: Source, rows: pl.DataFrame, owners: Array, now: Array, zone: str) -> "Tokeniser":
        """Learn every column of `rows`. `owners` tells customers apart, and dates count from `now`."""

        def learn(values: pl.Series) -> Field | None:
            match infer_kind(source, values, owners):
                case "number":
                    return Number.learn(source, values, owners, now, None)
                case "date":
                    return Number.learn(source, values, owners, now, Clock(zone).learn(source, values))
                case "category":
                    return Category.learn(source, values, owners)
                case "text":
                    return Text.learn(source, values, owners)
            return None

        columns = sorted(rows.columns)
        learnt = in_parallel(learn, [rows[column] for column in columns])
        ids = [source.names[column] for column, field in zip(columns, learnt, strict=True) if field is None]
        return cls(sorted(filter(None, learnt), key=lambda field: field.kind != "number"), ids)

    @cached_property
    def numbers(self) -> list[Number]:
        return [field for field in self.fields if isinstance(field, Number)]

    @cached_property
    def amount(self) -> int | None:
        """Which of the numbers is the amount: the first with such a name or, failing that, the first."""
        named = {
            at: any(word in number.name.lower() for word in ("amount", "value"))
            for at, number in enumerate(self.numbers)
            if not (number.clock or number.discrete)
        }
        return max(named, key=named.__getitem__, default=None)

    @cached_property
    def slots(self) -> list[slice]:
        """Where each field's codes lie in a row."""
        starts = offsets_of(np.array([field.slots for field in self.fields])).tolist()
        return [slice(starts[at], starts[at + 1]) for at in range(len(self.fields))]

    def columns(self, source: Source) -> list[str]:
        """The columns to read, all of which the table must have."""
        for field in self.fields:
            if fold(field.name) not in source.names:
                raise source.problem(
                    field.name, "the model reads this column, and the table lacks it. Add it."
                )
        return [fold(field.name) for field in self.fields]

    def encode(self, source: Source, rows: pl.DataFrame, now: Array) -> Block:
        # Column-major while the fields are filled in, so that threads do not share cache lines.
        count, numbers = len(now), len(self.numbers)
        codes = np.empty((sum(field.slots for field in self.fields), count), np.int16)
        values, shares = np.empty((numbers, count), np.float32), np.empty((numbers, count), np.uint8)

        def encode(at: int) -> None:
            field = self.fields[at]
            column = rows[fold(field.name)]
            if isinstance(field, Number):
                field.encode(field.read(source, column, now), codes[at], values[at], shares[at])
            else:
                field.encode(column, codes[self.slots[at]].T)

        list((in_parallel if count > 10_000 else map)(encode, range(len(self.fields))))
        return Block(*(np.ascontiguousarray(part.T) for part in (codes, values, shares)))
