"""Inputs that predict the label too well to have been known at the cut-off."""

from collections.abc import Iterable

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Ranking
from ledgerformer.features.aggregates import Feature

SUSPICIOUS_AUC = 0.95
SURE_RATE, SURE_RECALL = 0.99, 0.3  # values that all but guarantee the rarer class, and cover this much of it
SAMPLE_PER_CLASS = 4_000
BINS = 24


def suspects(features: list[Feature], matrix: Array, rows: Array, contrasts: dict[str, Array]) -> list[str]:
    """A sentence for each raw input that alone answers one of these questions about `rows`, worst first."""
    found, most = [], max(SAMPLE_PER_CLASS // len(contrasts), 400)
    for what, label in contrasts.items():
        if not ((label == 0).any() and (label == 1).any()):
            continue
        # With many labels, a small sample picks the columns that a full one then judges.
        hits = _hits(range(len(features)), matrix, rows, label, most)
        hits = _hits(hits, matrix, rows, label, SAMPLE_PER_CLASS) if most < SAMPLE_PER_CLASS else hits
        best: dict[str, tuple[float, str]] = {}
        for at in sorted(hits, key=hits.__getitem__, reverse=True):
            source = " and ".join(features[at].fields) or features[at].name.partition(".")[0]
            best.setdefault(source, (hits[at], features[at].name))
        # A ratio of a leaking column leaks too; naming the column is enough.
        found += [
            f"{source} predicts {what} suspiciously well ({name} alone has ROC-AUC {auc:.3f}). "
            "Check that it was known before the cut-off; if not, leave it out or set known_at."
            for source, (auc, name) in best.items()
            if " and " not in source or not any(part in best for part in source.split(" and "))
        ]
    return found


def _hits(columns: Iterable[int], matrix: Array, rows: Array, label: Array, most: int) -> dict[int, float]:
    """The ROC-AUC of each of these columns that is suspicious."""
    rare = float(np.nanmean(label) <= 0.5)
    classes = [rows[label == value] for value in (1 - rare, rare)]
    taken = [members[:: -(-len(members) // most)] for members in classes]
    sample, sizes = np.concatenate(taken), [len(members) for members in taken]
    target = np.repeat([0.0, 1.0], sizes)
    weight = np.repeat([len(members) / size for members, size in zip(classes, sizes, strict=True)], sizes)
    # Rates by bin come from one half and are judged on the other, so that noise cannot look like a leak.
    fit, judge = slice(0, None, 2), slice(1, None, 2)
    found = {}
    for at in columns:
        bins = _bins(matrix[sample, at])
        hits, totals = (np.bincount(bins[fit], w[fit], 2 * BINS + 2) for w in (weight * target, weight))
        rate = ((hits + 1e-3 * np.average(target, weights=weight)) / (totals + 1e-3))[bins[judge]]
        auc = Ranking(target[judge], rate).metrics(weight[judge])[0]
        sure = rate >= SURE_RATE
        covered = target[judge][sure].sum()
        decisive = covered >= max(20, SURE_RECALL * target[judge].sum()) and (
            np.average(target[judge][sure], weights=weight[judge][sure]) >= SURE_RATE
        )
        if decisive or (auc >= SUSPICIOUS_AUC and sizes[1] >= 10):
            found[at] = float(auc)
    return found


def _bins(values: Array) -> Array:
    """Quantile bins, in which a frequent value and NaN each stand alone."""
    known = np.sort(values[values == values])
    edges = np.unique(known[np.linspace(0, len(known) - 1, BINS).astype(int)]) if len(known) else known
    bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right")
    return np.where(values == values, bins, 2 * BINS + 1)
