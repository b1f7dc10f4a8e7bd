"""Reading a stream, or a dated profile: whose each row is, when it happened and when it became known."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array, mixed
from ledgerformer.data.keys import Join, Keys
from ledgerformer.data.source import Source
from ledgerformer.data.spelling import as_names, as_numbers, number_share
from ledgerformer.data.times import NEVER, Clock
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.errors import InputError

TIME_ROLES = ("time", "known_at", "snapshot")
ROLES = (*TIME_ROLES, "account", "sequence", "id")
SAMPLE_CELLS = 2_000_000  # vocabularies and quantiles are learnt from at most about this many values


@dataclass(frozen=True)
class Layout:
    """What training learnt about one table."""

    tokeniser: Tokeniser
    clocks: dict[str, Clock]  # by role
    matched: float  # the share of training keys that the table had rows for


class Reader:
    """One table, joined to the examples. Rows that no example can own are dropped as they are read."""

    def __init__(self, source: Source, keys: Keys) -> None:
        self.source, self.keys = source, keys
        self.key = source.column(source.table.key, "key")
        named = {role: getattr(source.table, role, None) for role in ROLES}
        self.roles = {role: source.column(name, role) for role, name in named.items() if name}
        self.join = Join(keys, source, self.key)
        self.rows = 0

    def learn(self, inputs: list[str], horizon: Array, zone: str, customer: str | None = None) -> Layout:
        """Learn from the rows that training examples see: those known before `horizon[key]`.

        `customer` is the column that tells customers apart, in a stream of another key.
        """
        head = next(self.source.batches([self.key, *self.roles.values()]))
        clocks = {
            role: Clock(zone, Clock(zone).learn(self.source, head[column]).order)
            for role, column in self.roles.items()
            if role in TIME_ROLES
        }
        trained = horizon > -NEVER
        rank = np.cumsum(trained).astype(np.uint64)
        limit = max(SAMPLE_CELLS // max(len(inputs), 1), 20_000)
        # Keep the rows whose hash falls under a bar, and halve the bar while they are too many.
        # Neither file order, nor test customers, nor later events can change the outcome.
        parts: list[tuple[pl.DataFrame, Array, Array]] = []
        bar = 2**64 - 1
        for batch, codes in self._batches([*inputs, *filter(None, [customer])]):
            times = self._times(batch, clocks)
            hashes = mixed(times["time"].view(np.uint64) ^ mixed(rank[codes]))
            keep = (_known(times) < horizon[codes]) & (hashes <= bar)
            parts.append((batch.filter(keep), codes[keep], hashes[keep]))
            while sum(len(part[1]) for part in parts) > limit and bar > 0:
                halved = [(b.filter(h <= bar // 2), c[h <= bar // 2], h[h <= bar // 2]) for b, c, h in parts]
                if sum(len(part[1]) for part in halved) < limit // 8:
                    break
                parts, bar = halved, bar // 2
        sample = pl.concat([part[0] for part in parts], rechunk=True)
        codes = np.concatenate([part[1] for part in parts])
        clocks = {role: clock.learn(self.source, sample[self.roles[role]]) for role, clock in clocks.items()}
        times = self._times(sample, clocks)
        seen = _known(times) < horizon[codes]
        rows = sample.select(pl.selectors.by_name(*inputs)).filter(seen) if inputs else pl.DataFrame()
        owners = sample[customer].hash().to_numpy() if customer else codes
        tokeniser = Tokeniser.learn(self.source, rows, owners[seen], times["time"][seen], zone)
        return Layout(tokeniser, clocks, float(self.join.found[trained].mean()) if trained.any() else 0.0)

    def encoded(self, layout: Layout) -> Iterator[tuple[dict[str, Array], Block]]:
        """Batches of tokenised rows, each with its `key` code and the values of the table's roles."""
        for batch, codes in self._batches(layout.tokeniser.columns(self.source)):
            index = self._times(batch, layout.clocks) | {"key": codes}
            for role in self.roles.keys() & {"account", "id"}:
                names = as_names(batch[self.roles[role]])
                index[role] = np.where((names != "").fill_null(False), names.hash(), np.uint64(0))
            if "sequence" in self.roles:
                index["sequence"] = self._sequence(batch[self.roles["sequence"]], layout.clocks["time"])
            yield index, layout.tokeniser.encode(self.source, batch, index["time"])

    def rows_for_examples(self, columns: list[str], clock: Clock | None, as_of: Array) -> pl.DataFrame:
        """For a profile: each example's row, or nulls. A dated one gives the latest row before `as_of`."""
        parts = []
        for batch, codes in self._batches(columns):
            known = self._times(batch, {"time": clock})["time"] if clock else np.full(len(batch), -(2**62))
            values = batch.select(pl.col(self.key).alias(" key"), pl.selectors.by_name(*columns))
            parts.append(values.with_columns(pl.Series(" code", codes), pl.Series(" time", known)))
        rows = pl.concat(parts).unique()
        if len(twice := rows.filter(pl.struct(" code", " time").is_duplicated())):
            raise self.source.problem(
                self.key,
                f"key '{twice[' key'].min()!s}' has rows that differ{' at one time' if clock else ''}. "
                "Keep one, or tell them apart with profile.time.",
            )
        wanted = pl.DataFrame({" code": self.keys.codes, " time": as_of}).with_row_index(" row").sort(" time")
        joined = wanted.join_asof(
            rows.sort(" time"), on=" time", by=" code", allow_exact_matches=False, check_sortedness=False
        )
        return joined.sort(" row").select(pl.selectors.by_name(*columns))

    def _batches(self, inputs: list[str]) -> Iterator[tuple[pl.DataFrame, Array]]:
        self.rows = 0
        for batch in self.source.batches([self.key, *self.roles.values(), *inputs]):
            self.rows += batch[self.key].count()
            codes = self.join.codes(batch[self.key])
            yield (batch, codes) if (codes >= 0).all() else (batch.filter(codes >= 0), codes[codes >= 0])
        self.join.finish()

    def _times(self, batch: pl.DataFrame, clocks: dict[str, Clock]) -> dict[str, Array]:
        times: dict[str, pl.Series] = {}
        for role in filter(self.roles.__contains__, TIME_ROLES):
            column = self.roles[role]
            times[role] = clocks.get(role, clocks["time"]).ends(self.source, batch[column])
            if role == "known_at":
                times[role] = times[role].fill_null(times["time"])
            elif times[role].has_nulls():
                raise self._blank(column, batch[self.key].filter(times[role].is_null())[0])
        return {role: values.to_numpy() for role, values in times.items()}

    def _blank(self, column: str, key: object) -> InputError:
        return self.source.problem(column, f"a row of key '{key}' has no time. Fill it in, or drop the row.")

    def _sequence(self, values: pl.Series, clock: Clock) -> Array:
        """Integers in the order of these values, which may be counters, fractions or times."""
        if values.dtype.is_temporal() or (
            values.dtype == pl.String and values.count() and not number_share(values)
        ):
            values = clock.starts(self.source, values)
        whole = values.cast(pl.Int64, strict=False)
        if values.dtype.is_float() or whole.null_count() > values.null_count():
            whole = (as_numbers(self.source, values) * 1e6).round().clip(-9e18, 9e18).cast(pl.Int64)
        return whole.fill_null(0).to_numpy()


def _known(times: dict[str, Array]) -> Array:
    return np.asarray(np.maximum.reduce(list(times.values())))
