"""Reading a stream, or a dated profile: whose each row is, when it happened and when it became known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from ledgerformer.cluster import each
from ledgerformer.data.arrays import Array, mixed
from ledgerformer.data.clocks import Clock
from ledgerformer.data.fields import owned_by
from ledgerformer.data.joins import Remembering
from ledgerformer.data.keys import Join, Keys, hashes_of
from ledgerformer.data.months import BACK, Unfolded
from ledgerformer.data.nodes import Nodes
from ledgerformer.data.source import Source
from ledgerformer.data.spans import TiedVersions
from ledgerformer.data.spelling import as_names, as_numbers, number_share
from ledgerformer.data.store import HERE
from ledgerformer.data.times import NEVER, months_of, shifted
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.errors import InputError
from ledgerformer.spec import TrainOptions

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

    def __init__(
        self, source: Source, keys: Keys, attached: Array | None = None, graph: bool = False
    ) -> None:
        """`attached` gives each key's cut-off, if the rows were fetched for it. A `graph` keeps all rows."""
        self.source, self.keys, self.attached = source, keys, attached
        self.key = source.column(source.table.key, "key")
        named = {role: getattr(source.table, role, None) for role in ROLES}
        self.roles = {role: source.column(name, role) for role, name in named.items() if name}
        self.join: Join = Remembering(keys, source, self.key)
        other = getattr(source.table, "counterparty", None) if graph else None
        self.other = Remembering(keys, source, source.column(other, "counterparty")) if other else None
        if self.other and self.other.column == self.key:
            raise source.problem(self.key, "the key cannot be the counterparty too. Name the other end.")
        self.rows = 0

    @cached_property
    def nodes(self) -> Nodes | None:
        return Nodes(self.join, self.other) if self.other else None

    @property
    def found(self) -> Array:
        """Which of the examples' keys have rows, once they are read."""
        return self.join.found | self.other.found if self.other else self.join.found

    def learn(
        self,
        inputs: list[str],
        horizon: Array,
        zone: str,
        customer: str | None = None,
        whose: Array | None = None,
    ) -> Layout:
        """Learn from the rows that training examples see: those known before `horizon[key]`.

        `customer` is the column that tells customers apart, in a stream of another key; or `whose` has each
        key's customer.
        """
        head = next(self.source.batches([self.key, *self.roles.values()]))
        clocks = {
            role: Clock(zone, Clock(zone).learn(self.source, head[column]).order)
            for role, column in self.roles.items()
            if role in TIME_ROLES
        }
        clocks.setdefault("time", Clock(zone))
        trained = horizon > -NEVER
        horizon = horizon if self.attached is None else np.where(trained, NEVER, horizon)
        rank = np.cumsum(trained).astype(np.uint64)
        limit = max(SAMPLE_CELLS // max(len(inputs), 1), 20_000)
        # Keep the rows whose hash falls under a bar, and halve the bar while they are too many.
        # Neither file order, nor test customers, nor later events can change the outcome.
        parts: list[tuple[pl.DataFrame, Array, Array]] = []
        bar = 2**64 - 1
        for batch, codes in self._batches([*inputs, *filter(None, [customer])]):
            times = self._times(batch, clocks, codes)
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
        for role in clocks.keys() & self.roles.keys():
            clocks[role] = clocks[role].learn(self.source, sample[self.roles[role]])
        times = self._times(sample, clocks, codes)
        seen = _known(times) < horizon[codes]
        rows = sample.select(pl.selectors.by_name(*inputs)).filter(seen) if inputs else pl.DataFrame()
        one = other = (
            whose[codes] if whose is not None else sample[customer].hash().to_numpy() if customer else codes
        )
        if self.other:
            ends = [as_names(sample[join.column]) for join in (self.join, self.other)]
            sender, other = (own.fill_null(theirs).hash().to_numpy() for own, theirs in (ends, ends[::-1]))
            one = one if customer else sender
        owners = owned_by(one, other)
        tokeniser = Tokeniser.learn(self.source, rows, owners[seen], times["time"][seen], zone)
        return Layout(tokeniser, clocks, float(self.found[trained].mean()) if trained.any() else 0.0)

    def encoded(
        self, layout: Layout, options: TrainOptions = HERE
    ) -> Iterator[tuple[dict[str, Array], Block]]:
        """Batches of tokenised rows, each with its `key` code and the values of the table's roles."""
        return each(
            options, partial(self._encode, layout), self._owned(layout.tokeniser.columns(self.source))
        )

    def _encode(
        self, layout: Layout, owned: tuple[pl.DataFrame, dict[str, Array]]
    ) -> tuple[dict[str, Array], Block]:
        batch, ends = owned
        index = self._times(batch, layout.clocks, ends["key"]) | ends
        for role in self.roles.keys() & {"account", "id"}:
            index[role] = hashes_of(as_names(batch[self.roles[role]]))
        if BACK in batch.columns:  # a later report of an account's month replaces an earlier one
            month = months_of(index["time"], layout.clocks["time"].zone)
            account = index["account"]
            index["id"] = np.where(account == 0, account, mixed(account + month.view(np.uint64)))
        if "sequence" in self.roles:
            index["sequence"] = self._sequence(batch[self.roles["sequence"]], layout.clocks["time"])
        return index, layout.tokeniser.encode(self.source, batch, index["time"])

    def rows_for_examples(self, columns: list[str], clock: Clock | None, as_of: Array) -> pl.DataFrame:
        """For a profile: each example's row, or nulls. A dated one gives the latest row before `as_of`."""
        parts = []
        for batch, codes in self._batches(columns):
            known = (
                self._times(batch, {"time": clock}, codes)["time"] if clock else np.full(len(batch), -(2**62))
            )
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

    def _read(self, inputs: list[str]) -> Iterator[pl.DataFrame]:
        self.rows, joins = 0, list(filter(None, [self.join, self.other]))
        unfolded = [BACK] * isinstance(self.source, Unfolded)
        columns = [*(join.column for join in joins), *self.roles.values(), *unfolded, *inputs]
        for batch in self.source.batches(columns, len(self.keys)):  # each costs a pass over the keys
            self.rows += batch[self.key].count()
            yield batch
        for join in joins:
            join.finish()

    def _batches(self, inputs: list[str]) -> Iterator[tuple[pl.DataFrame, Array]]:
        """The rows of the examples' keys, with their codes. A graph's rows come once for each end."""
        for batch in self._read(inputs):
            for join in filter(None, [self.join, self.other]):
                codes = join.codes(batch[join.column])
                yield (batch, codes) if (codes >= 0).all() else (batch.filter(codes >= 0), codes[codes >= 0])

    def _owned(self, inputs: list[str]) -> Iterator[tuple[pl.DataFrame, dict[str, Array]]]:
        """The rows to store, with their `key` and, in a graph, their `peer`."""
        if not (self.nodes and self.other):
            yield from ((batch, {"key": codes}) for batch, codes in self._batches(inputs))
            return
        for batch in self._read(inputs):
            key, peer = (self.nodes.codes(join, batch[join.column]) for join in (self.join, self.other))
            some = (key >= 0) | (peer >= 0)
            yield batch.filter(some), {"key": key[some] % (self.nodes.count + 1), "peer": peer[some]}

    def _times(self, batch: pl.DataFrame, clocks: dict[str, Clock], codes: Array) -> dict[str, Array]:
        times = {} if self.attached is None else {"time": pl.Series(self.attached[codes] - 1)}
        for role in filter(self.roles.__contains__, TIME_ROLES):
            column = self.roles[role]
            times[role] = clocks.get(role, clocks["time"]).ends(self.source, batch[column])
            if role == "known_at":
                times[role] = times[role].fill_null(times["time"])
            elif times[role].has_nulls():
                raise self._blank(column, batch[self.key].filter(times[role].is_null())[0])
        found = {role: values.to_numpy() for role, values in times.items()}
        if BACK in batch.columns:
            reported, back = found["time"], batch[BACK].to_numpy()
            found.setdefault("known_at", reported)
            # From the next instant, so that a month's last day goes back to other months' last days.
            earlier = shifted(reported + 1, -back, "mo", clocks["time"].zone) - 1
            found["time"] = np.where(back > 0, earlier, reported)
        return found

    def tied(self, versions: TiedVersions) -> InputError:
        key = self.nodes.name(versions.key) if self.nodes else self.keys.names["name"][versions.key]
        return self.source.problem(
            self.roles.get("id") or self.roles["account"],
            f"rows of key '{key}' share an id and a time, and differ. "
            f"Say which is the correction with {self.source.place}.known_at or .sequence.",
        )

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
