"""How unlikely an example's own payment is, by a base that learnt to guess each customer's next event."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import NULL, PAD
from ledgerformer.data.tokeniser import Block
from ledgerformer.features.aggregates import Feature
from ledgerformer.model.base import Base
from ledgerformer.nn.design import Shape


@dataclass(frozen=True)
class Surprise:
    shape: Shape
    stream: str  # that the examples are events of
    fields: dict[str, str]  # the examples' features that are its fields, with their names there
    weights: dict[str, Any]  # of the encoder and its head

    @classmethod
    def learn(cls, base: Base | None, schema: Schema, monotone: Collection[str]) -> "Surprise | None":
        if base is None or not (shared := base.shared_fields(schema))[1]:
            return None
        stream, fields = shared[0], {name: field.name for name, field in shared[1].items()}
        if any(
            name.partition(".")[0] in base.shape.tables or name.removeprefix("examples.") in fields
            for name in monotone
        ):
            return None  # it would move either way with that field
        parts = {"encoder": base.weights, "head": base.head}
        return cls(
            base.shape, stream, fields, {f"{p}.{name}": own for p in parts for name, own in parts[p].items()}
        )

    @property
    def features(self) -> list[Feature]:
        """In nats: of the fields' values, and of the moment."""
        fields = [f"examples.{name}" for name in self.fields]
        return [
            Feature(f"{self.stream}.(surprise)", fields, False),
            Feature(f"{self.stream}.(surprise).timing", [], False),
        ]

    def of(self, data: Dataset, rows: Array, device: str) -> Array:
        """[rows, features]"""
        from ledgerformer.model.inference import guesser_of, surprises

        if device not in self._ready:
            self._ready[device] = guesser_of(self.shape, self.weights, device)
        return surprises(
            self._ready[device], data, rows, self.stream, lambda own: self._events(data, own), device
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ready": {}}

    @cached_property
    def _ready(self) -> dict[str, Any]:
        return {}

    def _events(self, data: Dataset, rows: Array) -> tuple[Block, Array]:
        """The examples as rows of the stream, null where they lack a field, and which slots they have."""
        theirs, ours, given = (
            data.schema.tokenisers[self.stream],
            data.schema.request.tokeniser,
            data.static["examples"],
        )
        sources = {
            self.fields.get(field.name): slots for field, slots in zip(ours.fields, ours.slots, strict=True)
        }
        shape, known = (len(rows), len(theirs.numbers)), np.zeros(theirs.slots[-1].stop, bool)
        codes = np.full((len(rows), len(known)), PAD, np.int16)
        block = Block(codes, np.full(shape, np.nan, np.float32), np.zeros(shape, np.uint8))
        for field, slots in zip(theirs.fields, theirs.slots, strict=True):
            codes[:, slots.start], known[slots] = NULL, field.name in sources
            for part, source in zip(block, given, strict=True) if field.name in sources else ():
                if slots.start < part.shape[1]:
                    part[:, slots] = source[rows, sources[field.name]]
        return block, known
