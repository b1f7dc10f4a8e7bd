"""How a stream's table was laid out at the last refresh, so that posted rows can be read alike."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import polars as pl

from ledgerformer.data.source import Source, fold
from ledgerformer.data.spelling import number_share
from ledgerformer.spec import Stream

Spelling = Literal["integer", "fraction", "padded", "text"]


@dataclass(frozen=True)
class Intake:
    keys: dict[str, Any]  # of its section of the task, less the path
    columns: list[str]
    spellings: dict[str, Spelling]  # of its id, account and sequence, by role, if it has such values
    strings: list[str]  # the columns that hold a `history` as one text

    @classmethod
    def of(cls, name: str, stream: Stream) -> "Intake":
        source, spellings = Source(stream, f"streams.{name}"), dict[str, Spelling]()
        for role in ("id", "account", "sequence"):
            if column := getattr(stream, role):
                values = next(source.batches([source.column(column, role)])).to_series().drop_nulls()
                spellings |= {role: _spelling(values, role)} if len(values) else {}
        groups = (
            [column for column in source.names if any(fnmatchcase(column, fold(own)) for own in patterns)]
            for patterns in stream.history.values()
        )
        keys = stream.model_dump(mode="json", exclude={"path"})
        return cls(keys, list(source.names.values()), spellings, [own[0] for own in groups if len(own) == 1])


def _spelling(values: pl.Series, role: str) -> Spelling:
    if values.dtype != pl.String:
        return "integer" if values.dtype.is_integer() else "fraction" if values.dtype.is_float() else "text"
    if role != "sequence":
        return "padded" if values.str.contains(r"^\s*0\d+\s*$").any() else "text"
    whole = not values.cast(pl.Int64, strict=False).has_nulls()
    return "integer" if whole else "fraction" if number_share(values) else "text"
