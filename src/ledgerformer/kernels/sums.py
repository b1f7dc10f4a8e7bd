"""The sums on either side of the layers: tokens into instants, and states into the read-out."""

from typing import Any

import numpy as np

from ledgerformer.compiled import compiled, inner
from ledgerformer.kernels.lanes import LANES, filled, gated, larger, load, spread, store

Array = Any


@inner
def _bag(table: Array, tokens: Array, weights: Array, start: int, end: int, j: int) -> Any:
    left = right = filled(0.0)
    for at in range(start, end):
        token = tokens[np.uint64(at)]  # which spares the test for a negative index
        weight = spread(weights, 0, at)
        left, right = left + load(table, token, j) * weight, right + load(table, token, j + LANES) * weight
    return left, right


@compiled
def pool(table: Array, bags: Any, places: Array, scales: Array, rectify: bool, out: Array) -> None:
    """Add each bag's vector to its place in `out`, times that place's scale. A negative place is none.

    The bags' weights, and the scales, are one row.
    """
    tokens, weights, offsets = bags
    for bag in range(len(places)):
        at = places[bag]
        for j in range(0, table.shape[1] if at >= 0 else 0, 2 * LANES):
            left, right = _bag(table, tokens, weights, offsets[bag], offsets[bag + 1], j)
            if rectify:
                left, right = larger(left, 0.0), larger(right, 0.0)
            store(out, at, j, load(out, at, j) + left * spread(scales, 0, at))
            store(out, at, j + LANES, load(out, at, j + LANES) + right * spread(scales, 0, at))


@compiled
def pool_back(
    table: Array, bags: Any, places: Array, scales: Array, rectify: bool, gradient: Array, out: Array
) -> None:
    tokens, weights, offsets = bags
    for bag in range(len(places)):
        for j in range(0, table.shape[1], 2 * LANES):
            scale = spread(scales, 0, places[bag])
            left, right = (
                load(gradient, places[bag], j) * scale,
                load(gradient, places[bag], j + LANES) * scale,
            )
            if rectify:
                gates = _bag(table, tokens, weights, offsets[bag], offsets[bag + 1], j)
                left, right = gated(gates[0], left), gated(gates[1], right)
            for at in range(offsets[bag], offsets[bag + 1]):
                token, weight = tokens[np.uint64(at)], spread(weights, 0, at)
                store(out, token, j, load(out, token, j) + left * weight)
                store(out, token, j + LANES, load(out, token, j + LANES) + right * weight)


@compiled
def fade(states: Array, fades: Array, reader: Array, carries: Array, sums: Array, counts: Array) -> None:
    """`sums` [examples, scales x width] and `counts` [examples, scales]: what each example is the first to
    see, by its `fades`, and what the one before it has, by its `carries`. Both start as zeros.
    """
    width, end = states.shape[1], 0
    for example in range(len(sums)):
        start, before = end, max(example - 1, 0)
        while end < len(reader) and reader[end] == example:
            end += 1
        for scale in range(fades.shape[1]):
            count = counts[before, scale] * carries[example, scale]
            for at in range(start, end):
                count += fades[at, scale]
            counts[example, scale] = count
            for j in range(0, width, LANES):
                own = load(sums, before, scale * width + j) * spread(carries, example, scale)
                for at in range(start, end):
                    own += load(states, at, j) * spread(fades, at, scale)
                store(sums, example, scale * width + j, own)


@compiled
def fade_back(gradient: Array, fades: Array, reader: Array, carries: Array, out: Array) -> None:
    """It overwrites `gradient`."""
    width = out.shape[1]
    for example in range(len(gradient) - 1, 0, -1):
        for j in range(0, gradient.shape[1], LANES):
            carried = load(gradient, example, j) * spread(carries, example, j // width)
            store(gradient, example - 1, j, load(gradient, example - 1, j) + carried)
    for at in range(len(reader)):
        for j in range(0, width, LANES):
            own = filled(0.0)
            for scale in range(fades.shape[1]):
                own += load(gradient, reader[at], scale * width + j) * spread(fades, at, scale)
            store(out, at, j, own)
