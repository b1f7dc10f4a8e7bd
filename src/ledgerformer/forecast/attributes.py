"""Sellers' static attributes, read from the profile as any other task reads it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Schema
from ledgerformer.data.fields import Category, Number
from ledgerformer.data.source import Source, fold
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.forecast.book import Book
from ledgerformer.spec import Examples, Task

MAX_ATTRIBUTES = 100


@dataclass(frozen=True)
class Attributes:
    """Numbers and dates become ranks from -1 to 1, and categories codes. Free text is left out."""

    schema: Schema

    @classmethod
    def learn(cls, book: Book, sellers: Array) -> "Attributes | None":
        if not book.task.profile:
            return None
        found = cls(_tables(book, sellers, [book.cut_off], None).learn(np.arange(len(sellers))))
        if len(found.fields) > MAX_ATTRIBUTES:
            raise InputError(
                f"profile: {len(found.fields):,} attributes, and a forecast reads at most {MAX_ATTRIBUTES}. "
                "List the others in profile.ignore."
            )
        return found if found.fields else None

    @property
    def fields(self) -> list[Number | Category]:
        """Numbers come first."""
        return [own for own in self.schema.static["profile"].fields if isinstance(own, Number | Category)]

    def read(self, book: Book, sellers: Array, moments: list[int]) -> Array:
        """[moments, sellers, fields]"""
        block = _tables(book, sellers, moments, self.schema).encode(self.schema).static["profile"]
        tokeniser, columns = self.schema.static["profile"], []
        for field, slot in zip(tokeniser.fields, tokeniser.slots, strict=True):
            if isinstance(field, Number):
                edges = field.edges if len(field.edges) > 1 else sorted([0.0, *field.edges])
                columns.append(np.interp(block.values[:, slot.start], edges, np.linspace(-1, 1, len(edges))))
            elif isinstance(field, Category):
                columns.append(block.codes[:, slot.start])
        return np.stack(columns, 1).astype(np.float32).reshape(len(moments), len(sellers), -1)


def _tables(book: Book, sellers: Array, moments: list[int], trained: Schema | None) -> Tables:
    task, keys = book.task, book.keys(np.tile(sellers, len(moments)))
    if task.profile is None:
        raise InputError("The model reads a profile, and the task has none. Add it; it may have no rows.")
    times = pl.Series(f"{keys.name} as of", np.repeat(moments, len(sellers))).cast(pl.Datetime("us", "UTC"))
    examples = Examples(pl.DataFrame([keys, times]), key=keys.name, time=times.name, zone=book.zone)
    protected = [name for name in task.protected if fold(name) in Source(task.profile, "profile").names]
    tables = Tables(Task(profile=task.profile, examples=examples, protected=protected), trained)
    tables.source.title = book.source.title  # the user knows the keys as the stream's
    return tables
