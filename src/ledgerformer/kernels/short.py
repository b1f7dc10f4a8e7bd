"""Attention within short sequences, such as an event's tokens, where batched products are slow."""

from typing import Any

import numpy as np

from ledgerformer.compiled import compiled, inner
from ledgerformer.kernels.lanes import LANES, exp, filled, larger, load, most, spread, store, total
from ledgerformer.nn.blocks import BARRED, HEAD_SIZE

Array = Any
LONGEST = 2 * LANES
SCALE = HEAD_SIZE**-0.5


@inner
def _products(a: Array, row: int, b: Array, first: int, count: int, head: int, out: Array) -> Any:
    """Of one row of `a` with some of `b`, as two vectors that end in zeros. `out` is their scratch."""
    for at in range(count):
        own = filled(0.0)
        for j in range(head, head + HEAD_SIZE, LANES):
            own += load(a, row, j) * load(b, first + at, j)
        store(out, 0, at, total(own))  # the next one overwrites all lanes but the first
    store(out, 0, count, filled(0.0))
    store(out, 0, count + LANES, filled(0.0))
    return load(out, 0, 0), load(out, 0, LANES)


@inner
def _mix(
    weights: Array, which: int, b: Array, first: int, count: int, head: int, out: Array, row: int
) -> None:
    for j in range(head, head + HEAD_SIZE, 2 * LANES):
        left = right = filled(0.0)
        for at in range(count):
            weight = spread(weights, which, at)
            left, right = (
                left + load(b, first + at, j) * weight,
                right + load(b, first + at, j + LANES) * weight,
            )
        store(out, row, j, left)
        store(out, row, j + LANES, right)


@compiled
def forward(q: Array, k: Array, v: Array, present: Array, out: Array, shares: Array) -> None:
    """`present` is [sequences, length]. `shares` [queries x heads, LONGEST] is for the way back."""
    (sequences, length), heads = present.shape, q.shape[1] // HEAD_SIZE
    asked, scratch = len(q) // sequences, np.zeros((1, 2 * LONGEST), np.float32)
    barred = np.full((1, LONGEST), BARRED, np.float32)
    for sequence in range(sequences):
        first = sequence * length
        for at in range(length):
            barred[0, at] = 0 if present[sequence, at] else BARRED
        for row in range(sequence * asked, (sequence + 1) * asked):
            for head in range(heads):
                left, right = _products(q, row, k, first, length, head * HEAD_SIZE, scratch)
                left, right = left * SCALE + load(barred, 0, 0), right * SCALE + load(barred, 0, LANES)
                top, own = most(larger(left, right)), row * heads + head
                left, right = exp(left - top), exp(right - top)
                share = filled(1.0) / total(left + right)
                store(shares, own, 0, left * share)
                store(shares, own, LANES, right * share)
                _mix(shares, own, v, first, length, head * HEAD_SIZE, out, row)


@compiled
def backward(q: Array, k: Array, v: Array, shares: Array, gradient: Array, length: int, found: Any) -> None:
    """`found` gets the gradients of `q`, `k` and `v`, and starts as zeros."""
    (of_q, of_k, of_v), heads = found, q.shape[1] // HEAD_SIZE
    asked, scratch = len(q) // (len(k) // length), np.zeros((1, 2 * LONGEST), np.float32)
    for row in range(len(q)):
        first = row // asked * length
        for head in range(heads):
            own, start = row * heads + head, head * HEAD_SIZE
            left, right = _products(gradient, row, v, first, length, start, scratch)
            one, other = load(shares, own, 0), load(shares, own, LANES)
            mean = total(left * one + right * other)
            store(scratch, 0, 0, (left - mean) * one * SCALE)
            store(scratch, 0, LANES, (right - mean) * other * SCALE)
            _mix(scratch, 0 * row, k, first, length, start, of_q, row)
            for at in range(length):
                score, share, key = spread(scratch, 0, at), spread(shares, own, at), first + at
                for j in range(start, start + HEAD_SIZE, LANES):
                    store(of_k, key, j, load(of_k, key, j) + load(q, row, j) * score)
                    store(of_v, key, j, load(of_v, key, j) + load(gradient, row, j) * share)
