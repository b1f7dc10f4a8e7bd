"""The typical applicant that every score is explained against. It holds summaries, and nobody's history."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array, offsets_of, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import FIRST, MIN_CUSTOMERS, NULL, PAD, ZERO, Field, Number
from ledgerformer.data.times import DAY, HOUR, wall_clock
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.data.views import View
from ledgerformer.features.graph import Surroundings
from ledgerformer.features.scans import recent_counts
from ledgerformer.features.walks import NEIGHBOURS

SAMPLE_EXAMPLES, SAMPLE_EVENTS = 4_000, 256  # the latter of each example
CYCLE, MOST_EVENTS = 32, 2_000
FEWEST_NEAR, LATELY = 50, 90  # examples, and days
DECILES = np.linspace(0.1, 0.9, 9)
# The middle first, then ever finer: any few in a row stand for the whole range.
TURNS = np.array([int(f"{at:06b}"[::-1], 2) / 64 for at in range(1, CYCLE + 1)])


def _round(value: float) -> float:
    return float(f"{value:.3g}")


@dataclass(frozen=True)
class Typical:
    """One field."""

    codes: list[list[int]]  # a value for each of a history's events in turn, from the newest back
    risk: dict[int, tuple[float, float]]  # by code: its share of rows, and how far margins lie above the mean

    @classmethod
    def of(
        cls, field: Field, codes: Array, example: Array, margins: Array, customers: Array, count: int
    ) -> "Typical":
        """`codes` [rows, slots] belong to `example`. Each example counts the same."""
        weight = 1 / np.bincount(example)[example] / len(np.unique(example))
        rows = pl.DataFrame({"codes": codes, "who": customers[example], "w": weight, "m": margins[example]})
        rows = rows.with_columns(pl.col("m") - (pl.col("m") * pl.col("w")).sum())

        def common(rows: pl.DataFrame) -> pl.DataFrame:
            sums = rows.group_by("codes").agg(
                pl.col("who").n_unique(), pl.col("w").sum(), m=pl.col("m").dot("w")
            )
            sums = sums.filter(pl.col("who") >= MIN_CUSTOMERS).with_columns(pl.col("m") / pl.col("w"))
            return sums.with_columns(pl.col("w", "m").round_sig_figs(3)).sort(
                "w", "codes", descending=[True, False]
            )

        tokens = common(rows.explode("codes").filter(pl.col("codes") != PAD)).head(200)
        risk = {code: (share, above) for code, share, above in tokens.select("codes", "w", "m").iter_rows()}
        values = common(rows.with_columns(pl.col("codes").arr.to_list()))
        if isinstance(field, Number) and not field.discrete and len(codes):
            order = np.argsort(np.nan_to_num(numbers_of(field, codes[:, 0]), nan=-np.inf), kind="stable")
            at = np.searchsorted(weight[order].cumsum(), 0.05 + 0.9 * TURNS[:count]).clip(max=len(order) - 1)
            return cls(codes[order[at]].tolist(), risk)
        if values.is_empty():
            return cls([[NULL] + [PAD] * (field.slots - 1)] * count, risk)
        # Each value comes as often as it is seen. The newest is harmless, or it could never be blamed.
        shares, used = values["w"].to_numpy(), np.zeros(len(values))
        turns = [int(np.argmax((values["m"] <= 0.05 * margins.std()).to_numpy()))]
        while len(turns) < count:
            used[turns[-1]] += 1
            turns.append(int(np.argmax(shares / (2 * used + 1))))
        return cls(values["codes"].gather(turns).to_list(), risk)


def numbers_of(field: Number, codes: Array) -> Array:
    """The round number that each code stands for; NaN for null and for special codes."""
    table = np.concatenate([np.full(FIRST + len(field.special), np.nan), field.edges])
    table[ZERO] = 0
    return np.asarray(table[codes])


def block_of(tokeniser: Tokeniser, typical: list[Typical], count: int) -> Block:
    codes = np.hstack([np.zeros((count, 0)), *(own.codes for own in typical)]).astype(np.int16)
    values = np.zeros((count, len(tokeniser.numbers)), np.float32)
    for at, field in enumerate(tokeniser.numbers):
        values[:, at] = numbers_of(field, codes[:, at])
    return Block(codes, values, np.zeros(values.shape, np.uint8))


@dataclass(frozen=True)
class Habit:
    """Something about a history that a person could be told of."""

    deciles: list[float]
    risk: float  # its rank correlation with the margin

    @classmethod
    def of(cls, values: Array, margins: Array) -> "Habit":
        risk = pl.DataFrame({"a": values, "b": margins}).select(pl.corr("a", "b", method="spearman")).item()
        deciles = np.quantile(values, DECILES, method="lower") if len(values) else 0 * DECILES
        return cls([_round(own) for own in deciles], round(risk, 3) if risk and risk == risk else 0.0)

    @property
    def median(self) -> float:
        return self.deciles[4]

    def blame(self, value: float) -> float:
        """How unusual the value is in the risky direction, weighted by how risky that is."""
        rank = (bisect_left(self.deciles, value) + bisect_right(self.deciles, value)) / 18
        return (2 * rank - 1) * self.risk


def habits_of(data: Dataset, name: str, view: View) -> dict[str, Array]:
    """For each example: its events in all and lately, its accounts, and the days since its last and first."""
    plan, first = data.plans[name], view.starts[view.run]
    times, seen = np.append(plan.store.time[view.rows], 0), plan.count > 0
    lately = recent_counts(plan, view, data.as_of, LATELY * DAY)
    ages = {"idle": view.end - 1, "tenure": first}
    found = {key: np.where(seen, (data.as_of - times[at]) / DAY, np.nan) for key, at in ages.items()}
    found |= {"count": plan.count, "lately": lately}
    if plan.store.account is not None:
        opens = plan.store.accounts(view.rows, view.starts)[0] == np.arange(len(view.rows))
        opened = offsets_of(opens & (plan.store.account[view.rows] != 0))
        found["accounts"] = opened[view.end] - opened[first]
    return found


@dataclass(frozen=True)
class Rhythm:
    """When a stream's events happen, and to how many accounts or counterparties."""

    habits: dict[str, Habit]  # as `habits_of` names them
    size: int  # the events of an instant
    gaps: list[float]  # in turn from the newest back, in proportion
    hour: float
    accounts: int
    peers: int

    @classmethod
    def of(cls, data: Dataset, name: str, rows: Array, example: Array, margins: Array) -> "Rhythm":
        """`rows` of the store are the latest events of each `example`, in time order."""
        plan, zone = data.plans[name], data.schema.streams[name].zone
        store, seen, times = plan.store, plan.count > 0, plan.store.time[rows]
        found = habits_of(data, name, data.view(name))
        steps = np.diff(times, prepend=0)[np.diff(example, prepend=-1) == 0] / DAY
        gaps = np.quantile(steps[steps > 0], 0.05 + 0.9 * TURNS) if (steps > 0).any() else np.ones(1)

        def distinct(values: Array | None) -> int:
            if values is None or not len(rows):
                return 1
            table = pl.DataFrame({"example": example, "value": values[rows]})
            return int(np.median(table.group_by("example").n_unique()["value"]))

        return cls(
            habits={key: Habit.of(own[own == own], margins[own == own]) for key, own in found.items()},
            size=round(len(rows) / max((steps > 0).sum() + seen.sum(), 1)) or 1,
            gaps=[_round(gap) for gap in gaps],
            hour=round(float(np.median(np.append(wall_clock(times, zone) % DAY, DAY / 2))) / HOUR, 1),
            accounts=distinct(store.account),
            peers=distinct(store.peer),
        )

    def with_risks(self, other: "Rhythm") -> "Rhythm":
        return replace(
            self, habits={key: replace(own, risk=other.habits[key].risk) for key, own in self.habits.items()}
        )

    @cached_property
    def ages(self) -> Array:
        """Of the typical history's events in microseconds, newest first."""
        count, idle, tenure = (self.habits[key].median for key in ("count", "idle", "tenure"))
        instant = np.arange(min(int(count), MOST_EVENTS)) // self.size
        steps = np.append(0, np.resize(self.gaps, instant.max(initial=0)).cumsum())
        days = idle + steps / max(steps[-1], 1e-9) * max(tenure - idle, 0)
        return np.asarray(np.maximum((days[instant] * DAY).astype(np.int64), 1))

    def times(self, as_of: Array, ages: Array, zone: str, dated: bool) -> Array:
        """The events fall at the usual time of day, unless there are several a day."""
        if not dated and self.habits["count"].median / self.size > self.habits["tenure"].median:
            return np.asarray(as_of - ages)
        ahead = wall_clock(as_of, zone) - as_of - (DAY - 1 if dated else int(self.hour * HOUR))
        return np.asarray(np.minimum(as_of - ages + ahead + DAY // 2, as_of - 1 + ahead) // DAY * DAY - ahead)


@dataclass(frozen=True)
class Place:
    """A typical place in a graph."""

    own: list[float | None]
    around: list[list[float | None]]  # a payee, and a payer
    neighbours: list[int]

    @classmethod
    def of(cls, found: Surroundings) -> "Place":
        def middle(values: Array) -> list[float | None]:
            known = [own[own == own] for own in values.T]
            return [_round(np.median(own)) if 2 * len(own) > len(values) else None for own in known]

        present = ~np.isnan(found.around[..., 0])
        around = [middle(found.around[:, way][present[:, way]]) for way in range(2)]
        return cls(middle(found.own), around, np.median(present.sum(2), 0).astype(int).tolist())

    @cached_property
    def surroundings(self) -> Surroundings:
        present = np.arange(NEIGHBOURS) < np.array(self.neighbours)[:, None]
        around = np.where(present[..., None], np.array(self.around, np.float32)[:, None], np.nan)
        return Surroundings(np.array(self.own, np.float32), around)


@dataclass(frozen=True)
class Reference:
    population: str  # in words
    fields: dict[str, list[Typical]]  # by table, in the tokeniser's order
    rhythms: dict[str, Rhythm]
    places: dict[str, Place]

    @classmethod
    def of(cls, data: Dataset, rows: Array, margins: Array, approval_rate: float | None) -> "Reference":
        """From these examples or, with an `approval_rate`, from the tenth of them that is just approved."""
        everyone = cls._of(data, rows, margins)
        if approval_rate is None:
            return everyone
        ranked, end = np.argsort(margins, kind="stable"), max(round(approval_rate * len(rows)), FEWEST_NEAR)
        rows_near = np.sort(ranked[max(end - max(len(rows) // 10, FEWEST_NEAR), 0) : end])
        near = cls._of(data, rows[rows_near], margins[rows_near])
        # Their margins are all alike, so only everyone can tell what is risky.
        fields = {
            name: [
                replace(own, risk=other.risk)
                for own, other in zip(typical, everyone.fields[name], strict=True)
            ]
            for name, typical in near.fields.items()
        }
        rhythms = {name: own.with_risks(everyone.rhythms[name]) for name, own in near.rhythms.items()}
        return cls("applicants near the cut-off", fields, rhythms, near.places)

    @classmethod
    def _of(cls, data: Dataset, rows: Array, margins: Array) -> "Reference":
        step = -(-len(rows) // SAMPLE_EXAMPLES)
        rows, margins = rows[::step], margins[::step]
        data, everyone = data.only(rows), np.arange(len(rows))
        tables = {name: (block.codes, everyone, 1) for name, block in data.static.items()}
        rhythms = {}
        for name, plan in data.plans.items():
            view, counts = data.view(name), np.minimum(plan.count, SAMPLE_EVENTS)
            events, example = view.rows[ranges(view.end - counts, counts)], np.repeat(everyone, counts)
            tables[name] = plan.store.block.codes[events], example, CYCLE
            rhythms[name] = Rhythm.of(data, name, events, example, margins)
        fields = {
            name: [
                Typical.of(field, codes[:, slots], example, margins, data.customers, count)
                for field, slots in zip(own.fields, own.slots, strict=True)
            ]
            for name, (codes, example, count) in tables.items()
            for own in [data.schema.tokenisers[name]]
        }
        places = {name: Place.of(Surroundings.of(data, name, everyone)) for name in data.schema.graphs}
        return cls("all applicants", fields, rhythms, places)
