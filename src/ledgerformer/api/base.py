"""A pretrained backbone: embed with it, save it and load it."""

import os
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from ledgerformer.api.embeddings import deliver
from ledgerformer.api.outputs import Frame
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.data.arrays import Array
from ledgerformer.data.customers import every_customer
from ledgerformer.data.shards import gathered
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.model import base, folder
from ledgerformer.model.journal import EVENTS, events
from ledgerformer.remote import PathLike, Remote, located


@dataclass(frozen=True, repr=False)
class Base:
    backbone: base.Base
    record: dict[str, Any] = field(repr=False)  # the resolved task, data hashes, seed, versions and logs

    def __repr__(self) -> str:
        shape, last = self.backbone.shape, self.record["logs"]["base"][-1]
        weights = sum(array.size for array in self.backbone.weights.values())
        return (
            f"A {shape.encoder} base of {weights:,} weights, pretrained by {self.backbone.objective} on "
            f"{'simulated ' * self.record['task']['simulated']}events up to {self.record['until']}.\n"
            f"After {last['step']:,} steps: held-out loss {last['held_out_loss']:.4f}, "
            f"spread {last['spread']:.3f}, effective rank {last['effective_rank']:.1f}."
        )

    def embed(self, task: TaskLike, *, out: PathLike | None = None) -> Frame | None:
        """One vector for each example or, without examples, for each customer at the end of the data.

        With `out`, they are streamed to that Parquet file instead.
        """
        from ledgerformer.model.inference import base_vectors

        given, backbone = as_task(task), self.backbone

        def compute() -> tuple[pl.DataFrame, Array, Array]:
            tables = Tables(given if given.examples else every_customer(given))
            backbone.require_fit(tables)
            schema = backbone.reading(tables)
            data = Tables(tables.task, schema).encode(schema)
            job = partial(base_vectors, backbone.shape, backbone.weights, device=given.train.device)
            return data.index, gathered(given.train, data, job), np.zeros(len(data), bool)

        return deliver(given, compute, out)

    def save(self, path: PathLike) -> None:
        """Write a base folder, whole or not at all. It replaces nothing but an earlier base."""
        folder.save_base(located(path), self.backbone, self.record, {EVENTS: events(self.record["logs"])})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls(*folder.load_base(located(path)))


BaseLike = Base | PathLike


def as_base(given: BaseLike) -> Base:
    if not isinstance(given, Base | str | os.PathLike | Remote):
        raise InputError(f"Expected a base from `pretrain` or its folder, not {type(given).__name__}.")
    return given if isinstance(given, Base) else Base.load(given)
