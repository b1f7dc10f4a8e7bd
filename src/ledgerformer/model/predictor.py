"""Everything that turns tokenised tables into scores."""

import base64
import hashlib
import zlib
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.tables import Tables
from ledgerformer.features.aggregates import Aggregates, Feature
from ledgerformer.model.stack import LATE, NETWORK, TREES, Arm, Blend
from ledgerformer.model.surprise import Surprise
from ledgerformer.model.targets import Target
from ledgerformer.model.trees import Trees
from ledgerformer.nn.design import Design


@dataclass(frozen=True)
class Networks:
    """One network for each fold. The score is the mean of their margins."""

    design: Design
    hidden: list[str]  # the fields that they do not read
    table: Aggregates | None  # what joint fusion reads
    frozen: dict[str, Array]  # the base's weights, which all share
    weights: list[dict[str, Array]]
    ready: dict[tuple[int, str], Any] = field(
        default_factory=dict, init=False, compare=False
    )  # built modules

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ready": {}}  # a worker builds its own, on its own device


@dataclass(frozen=True)
class Taught:
    """The examples whose labels the first network learnt from, recorded without naming a customer."""

    digest: str  # of the training task's keys and cut-offs
    marks: str  # a bit for each distinct pair of them, in their sorted order
    latest: int  # the last of the marked cut-offs

    @classmethod
    def of(cls, tables: Tables, rows: Array) -> Self:
        digest, pair = _pairs(tables)
        bits = np.packbits(np.bincount(pair[rows], minlength=pair.max() + 1) > 0)
        return cls(
            digest, base64.b64encode(zlib.compress(bits.tobytes())).decode(), int(tables.as_of[rows].max())
        )

    def among(self, tables: Tables) -> Array:
        """Exact for the training task's examples. Of others, it marks each that is early enough."""
        digest, pair = _pairs(tables)
        if digest != self.digest:
            return np.asarray(tables.as_of <= self.latest)
        bits = np.frombuffer(zlib.decompress(base64.b64decode(self.marks)), np.uint8)
        return np.unpackbits(bits)[pair].astype(bool)


def _pairs(tables: Tables) -> tuple[str, Array]:
    codes, order = tables.customers.codes, np.lexsort((tables.as_of, tables.customers.codes))
    new = (np.diff(codes[order], prepend=-1) != 0) | (np.diff(tables.as_of[order], prepend=0) != 0)
    digest = hashlib.sha256("\n".join(tables.customers.names["loose"]).encode())
    digest.update(np.stack([codes[order][new], tables.as_of[order][new]]).astype("<i8").tobytes())
    return digest.hexdigest(), (np.cumsum(new) - 1)[np.argsort(order)]


def embedding_features(size: int) -> list[Feature]:
    """The columns that late fusion adds to the aggregates. Every aggregate's name has a dot."""
    return [Feature(f"embedding[{at}]", [], False) for at in range(size)]


class Engine(Protocol):
    """Runs the networks in place of torch. Its methods are those of `inference`."""

    def margins(self, data: Dataset, rows: Array, table: Array | None) -> Array: ...

    def vectors(self, data: Dataset, rows: Array) -> Array: ...


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    trees: Trees
    networks: Networks
    late: Trees | None  # on the aggregates and the network's embedding
    blends: dict[Arm, Blend]
    shipped: Arm
    taught: Taught
    target: Target
    surprise: Surprise | None
    engine: Engine | None = None

    def columns(self, margins: Array, arm: Arm) -> dict[str, Array]:
        """What `score` gives, from this arm's margins."""
        return self.target.columns(margins, self.blends[arm].curve)

    def values(self, data: Dataset, arm: Arm, device: str) -> Array:
        return self.target.values(self.blended(data, arm, device))

    def blended(self, data: Dataset, arm: Arm, device: str) -> Array:
        """[examples, outputs]: this arm's margins."""
        return self.blends[arm].margins(self._parts(data, np.arange(len(data)), arm, device))

    def _parts(self, data: Dataset, rows: Array, arm: Arm, device: str) -> Array:
        """[3, rows, outputs]: those of the parts that this arm reads, and zeros for the others."""
        margins, blend = np.zeros((3, len(rows), self.target.outputs)), self.blends[arm]
        if blend.trees and len(rows):
            margins[TREES] = self.trees.margins(
                self.matrix(self.trees.aggregates, data, rows, device), self.target
            )
        if self.late and blend.late and len(rows):
            margins[LATE] = self.late.margins(
                self.matrix(self.late.aggregates, data, rows, device), self.target
            )
        if blend.network and len(rows):
            margins[NETWORK] = self.heads(data, rows, device).mean(0)[:, : self.target.outputs]
        return margins

    def heads(self, data: Dataset, rows: Array, device: str) -> Array:
        """[folds, rows, outputs + auxiliary]"""
        table = self.matrix(self.networks.table, data, rows, device) if self.networks.table else None
        if self.engine:
            return self.engine.margins(data, rows, table)
        from ledgerformer.model import inference  # the trees alone do not wait for torch

        return inference.margins(self.networks, data, rows, device, table)

    def _vectors(self, data: Dataset, rows: Array, device: str) -> Array:
        if self.engine:
            return self.engine.vectors(data, rows)
        from ledgerformer.model import inference

        return inference.vectors(self.networks, data, rows, device)

    def matrix(self, aggregates: Aggregates, data: Dataset, rows: Array, device: str) -> Array:
        """The aggregates, and any columns among them that a network gives."""
        matrix, places = aggregates.compute(data, rows), aggregates.places

        def fill(features: list[Feature], values: Array) -> None:
            for feature, column in zip(features, values.T, strict=True):
                if feature.name in places:
                    matrix[:, places[feature.name]] = column

        if self.surprise and any(feature.name in places for feature in self.surprise.features):
            fill(self.surprise.features, self.surprise.of(data, rows, device))
        if self.late and any("." not in name for name in places):
            vectors = self._vectors(data, rows, device)
            fill(embedding_features(vectors.shape[1]), vectors[rows])
        return matrix
