"""Which row of the networks' one embedding table each value has."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.dataset import Schema
from ledgerformer.data.fields import FIRST, NULL, Category, Number, Text
from ledgerformer.data.tokeniser import Tokeniser

# An amount of time lies between two tokens, on a scale that doubles. The last token is for "never".
DOUBLINGS = 34
GAP, IDLE, SIZE, ACCOUNT_AGE, CLOCK, MONTH_DAY, WEEKDAY, STEPS = offsets_of(
    np.array([DOUBLINGS] * 4 + [24, 31, 7])
).tolist()
COARSE_GAPS, MAX_STEPS = 12, 4_096
MAX_KINDS = 13
TIME_BLUR, NUMBER_BLUR = 2.0, 5.0  # in tokens: how far neighbours on a scale share what they learn


class Slots(NamedTuple):
    """How a table's codes become tokens."""

    marker: int  # the token of the table itself
    first: Array  # [slots] the token of code 0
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
    """Times come first, then steps from one event to the next, then each table's fields.

    A step has tokens of its own because attention takes far longer to discover that an order matters.
    """

    def __init__(self, schema: Schema, hidden: Collection[str] = ()) -> None:
        self.kinds: dict[str, Kinds] = {}
        self.kind_count, self.stream_count = 0, len(schema.streams)
        for name in schema.streams:
            self.kinds[name] = Kinds.of(schema.tokenisers[name], self.kind_count)
            self.kind_count += self.kinds[name].size
        self.timed_steps = STEPS + min((self.kind_count + 1) * self.kind_count, MAX_STEPS)
        self.earlier = self.timed_steps + min(
            (self.stream_count + 1) * self.stream_count * COARSE_GAPS, MAX_STEPS
        )
        self.count = self.earlier + self.kind_count + 1
        # Each of these is rare or tells little, so it adds no noise before it has learnt something.
        self.blank = (CLOCK, self.count)
        self.ordered = [(first, first + DOUBLINGS - 1, TIME_BLUR) for first in (GAP, IDLE, SIZE, ACCOUNT_AGE)]
        self.ordered += [(CLOCK, MONTH_DAY, NUMBER_BLUR), (MONTH_DAY, WEEKDAY, NUMBER_BLUR)]
        self.slots = {name: self._add(name, own, hidden) for name, own in schema.tokenisers.items()}

    def _add(self, table: str, tokeniser: Tokeniser, hidden: Collection[str]) -> Slots:
        fields, marker = tokeniser.fields, self.count
        *first, self.count = (marker + 1 + offsets_of(np.array([field.size for field in fields]))).tolist()
        for field, start in zip(fields, first, strict=True):
            if isinstance(field, Number) and not field.discrete and len(field.edges) > 6:
                self.ordered.append((start + FIRST + len(field.special), start + field.size, NUMBER_BLUR))
        weight = [(f"{table}.{f.name}" not in hidden) * (0.5 if isinstance(f, Text) else 1.0) for f in fields]
        slots = [field.slots for field in fields]
        return Slots(
            marker,
            np.repeat(np.array(first, np.int64), slots),
            np.repeat(np.array(weight, np.float32), slots),
        )

    def steps(self, stream: Array, kind: Array, gap: Array) -> list[Array]:
        """For instants in order: tokens for the step between kinds, and between streams with its gap."""
        follows = np.isfinite(gap)
        kinds = follows * (np.roll(kind, 1) + 1) * self.kind_count + kind
        streams = follows * (np.roll(stream, 1) + 1) * self.stream_count + stream
        coarse = np.minimum(np.log2(1 + gap) / 2.5, COARSE_GAPS - 1).astype(np.int64)
        return [STEPS + kinds % MAX_STEPS, self.timed_steps + (streams * COARSE_GAPS + coarse) % MAX_STEPS]
