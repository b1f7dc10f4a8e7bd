"""Enough of each class or arm to learn from, and of both sides to be judged by."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import PARTS, TEST, TRAIN, VALID, Outcomes
from ledgerformer.data.labels import listed
from ledgerformer.data.source import Source, fold
from ledgerformer.spec import Examples

MIN_PER_CLASS = 5  # training customers


def require_sides(outcomes: Outcomes, source: Source, examples: Examples, customers: Array) -> None:
    for part, least in ((TRAIN, MIN_PER_CLASS), (VALID, 1), (TEST, 1)):
        rows = outcomes.rows(part)
        for column, sides in (
            _sides(outcomes, examples, rows, part).items() if part == TRAIN or len(rows) else ()
        ):
            counts = {name: len(np.unique(customers[rows[own[rows]]])) for name, own in sides.items()}
            scarce = min(counts, key=counts.__getitem__)
            if counts[scarce] >= least:
                continue
            shown, where = counts if len(counts) == 2 else [scarce], np.flatnonzero(sides[scarce])
            raise source.problem(
                fold(column),
                f"the {PARTS[part]} rows ({outcomes.split}) have "
                f"{'one class only: ' * (counts[scarce] == 0 < len(rows) and len(counts) == 2)}"
                f"{' and '.join(f'{counts[name]} customers with {name}' for name in shown)}, "
                f"and need {least} of each. "
                f"The table has {scarce} in {listed(where) if len(where) else 'no row'}. "
                "Add labelled rows, or change examples.split or examples.horizon.",
            )


def _sides(outcomes: Outcomes, examples: Examples, rows: Array, part: int) -> dict[str, dict[str, Array]]:
    """By column: a mask over all examples for each side that these rows must have."""
    label, column = outcomes.label, examples.labels[0]
    if outcomes.task == "multiclass":
        classes = {f"class '{name}'": own == 1 for name, own in zip(outcomes.names, label.T, strict=True)}
        common = label[:, label[rows].sum(0).argmax()]  # judged rows need only two classes
        return {column: classes if part == TRAIN else {"one class": common == 1, "another": common == 0}}
    if outcomes.task in ("regression", "uplift"):
        value = np.fmax.reduce(label, 1)
        levels, counts = np.unique(value[rows], return_counts=True)
        others = (value == value) & ~np.isin(value, levels[np.argsort(counts)[-1:]])
        arms = {f"treatment {at}": ~np.isnan(own) for at, own in enumerate(label.T)}
        values = {column: {"a value": value == value, "another value than the commonest": others}}
        return {examples.treatment: arms} | values if examples.treatment else values
    names = ("no event", "an event by the horizon") if outcomes.task == "survival" else ("label 0", "label 1")
    wanted = list(range(len(examples.labels)))
    if part != TRAIN:  # of several labels, one with both sides is enough to judge by
        wanted = [max(wanted, key=lambda at: min((label[rows, at] == side).sum() for side in (0, 1)))]
    return {
        examples.labels[at]: {name: label[:, at] == side for side, name in enumerate(names)} for at in wanted
    }
