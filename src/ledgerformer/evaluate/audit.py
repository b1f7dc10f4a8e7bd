"""What was read and inferred, and what looks wrong."""

from typing import Any

import numpy as np
import polars as pl

from ledgerformer.data.decisions import PARTS, TEST, TRAIN, UNUSED, VALID, Outcomes
from ledgerformer.data.events import Layout
from ledgerformer.data.fields import Number
from ledgerformer.data.source import Source, fold
from ledgerformer.data.store import JUST_AFTER
from ledgerformer.data.tables import Tables
from ledgerformer.data.times import DAY, day_of
from ledgerformer.data.views import Plan
from ledgerformer.evaluate.book import Book
from ledgerformer.evaluate.leaks import suspects
from ledgerformer.evaluate.overlap import randomness
from ledgerformer.model.inputs import Inputs
from ledgerformer.spec.task import INCOMING

FEW_MATCHES = 0.03
SAMPLE_ROWS = 200_000


def audit(tables: Tables, inputs: Inputs, book: Book) -> dict[str, Any]:
    """Counts and column names only: nothing here identifies a customer."""
    data, outcomes, schema = inputs.data, tables.outcomes, inputs.data.schema
    described = {"examples": _table(tables, tables.source, len(data), schema.request)}
    notes = []
    if tables.profile and schema.profile:
        described["profile"] = _table(tables, tables.profile.source, tables.profile.rows, schema.profile)
    for name, stream in schema.declared.items():
        reader, seen = tables.streams[name], data.plans[name].count
        seen = seen + data.plans[name + INCOMING].count if name in schema.graphs else seen
        described[name] = _table(tables, reader.source, reader.rows, stream.layout) | {
            "examples_with_events": float((seen > 0).mean()),
            "joined_by": tables.source.names[reader.keys.column],
            "median_events": float(np.median(seen)),
            "windows_in_hours": inputs.aggregates.windows[name],
        }
        if not reader.rows:
            notes.append(f"{name} has no rows with a key.")
        elif stream.layout.matched < FEW_MATCHES:
            notes.append(
                f"{name} has rows for {stream.layout.matched:.1%} of the training keys. "
                f"Check that its key belongs with the examples' '{described[name]['joined_by']}'."
            )
        elif _just_after(data.plans[name]) > 0.5 and reader.attached is None:
            notes.append(
                f"Most rows of {name} became known at a cut-off or within {JUST_AFTER} days after it, "
                "so that example does not see them. "
                f"If they were fetched for the decision, set streams.{name}.attached."
            )
        elif not seen.any():
            notes.append(f"No example sees an event of {name}: none is dated before its cut-off.")
    learnt = outcomes.auxiliary[np.isin(outcomes.part, (TRAIN, UNUSED))]
    for name, own in zip(tables.task.decisions.auxiliary, learnt.T, strict=True):
        if np.isnan(own).all():
            notes.append(
                f"The head for {name} learns nothing: none of its labels matures before the test period."
            )
    contrasts = outcomes.contrasts(inputs.rows)
    leaks = suspects(inputs.aggregates.features, inputs.matrix, inputs.rows, contrasts)
    treatment = randomness(inputs, outcomes.label) if outcomes.task == "uplift" else None
    if treatment and not treatment["looks_random"]:
        notes.append(
            "The treatment does not look random: the inputs tell who got it "
            f"(ROC-AUC {treatment['roc_auc']['value']:.3f}). "
            "The uplift may then show who was chosen, and not what the treatment did."
        )
    zone = tables.clock.zone
    return {
        "warnings": [*leaks, *notes, *book.warnings, *_split_notes(tables, outcomes)],
        "task": outcomes.task,
        "treatment": treatment,
        "split": outcomes.split,
        "parts": {
            PARTS[part]: {
                "rows": len(rows),
                "customers": len(np.unique(data.customers[rows])),
                "base_rate": outcomes.mean(rows),
                "from": day_of(data.as_of[rows].min(), zone),
                "to": day_of(data.as_of[rows].max(), zone),
            }
            for part in range(len(PARTS))
            if len(rows := outcomes.rows(part))
        },
        "unlabelled_rows": int((~outcomes.labelled).sum()),
        "tables": described,
        "aggregates": len(inputs.aggregates.features),
    }


def _just_after(plan: Plan) -> float:
    """The share of rows that just miss a cut-off of their key, less the share that just make one.

    Events that are examples themselves come one to a cut-off, at that very instant, and do not count.
    """
    store, step = plan.store, -(-len(plan.store.known) // SAMPLE_ROWS) or 1
    at = np.arange(0, len(store.known), step)
    rows = pl.DataFrame(
        {"key": np.searchsorted(store.offsets, at, side="right") - 1, "time": store.known[at]}
    )
    cuts = pl.DataFrame({"key": plan.keys.astype(np.int64), "time": plan.as_of, "cut": plan.as_of}).sort(
        "time"
    )
    rows = rows.join(cuts, on="key", how="semi").sort("time")
    near = {"on": "time", "by": "key", "tolerance": JUST_AFTER * DAY, "check_sortedness": False}
    missed = rows.join_asof(cuts, **near).drop_nulls()  # type: ignore[arg-type]
    own = missed.filter(pl.col("time") == pl.col("cut"))
    alone = len(own) if len(own) and len(own) < 1.2 * own.n_unique() else 0
    made = rows.join_asof(cuts, strategy="forward", allow_exact_matches=False, **near).drop_nulls()  # type: ignore[arg-type]
    return (len(missed) - alone - len(made)) / max(len(rows), 1)


def _table(tables: Tables, source: Source, rows: int, layout: Layout) -> dict[str, Any]:
    fields = layout.tokeniser.fields
    kinds: dict[str, str] = {f.name: "date" if isinstance(f, Number) and f.clock else f.kind for f in fields}
    clock = layout.clocks.get("time")
    return {
        "rows": rows,
        "keys_matched": layout.matched,
        "times": clock and f"{'dates' if clock.date_only else 'timestamps'} in {clock.zone}",
        "inputs": kinds,
        "ids": layout.tokeniser.ids,
        "protected": [name for name in tables.task.protected if fold(name) in source.names],
    }


def _split_notes(tables: Tables, outcomes: Outcomes) -> list[str]:
    as_of, customers, notes = tables.as_of, tables.customers.codes, []
    if not tables.task.decisions.horizon:
        notes.append(
            "No examples.horizon is given, so labels count as mature at once, and the split has no gap."
        )
    for early, late in ((TRAIN, VALID), (TRAIN, TEST), (VALID, TEST)):
        fitted, judged = outcomes.rows(early), outcomes.rows(late)
        if not (len(fitted) and len(judged)):
            continue
        open_then = outcomes.matures[fitted] > as_of[judged].min()
        own = int(outcomes.reach_into(fitted, judged, as_of, customers).sum())
        if own or (open_then.any() and as_of[judged].max() > as_of[fitted].min()):
            notes.append(
                f"Label windows overlap: {max(int(open_then.sum()), own):,} {PARTS[early]} labels "
                f"had not matured by the first {PARTS[late]} cut-off, "
                f"and {own:,} reach a {PARTS[late]} row of the same customer. "
                f"The {PARTS[late]} figures may be optimistic."
            )
    if not len(outcomes.rows(TEST)):
        notes.append(
            "There are no labelled test rows, so the figures are from validation, and may be optimistic."
        )
    return notes
