"""Reasons for many examples, and the events of one."""

from typing import Any

import numpy as np
import polars as pl

from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import NULL
from ledgerformer.data.times import wall_clock
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.errors import InputError
from ledgerformer.explain.catalogue import Catalogue
from ledgerformer.explain.evidence import value_of
from ledgerformer.explain.reasons import CONTRIBUTIONS, MOST, REASONS, contributions_of, reasons_of
from ledgerformer.explain.reference import Reference
from ledgerformer.explain.shares import shares_of
from ledgerformer.model.predictor import Predictor
from ledgerformer.progress import Progress
from ledgerformer.remote import Location

_EVENTS: Any = {"stream": pl.String, "time": pl.Datetime("us"), "event": pl.String, "attribution": pl.Float64}


def explained(
    predictor: Predictor,
    reference: Reference,
    data: Dataset,
    catalogue: Catalogue,
    device: str,
    progress: Progress,
) -> pl.DataFrame:
    target, parts = predictor.target, []
    several = target.task in ("multiclass", "multilabel")
    types: Any = {
        "score": pl.Float64,
        "reasons": REASONS,
        "reference": pl.Float64,
        "contributions": CONTRIBUTIONS,
    }
    empty = pl.DataFrame(schema=types | ({"explains": pl.String} if several else {}))
    for shares in shares_of(predictor, reference, data, device):
        columns = [shares.score, reasons_of(shares, catalogue), shares.reference, contributions_of(shares)]
        columns += [np.array(target.names)[shares.output]] * several
        parts.append(pl.DataFrame(dict(zip(empty.columns, columns, strict=True))))
        progress("Explaining", sum(map(len, parts)) / len(data))
    return pl.concat([empty, *parts])


def flattened(frame: pl.DataFrame, path: Location) -> pl.DataFrame:
    """For a CSV, which holds no lists: each reason's code, text and contribution."""
    if path.suffix.lower() != ".csv":
        return frame
    return frame.with_columns(
        pl.col("reasons").list.get(at, null_on_oob=True).struct[part].alias(f"reason_{at + 1}_{part}")
        for at in range(MOST)
        for part in ("code", "text", "contribution")
    ).drop("reasons", "contributions")


def one_of(data: Dataset, row: int) -> Dataset:
    if not 0 <= row < len(data):
        raise InputError(f"There is no example {row}: they are counted from 0, and there are {len(data):,}.")
    return data.only(np.array([row]))


def events_of(predictor: Predictor, data: Dataset, catalogue: Catalogue) -> pl.DataFrame:
    """The one example's events as the model read them, at their local times."""
    from ledgerformer.explain.events import attribution

    found, parts = (
        attribution(predictor, data, int(predictor.values(data, predictor.shipped, "cpu").argmax())),
        [],
    )
    for name, rows in found.rows.items():
        store, stream = data.plans[name].store, data.schema.streams[name]
        tokeniser, block = stream.layout.tokeniser, store.block.take(rows)
        described = [_described(catalogue, name, tokeniser, block, row) for row in range(len(rows))]
        columns = [
            [catalogue.stream(name)] * len(rows),
            wall_clock(store.time[rows], stream.zone),
            described,
        ]
        parts.append(
            pl.DataFrame([*columns, found.shares[name]], orient="col", schema=list(_EVENTS)).cast(_EVENTS)
        )
    return pl.concat([pl.DataFrame(schema=_EVENTS), *parts]).sort("time", maintain_order=True)


def _described(catalogue: Catalogue, stream: str, tokeniser: Tokeniser, block: Block, row: int) -> str:
    return ", ".join(
        catalogue.spelt_field(stream, field.name, value_of(tokeniser, block, row, at))
        for at, field in enumerate(tokeniser.fields)
        if block.codes[row, tokeniser.slots[at].start] != NULL
    )
