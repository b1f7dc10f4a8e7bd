"""Rows of a request as tokens and times: what `Reader` does for a table, without a data frame."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import StreamSchema
from ledgerformer.data.events import ROLES, TIME_ROLES, Reader
from ledgerformer.data.fields import Number
from ledgerformer.data.keys import Keys, hash_of
from ledgerformer.data.months import source_of
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spans import Columns
from ledgerformer.data.spelling import Scalar, as_name
from ledgerformer.data.times import DAY
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.errors import InputError
from ledgerformer.serving.intake import Intake
from ledgerformer.serving.values import Refusal, key_name, moment, number, record, unpadded, when
from ledgerformer.spec import Stream, Table

Row = dict[str, Scalar]
Place = Callable[[int], str]  # of a row in the request


def block_of(tokeniser: Tokeniser, rows: Sequence[Row], now: Array, place: Place) -> Block:
    """`Tokeniser.encode`. A column that a row lacks is null."""
    count, numbers = len(rows), len(tokeniser.numbers)
    codes = np.empty((tokeniser.slots[-1].stop if tokeniser.fields else 0, count), np.int16)
    values, shares = np.empty((numbers, count), np.float32), np.empty((numbers, count), np.uint8)
    for at, field in enumerate(tokeniser.fields):
        column = fold(field.name)
        if isinstance(field, Number):
            own = [figure_of(field, row.get(column), place, i) for i, row in enumerate(rows)]
            field.encode((own - now) / DAY if field.clock else own, codes[at], values[at], shares[at])  # type: ignore[arg-type]
        elif count:
            codes.T[:, tokeniser.slots[at]] = [field.codes_of(row.get(column)) for row in rows]
    return Block(codes.T.copy(), values.T.copy(), shares.T.copy())


def figure_of(field: Number, value: Scalar, place: Place, row: int) -> float:
    """A number, or a date's microseconds."""
    if type(value) is float and not field.clock:
        return value
    where = f"{place(row)}.{field.name}"
    return (
        float(field.clock.moment(when(value, where)))
        if field.clock and value is not None
        else number(value, where)
    )


class Rows:
    """Reads the rows of one stream."""

    def __init__(self, name: str, schema: StreamSchema, intake: Intake, protected: list[str]) -> None:
        self.name, self.schema, self.intake = name, schema, intake
        self.spec = spec = Stream(pl.DataFrame(), **intake.keys)
        self.roles = {role: fold(column) for role in ROLES if (column := getattr(spec, role))}
        self.key = fold(spec.key)
        self.other = fold(spec.counterparty) if spec.counterparty and "counterparty" in schema.roles else None
        self.known, self.tokeniser = set(map(fold, intake.columns)), schema.layout.tokeniser
        self.read = self.fields | {own: own for own in (*self.roles.values(), self.other) if own}
        self.barred = set(map(fold, [*protected, *spec.ignore])) - self.read.keys() - {self.key}

    @cached_property
    def fields(self) -> dict[str, str]:
        """The columns that the model reads, with their own spelling."""
        unfolded = set(map(fold, self.spec.history))
        return {fold(own.name): own.name for own in self.tokeniser.fields if fold(own.name) not in unfolded}

    def checked(self, given: object, place: str) -> Row:
        """Without the columns that the task keeps out."""
        row = record(given, place)
        if not row.keys() <= self.known:
            for column in sorted(self.read.keys() - row.keys()):
                cause = "missing, beside a column that the table lacks. Check the spelling, or send null."
                raise Refusal(f"{place}.{self.read[column]}", cause)
        for column in self.intake.strings:
            if not isinstance(row.get(column), str | None):
                raise Refusal(f"{place}.{column}", "expected a text, as a number loses its leading zeros.")
        return {name: own for name, own in row.items() if name not in self.barred} if self.barred else row

    def mended(self, row: Row) -> Row | None:
        """A row that another model took. A field that this one cannot read becomes null."""
        row = dict(row)
        while True:
            try:
                self.columns([row], lambda _: "")
                return row
            except Refusal as refusal:
                if (column := fold(refusal.field[1:])) not in self.fields or row.get(column) is None:
                    return None
                figure = pl.Series([str(row[column])]).cast(pl.Float64, strict=False).fill_nan(None)[0]
                row[column] = figure if isinstance(row[column], str) else None

    def ends(self, row: Row, place: str) -> tuple[str, str]:
        """The names of its key and its counterparty."""
        other = key_name(row.get(self.other), f"{place}.{self.other}") if self.other else ""
        return key_name(row.get(self.key), f"{place}.{self.key}"), other

    def columns(self, rows: Sequence[Row], place: Place, as_of: int = 0) -> Columns:
        """The roles and the tokens, with each one's `origin` in `rows`. Only attached rows need `as_of`."""
        found = {"time": np.full(len(rows), as_of - 1), "origin": np.arange(len(rows))}
        for role, column in self.roles.items():
            values = [
                self._role(role, row.get(column), f"{place(at)}.{column}") for at, row in enumerate(rows)
            ]
            if role == "known_at":
                values = [
                    time if own is None else own for own, time in zip(values, found["time"], strict=True)
                ]
            found[role] = np.array(values, np.uint64 if role in ("account", "id") else np.int64)
        if self.spec.history:
            return self._unfolded(rows, place, as_of)
        return found | block_of(self.tokeniser, rows, found["time"], place)._asdict()

    def _role(self, role: str, value: Scalar, place: str) -> int | None:
        clocks = self.schema.layout.clocks
        if role in TIME_ROLES:
            if value is None and role == "known_at":
                return None
            return clocks.get(role, clocks["time"]).last_moment(moment(value, place))
        spelling = self.intake.spellings.get(role)
        if role != "sequence":
            if spelling == "padded" and not isinstance(value, str | None):
                raise Refusal(place, "expected a text, as the table's have leading zeros.")
            return hash_of(unpadded(as_name(value)) if spelling == "integer" else as_name(value))
        if value is not None and (spelling == "text" or (spelling is None and isinstance(value, str))):
            return clocks["time"].moment(moment(value, place))
        if spelling == "fraction" or isinstance(value, str):
            return round(min(max(number(0 if value is None else value, place) * 1e6, -9e18), 9e18))
        if (value or 0) % 1 or abs(value or 0) >= 2**63:
            raise Refusal(place, "expected a 64-bit integer, as in the table.")
        return int(value or 0)

    def _unfolded(self, rows: Sequence[Row], place: Place, as_of: int) -> Columns:
        """A credit report with `history` goes through the tables' own reader, in some milliseconds."""
        figures = {fold(own.name): own for own in self.tokeniser.numbers if not own.clock}
        table: dict[str, pl.Series] = {}
        for column in self.known - {self.key}:
            values = [row.get(column) for row in rows]
            if column in self.fields.keys() & figures.keys():
                values = [figure_of(figures[column], own, place, at) for at, own in enumerate(values)]
            plain = not any(isinstance(own, str | bool) for own in values) and column != self.roles["account"]
            if plain and any(own is not None for own in values):
                table[column] = pl.Series([number(own, column) for own in values])
            else:
                table[column] = pl.Series(
                    [as_name(own) if type(own) is not str else own for own in values], dtype=pl.String
                ).replace("", None)
        origins = pl.Series(self.key, np.arange(len(rows)))
        frame = pl.DataFrame(table | {self.key: origins})
        keys = Keys(Source(Table(frame, key=self.key), ""), origins)
        try:
            source = source_of(self.spec.model_copy(update={"path": frame, "decimal": "."}), self.name)
            reader = Reader(source, keys, np.full(len(rows), as_of) if self.spec.attached else None)
            ((index, block),) = reader.encoded(self.schema.layout)
        except InputError as error:  # its message quotes the value
            column = next((own for own in self.known if f"column '{own}'" in str(error)), "history")
            raise Refusal(
                f"events.{self.name}.{column}", "cannot be read as the table's column was."
            ) from None
        index["origin"] = keys.codes.argsort()[index.pop("key")]
        return {name: np.array(own) for name, own in (index | block._asdict()).items()}
