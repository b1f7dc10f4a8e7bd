"""Boosters as they grow: on one machine, or on workers that each have some of the rows."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xgboost as xgb

from ledgerformer.cluster.session import Cluster
from ledgerformer.data.arrays import Array, taken
from ledgerformer.model.folds import Folds

if TYPE_CHECKING:
    from ledgerformer.cluster.groups import Member

MAX_ROUNDS, STRIDE, PATIENCE = 2_000, 20, 80
PAGE_CELLS = 100_000_000  # a larger table goes to disk, in pages of this size
Map = Callable[..., Iterator[Any]]


@dataclass(frozen=True)
class Seedling:
    """What is settled, from all rows, about one fold's booster for one output."""

    fold: int
    columns: list[int]
    levels: list[Array]  # of each column
    options: dict[str, Any]


def labelled(table: xgb.DMatrix, folds: Folds, rows: Array) -> xgb.DMatrix:
    label = folds.label[rows]
    table.set_weight(folds.weight[rows] * ~np.isnan(label[:, 0]))
    if folds.target.family == "interval":
        table.set_info(label_lower_bound=np.exp(label[:, 0]), label_upper_bound=np.exp(label[:, 1]))
    else:
        table.set_label(np.nan_to_num(label[:, 0]))
    return table


def boost(booster: xgb.Booster, table: xgb.DMatrix, rounds: int) -> None:
    # XGBoost's generator belongs to the thread, and the pool hands folds to any thread.
    booster.set_param("seed_per_iteration", "1")
    start = booster.num_boosted_rounds()
    for at in range(start, start + rounds):
        booster.update(table, at)


def taught(folds: Folds, fold: int) -> Array:
    """The rows with a label or, failing those, all without weight, so that the booster gives its prior."""
    rows = folds.fitted(fold)
    return rows if np.isnan(folds.label[rows, 0]).all() else np.asarray(rows[~np.isnan(folds.label[rows, 0])])


class _Pages(xgb.DataIter):
    def __init__(self, page: Callable[[Array], Array], parts: list[Array], scratch: str) -> None:
        super().__init__(cache_prefix=f"{scratch}/pages")
        self.page, self.parts, self.at = page, parts, 0

    def reset(self) -> None:
        self.at = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        self.at += 1
        if self.at <= len(self.parts):
            input_data(data=self.page(self.parts[self.at - 1]))
        return self.at <= len(self.parts)


class Grower:
    """One fold's booster for one output. It may go on from one that was `saved`."""

    def __init__(
        self, matrix: Array, folds: Folds, seedling: Seedling, cores: int, saved: bytes | None = None
    ) -> None:
        rows, self.held = taught(folds, seedling.fold), folds.held(seedling.fold)

        def page(own: Array) -> Array:
            values = taken(matrix, own, seedling.columns)
            for column, levels in zip(values.T, seedling.levels, strict=True):
                # Values are moved down to round levels, which then are the only possible thresholds.
                below = np.maximum(np.searchsorted(levels, column, side="right") - 1, 0)
                np.copyto(column, levels[below], where=column == column)
            return values

        bins = {"max_bin": seedling.options["max_bin"], "nthread": cores}
        # The same on every worker, as all must build one kind of table.
        pages = int(_over_workers(-(-len(rows) * len(seedling.columns) // PAGE_CELLS), xgb.collective.Op.MAX))
        if pages > 1:
            scratch = tempfile.mkdtemp()
            self.table: xgb.DMatrix = xgb.ExtMemQuantileDMatrix(
                _Pages(page, np.array_split(rows, pages), scratch), **bins
            )
            weakref.finalize(self.table, shutil.rmtree, scratch, ignore_errors=True)
        else:
            self.table = xgb.QuantileDMatrix(page(rows), ref=_cut_at(seedling.levels, bins), **bins)
        self.booster = xgb.Booster(
            seedling.options | {"nthread": cores},
            [labelled(self.table, folds, rows)],
            (saved and bytearray(saved)) or None,
        )
        self.judged, self.seen = taken(matrix, self.held, seedling.columns), 0
        self.margins: Array | None = None

    def grow(self) -> Array:
        """Add trees, and return XGBoost's margins for the held-out rows."""
        boost(self.booster, self.table, STRIDE)
        new = self.seen, self.booster.num_boosted_rounds()
        found: Array = self.booster.inplace_predict(
            self.judged, iteration_range=new, predict_type="margin", base_margin=self.margins
        ).copy()
        self.margins, self.seen = found, new[1]
        return found


def _cut_at(levels: list[Array], bins: dict[str, Any]) -> xgb.DMatrix:
    """A table with these bins, which spares XGBoost a search for them that takes longer than many trees."""
    longest = max(map(len, levels))
    return xgb.QuantileDMatrix(np.column_stack([np.resize(own, longest) for own in levels]), **bins)


def _over_workers(value: float, how: xgb.collective.Op) -> float:
    if not xgb.collective.is_distributed():
        return value
    return float(xgb.collective.allreduce(np.array([value], np.float64), how)[0])


@dataclass
class Grove:
    """The boosters of one output, as far as they have grown."""

    rounds: int = 0
    best: float = np.inf
    best_rounds: int = 0
    saved: dict[int, bytes] = field(default_factory=dict)  # by fold

    @property
    def grown(self) -> bool:
        return self.rounds >= min(self.best_rounds + PATIENCE, MAX_ROUNDS)

    @property
    def done(self) -> float:
        return 1.0 if self.grown else 0.3 + 0.7 * self.rounds / max(self.best_rounds + PATIENCE, 400)

    def grow(self, growers: list[Grower], folds: Folds, each: Map) -> Iterator[Array | None]:
        """Folds grow in step and stop together, since one fold alone is a noisy judge of small data.

        After each stride, it yields the held-out margins if they are the best so far.
        """
        held = np.concatenate([grower.held for grower in growers])
        while not self.grown:
            margins = np.concatenate(list(each(Grower.grow, growers)))
            own = folds.losses(held, folds.target.from_boosters(margins[:, None])).sum()
            loss, self.rounds = _over_workers(own, xgb.collective.Op.SUM), self.rounds + STRIDE
            if better := loss < self.best * (1 - 1e-4):
                self.best, self.best_rounds = loss, self.rounds
            yield margins if better else None


def on_workers(
    cluster: Cluster,
    matrix: Array,
    folds: Folds,
    seedlings: list[list[Seedling]],
    reports: list[Callable[[float], None]],
) -> list[list[xgb.Booster]]:
    """Each output's boosters, by distributed XGBoost. A worker's death costs at most one stride."""
    from ray.train.xgboost import XGBoostConfig

    from ledgerformer.cluster.groups import together

    used = sorted({column for own in seedlings for seedling in own for column in seedling.columns})
    # Dealt out by fold and by which outputs they have, so that every worker has some of each.
    rows = folds.rows[np.lexsort((*np.isnan(folds.label[folds.rows]).T, folds.fold[folds.rows]))]

    def shard(rank: int) -> tuple[Array, Folds]:
        own = rows[rank :: cluster.workers]
        return taken(matrix, own, used), folds.among(own)

    def hear(name: str, grove: Grove) -> None:
        reports[int(name)](grove.done)

    narrowed = [
        [replace(s, columns=np.searchsorted(used, s.columns).tolist()) for s in own] for own in seedlings
    ]
    job = partial(_work, narrowed, cluster.cores)
    groves = together(replace(cluster, gpus=False), XGBoostConfig(), job, shard, {}, hear)
    return [
        [xgb.Booster(model_file=bytearray(raw))[: own.best_rounds] for raw in own.saved.values()]
        for own in groves
    ]


def _work(
    seedlings: list[list[Seedling]], cores: int, shard: tuple[Array, Folds], member: "Member"
) -> list[Grove]:
    groves = [member.read(str(output)) or Grove() for output in range(len(seedlings))]
    for output, grove in enumerate(groves):
        folds, waiting = shard[1].only(output), [] if grove.grown else seedlings[output]
        growers = [Grower(shard[0], folds, own, cores, grove.saved.get(own.fold)) for own in waiting]
        for _ in grove.grow(growers, folds, map) if growers else ():
            grove.saved = {fold: bytes(own.booster.save_raw()) for fold, own in enumerate(growers)}
            member.write(str(output), grove)
    return groves
