"""Training a forecaster: fit up to the backtest, learn from it, and fit again up to the cut-off."""

from dataclasses import replace
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.fields import Category, Number
from ledgerformer.forecast.attributes import Attributes
from ledgerformer.forecast.backtest import Backtest, origins_of
from ledgerformer.forecast.book import Book
from ledgerformer.forecast.calibration import Calibration
from ledgerformer.forecast.ensemble import Ensemble, Member, member_of, memory_of
from ledgerformer.forecast.figures import figures_of
from ledgerformer.forecast.inputs import Inputs
from ledgerformer.forecast.lessons import Lessons
from ledgerformer.forecast.networks import Fusion, Network
from ledgerformer.forecast.plan import DORMANT
from ledgerformer.forecast.trees import Trees
from ledgerformer.forecast.windows import Panel
from ledgerformer.model.inference import torch_threads
from ledgerformer.progress import Progress, shared

CANDIDATES = ["smoothing", "tft", "patch", "trees", "naive"]  # the first serves if there is no backtest
MOST_VALUES = 3_000_000  # sellers by periods to learn from
SNAPSHOTS = 8  # of a dated profile, beside those at the backtest's origins


def fitted(book: Book, progress: Progress) -> tuple[Ensemble, dict[str, Any]]:
    """The forecaster, and the figures of its report."""
    spec, plan, options = book.spec, book.plan, book.task.train
    names: list[str] = CANDIDATES if spec.model == "auto" else [spec.model]
    order = np.random.default_rng(options.seed).permutation(len(book))
    sellers = np.sort(order[: MOST_VALUES // book.width])
    panel = book.panel(sellers)
    lengths = (panel.sales == panel.sales).sum(1)
    # One early seller must not set the calendar of a young book.
    span = int(np.quantile(lengths, 0.9, method="higher"))
    origins = origins_of(plan, book.origin, span, len(sellers))
    attributes = Attributes.learn(book, sellers) if {"tft", "trees"} & set(names) else None
    if attributes:
        panel = _with_attributes(panel, book, sellers, attributes, origins)
    fields = attributes.fields if attributes else []
    inputs = Inputs(
        plan,
        yearly=span >= 1.4 * plan.grain.year,
        known=spec.known.columns if spec.known else [],
        numbers=[field.name for field in fields if isinstance(field, Number)],
        categories={field.name: field.size for field in fields if isinstance(field, Category)},
    )
    members = {name: member_of(name, inputs, options, spec.pretrained) for name in [*names, "naive"]}
    known: dict[int, Panel] = {}

    def then(origin: int) -> Panel:
        if origin not in known and book.is_revised:
            known[origin] = replace(
                book.panel(sellers, origin), static=panel.static, snapshots=panel.snapshots
            )
        return known.get(origin) or panel.before(origin)

    weights, calibration, record = {names[0]: 1.0}, Calibration.none(plan.steps), None
    if len(origins):
        _fit(members, then(int(origins[0])), progress, "Backtest")
        with torch_threads(1):
            backtest = Backtest.run(members, panel, then, origins, memory_of(plan, names))
        if len(backtest.sellers):
            weights, calibration = backtest.learn(names, np.ones(len(backtest.sellers), bool))
            record = figures_of(backtest, names, spec.loan)
    members = {name: members[name] for name in weights}
    _fit(members, panel, progress, "Training")
    pretrained = spec.pretrained if spec.model == "chronos" else None
    if not {"tft", "trees"} & set(weights):
        attributes, inputs = None, replace(inputs, known=[], numbers=[], categories={})
    return Ensemble(inputs, attributes, members, weights, calibration, pretrained, book.origin), {
        "model": spec.model,
        "trained_at": plan.date(book.origin),
        "trained_on": len(sellers),
        "weights": weights,
        "backtest": record,
        "importances": _importances(members.get("tft"), panel),
    }


def _fit(members: dict[str, Member], panel: Panel, progress: Progress, stage: str) -> None:
    if trained := [own for own in members.values() if isinstance(own, Network | Trees)]:
        lessons, reports = Lessons(panel), shared(progress, stage, len(trained))
        with torch_threads(len(trained)) as each:
            each(lambda at: trained[at].fit(lessons, reports[at]), range(len(trained)))


def _with_attributes(
    panel: Panel, book: Book, sellers: Array, attributes: Attributes, origins: Array
) -> Panel:
    """A window sees a dated profile as it was at some time before its own origin."""
    if not (book.task.profile and book.task.profile.time):
        return panel.having(attributes.read(book, sellers, [book.cut_off]))
    snapshots = np.union1d(np.linspace(panel.start, panel.origin, SNAPSHOTS).astype(np.int64), origins)
    static = attributes.read(book, sellers, [book.moment(period) for period in snapshots.tolist()])
    return replace(panel, static=static, snapshots=snapshots)


def _importances(member: Member | None, panel: Panel) -> dict[str, dict[str, float]] | None:
    sellers = np.arange(0, len(panel.sales), len(panel.sales) // 1_000 + 1)
    windows = panel.windows(sellers, np.full(len(sellers), panel.origin))
    awake = np.flatnonzero(windows.routes != DORMANT)
    if not (isinstance(member, Fusion) and member.fits and len(awake)):
        return None
    return member.importances(windows.take(awake))
