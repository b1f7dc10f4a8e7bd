"""Inputs that predict the label too well to have been known at the cut-off."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Ranking
from ledgerformer.features.aggregates import Feature

SUSPICIOUS_AUC = 0.95
SURE_RATE, SURE_RECALL = 0.99, 0.3  # values that all but guarantee the rarer class, and cover this much of it
SAMPLE_PER_CLASS = 4_000
BINS = 24


def suspects(features: list[Feature], matrix: Array, rows: Array, label: Array) -> list[str]:
    """A sentence for each raw input that separates the classes of these rows alone, worst first."""
    rare = float(label[rows].mean() <= 0.5)
    classes = [rows[label[rows] == value] for value in (1 - rare, rare)]
    taken = [members[:: -(-len(members) // SAMPLE_PER_CLASS)] for members in classes]
    sample, sizes = np.concatenate(taken), [len(members) for members in taken]
    target = np.repeat([0.0, 1.0], sizes)
    weight = np.repeat([len(members) / size for members, size in zip(classes, sizes, strict=True)], sizes)
    # Rates by bin come from one half and are judged on the other, so that noise cannot look like a leak.
    fit, judge = slice(0, None, 2), slice(1, None, 2)
    found: dict[str, tuple[float, str]] = {}
    for at, feature in enumerate(features):
        bins = _bins(matrix[sample, at])
        hits, totals = (np.bincount(bins[fit], w[fit], 2 * BINS + 2) for w in (weight * target, weight))
        rate = ((hits + 1e-3 * np.average(target, weights=weight)) / (totals + 1e-3))[bins[judge]]
        auc = Ranking(target[judge], rate).metrics(weight[judge])[0]
        sure = rate >= SURE_RATE
        covered = target[judge][sure].sum()
        decisive = covered >= max(20, SURE_RECALL * target[judge].sum()) and (
            np.average(target[judge][sure], weights=weight[judge][sure]) >= SURE_RATE
        )
        # A ratio of a leaking column leaks too; naming the column is enough.
        source = " and ".join(feature.fields) or feature.name.partition(".")[0]
        if (decisive or (auc >= SUSPICIOUS_AUC and sizes[1] >= 10)) and auc > found.get(source, (0.0, ""))[0]:
            found[source] = auc, feature.name
    return [
        f"{source} predicts the label suspiciously well ({name} alone has ROC-AUC {auc:.3f}). "
        "Check that it was known before the cut-off; if not, leave it out or set known_at."
        for source, (auc, name) in sorted(found.items(), key=lambda item: -item[1][0])
        if " and " not in source or not any(part in found for part in source.split(" and "))
    ]


def _bins(values: Array) -> Array:
    """Quantile bins, in which a frequent value and NaN each stand alone."""
    known = np.sort(values[values == values])
    edges = np.unique(known[np.linspace(0, len(known) - 1, BINS).astype(int)]) if len(known) else known
    bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right")
    return np.where(values == values, bins, 2 * BINS + 1)
