"""Each input's share of a score, by running the whole model on variants of the example.

A Shapley value averages what an input adds over all sets of the others. This takes the mean of the two ends:
what it adds to the typical applicant, and what the example loses without it. That is exact while no three
inputs act together. What is left over goes to the inputs whose two ends differ, so the shares add up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array, pack
from ledgerformer.data.dataset import Dataset
from ledgerformer.explain.reference import Reference
from ledgerformer.explain.variants import TIMING, Variants
from ledgerformer.model.predictor import Predictor

CHUNK_EVENTS, ROW_EVENTS = 1_500_000, 40  # of variants at once; a row costs as much as so many events
NOISE = 1e-5  # a change of margin that float rounding could make


class Shares(NamedTuple):
    variants: Variants  # of these examples
    margins: Array  # [examples, outputs]
    output: Array  # [examples] the one that is explained
    score: Array  # [examples], like `reference`
    reference: Array
    contributions: Array  # [examples, players] in the score's unit


def margins_of(predictor: Predictor, variants: Variants, kept: Array, device: str) -> Array:
    """[examples, sets, outputs], for each of the sets of players in `kept`."""
    count, arm = len(variants.data), predictor.shipped
    example, sets = np.divmod(np.arange(count * len(kept)), len(kept))
    found = np.empty((len(example), predictor.target.outputs))
    for part in pack(_costs(variants, kept).ravel(), CHUNK_EVENTS):
        data = variants.of(example[part], kept[sets[part]])
        found[part] = predictor.blended(data, arm, device)
    return found.reshape(count, len(kept), -1)


def _costs(variants: Variants, kept: Array) -> Array:
    """[examples, sets]. Sets that differ in no stream share their events."""
    data, reference = variants.data, variants.reference
    sizes = sum(
        np.maximum(plan.count, len(reference.rhythms[name].ages)) for name, plan in data.plans.items()
    )
    of_streams = kept[:, [player.table in data.plans for player in variants.players]]
    is_new = np.isin(np.arange(len(kept)), np.unique(of_streams, axis=0, return_index=True)[1])
    return np.asarray(np.outer(sizes + np.zeros(len(data), np.int64), is_new) + ROW_EVENTS)


def shares_of(predictor: Predictor, reference: Reference, data: Dataset, device: str) -> Iterator[Shares]:
    """For a chunk of the examples at a time, in their order."""
    target = predictor.target
    sizes = sum(plan.count for plan in data.plans.values()) + np.full(len(data), 4 * ROW_EVENTS)
    for part in pack(sizes, CHUNK_EVENTS // 4):
        rows = np.arange(len(data))[part]
        variants = Variants(data.only(rows), reference)
        read = np.flatnonzero(_read(predictor, variants))
        alone = np.eye(len(variants.players), dtype=bool)[read]
        everything = np.ones((1, len(variants.players)), bool)
        margins = margins_of(predictor, variants, np.vstack([everything, ~everything, ~alone, alone]), device)
        values = target.values(margins.reshape(-1, target.outputs)).reshape(margins.shape)
        output = values[:, 0].argmax(1)
        if target.task == "uplift":
            worth = scores = values[..., 1] - values[..., 0]
        else:
            scores, worth = (own[np.arange(len(rows)), :, output] for own in (values, margins))
            worth = np.log(scores.clip(1e-300)) if target.family == "softmax" else worth
        shares = np.zeros((len(rows), len(variants.players)))
        shares[:, read] = _apportion(worth[:, 0], worth[:, 1], *np.hsplit(worth[:, 2:], 2))
        yield Shares(
            variants, margins[:, 0], output, scores[:, 0], scores[:, 1], shares * _slope(worth, scores)
        )


def _read(predictor: Predictor, variants: Variants) -> Array:
    """The players that can move the shipped score."""
    blend, schema = predictor.blends[predictor.shipped], predictor.schema
    fields = {field for feature in predictor.trees.aggregates.features for field in feature.fields}
    anything = bool(blend.network or blend.late or predictor.surprise or schema.graphs)
    return np.array([anything or own.field == TIMING or ".".join(own) in fields for own in variants.players])


def _apportion(full: Array, empty: Array, without: Array, alone: Array) -> Array:
    lost, added = (
        np.where(np.abs(own) > NOISE, own, 0) for own in (full[:, None] - without, alone - empty[:, None])
    )
    shares = (lost + added) / 2
    claims = np.abs(lost - added) + 1e-3 * np.abs(shares)
    claims[claims.sum(1) == 0] = 1
    return np.asarray(
        shares + (full - empty - shares.sum(1))[:, None] * claims / claims.sum(1, keepdims=True)
    )


def _slope(worth: Array, scores: Array) -> Array:
    """Of the score against the margin between the reference and the example or, if they meet, around them."""
    steps, rises = worth[:, :1] - worth[:, 1:], scores[:, :1] - scores[:, 1:]
    first = (np.abs(steps) > 1e-9).argmax(1)[:, None]
    step, rise = (np.take_along_axis(own, first, 1) for own in (steps, rises))
    return np.asarray(rise / np.where(step == 0, 1, step))
