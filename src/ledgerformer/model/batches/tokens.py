"""Which row of an encoder's one embedding table each value has."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Schema
from ledgerformer.data.fields import FIRST, NULL, Category, Number, Text
from ledgerformer.data.tokeniser import Tokeniser
from ledgerformer.nn.design import SPECIAL_TOKENS

MAX_KINDS = 13
NUMBER_BLUR = 5.0  # in tokens: how far neighbouring quantiles share what they learn


class Slots(NamedTuple):
    """How a table's codes become tokens."""

    marker: int  # the token of the table itself
    first: Array  # [slots] the token of code 0. No value has that code, so it also stands for the field
    weight: Array  # [slots] 0 for a field that the network must not read


class Kinds(NamedTuple):
    """An event's kind is its stream and, if there is one, its category with the fewest values."""

    first: int
    size: int
    slot: int | None

    @classmethod
    def of(cls, tokeniser: Tokeniser, first: int) -> "Kinds":
        options = [
            (field.size - NULL, slots.start)
            for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True)
            if isinstance(field, Category) and 1 < len(field.values) <= MAX_KINDS
        ]
        return cls(first, *min(options, default=(1, None)))

    def read(self, codes: Array, rows: Array) -> Array:
        if self.slot is None:
            return np.full(len(rows), self.first)
        return np.asarray(codes[rows, self.slot], np.int64) + (self.first - NULL)


class Tokens:
    """The special tokens, then each table's fields, then whatever an encoder reserves."""

    def __init__(self, schema: Schema, tables: list[str], hidden: Collection[str]) -> None:
        self.fields = [0, SPECIAL_TOKENS]
        self.ordered: list[tuple[int, int, float]] = []
        self.slots = {name: self._add(name, schema.tokenisers[name], hidden) for name in tables}
        self.kinds: dict[str, Kinds] = {}
        self.kind_count = 0
        for name in filter(schema.streams.__contains__, tables):
            self.kinds[name] = Kinds.of(schema.tokenisers[name], self.kind_count)
            self.kind_count += self.kinds[name].size

    def reserve(self, size: int) -> int:
        """Add a field of this many tokens, and return its first."""
        self.fields.append(self.fields[-1] + size)
        return self.fields[-2]

    def _add(self, table: str, tokeniser: Tokeniser, hidden: Collection[str]) -> Slots:
        fields, marker = tokeniser.fields, self.reserve(1)
        first = np.array([self.reserve(field.size) for field in fields], np.int64)
        for field, start in zip(fields, first.tolist(), strict=True):
            if isinstance(field, Number) and not field.discrete and len(field.edges) > 6:
                self.ordered.append((start + FIRST + len(field.special), start + field.size, NUMBER_BLUR))
        weight = [(f"{table}.{f.name}" not in hidden) * (0.5 if isinstance(f, Text) else 1.0) for f in fields]
        slots = [field.slots for field in fields]
        return Slots(marker, np.repeat(first, slots), np.repeat(np.array(weight, np.float32), slots))
