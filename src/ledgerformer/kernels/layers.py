"""Linear layers and norms over the first rows of a tile, with their gradients.

Rows come in fours, and columns in thirty-twos.
"""

from typing import Any

from ledgerformer.compiled import compiled, inner
from ledgerformer.kernels.lanes import LANES, filled, load, root, spread, store, total

Array = Any
EPSILON = 1e-5  # torch's


@inner
def product(a: Array, b: Array, start: Array, out: Array, rows: int, depth: int) -> None:
    """`out = start + a[:rows, :depth] @ b[:depth]`. `start` may be one row, or `out` itself.

    It goes in blocks of 4 by 32. The last ones overlap others, so only whole blocks can add to `out`.
    """
    step = int(len(start) > 1)
    for i in range(0, rows, 4):
        i = min(i, rows - 4)
        for j in range(0, b.shape[1], 2 * LANES):
            j = min(j, b.shape[1] - 2 * LANES)
            at, k = i * step, j + LANES
            a0, a1 = load(start, at, j), load(start, at, k)
            b0, b1 = load(start, at + step, j), load(start, at + step, k)
            c0, c1 = load(start, at + 2 * step, j), load(start, at + 2 * step, k)
            d0, d1 = load(start, at + 3 * step, j), load(start, at + 3 * step, k)
            for n in range(depth):
                left, right = load(b, n, j), load(b, n, k)
                w, x, y, z = spread(a, i, n), spread(a, i + 1, n), spread(a, i + 2, n), spread(a, i + 3, n)
                a0, a1, b0, b1 = a0 + w * left, a1 + w * right, b0 + x * left, b1 + x * right
                c0, c1, d0, d1 = c0 + y * left, c1 + y * right, d0 + z * left, d1 + z * right
            store(out, i, j, a0)
            store(out, i, k, a1)
            store(out, i + 1, j, b0)
            store(out, i + 1, k, b1)
            store(out, i + 2, j, c0)
            store(out, i + 2, k, c1)
            store(out, i + 3, j, d0)
            store(out, i + 3, k, d1)


@compiled
def linear(a: Array, b: Array, bias: Array, out: Array) -> None:
    product(a, b, bias, out, len(a), len(b))


@inner
def linear_back(
    gradient: Array,
    x: Array,
    weight: Array,
    of_weight: Array,
    of_bias: Array,
    zeros: Array,
    out: Array,
    rows: int,
) -> None:
    """Add to the gradients of a layer's weight and bias, and put that of its input `x` in `out`."""
    product(gradient.T, x, of_weight, of_weight, len(weight), rows)
    product(gradient, weight, zeros, out, rows, len(weight))
    for j in range(0, len(weight), LANES):
        sums = load(of_bias, 0, j)
        for i in range(rows):
            sums += load(gradient, i, j)
        store(of_bias, 0, j, sums)


@inner
def add(x: Array, first: int, into: Array, start: int, rows: int) -> None:
    for i in range(rows):
        for j in range(0, x.shape[1], LANES):
            store(into, start + i, j, load(into, start + i, j) + load(x, first + i, j))


@inner
def normalise(x: Array, out: Array, scales: Array, rows: int) -> None:
    share = 1 / x.shape[1]
    for i in range(rows):
        mean = squares = filled(0.0)
        for j in range(0, x.shape[1], LANES):
            mean += load(x, i, j)
        mean = total(mean) * share
        for j in range(0, x.shape[1], LANES):
            squares += (load(x, i, j) - mean) * (load(x, i, j) - mean)
        scale = filled(1.0) / root(total(squares) * share + EPSILON)
        store(scales, i, 0, scale)
        for j in range(0, x.shape[1], LANES):
            store(out, i, j, (load(x, i, j) - mean) * scale)


@inner
def normalise_back(gradient: Array, normed: Array, scales: Array, into: Array, rows: int) -> None:
    share = 1 / normed.shape[1]
    for i in range(rows):
        mean = along = filled(0.0)
        for j in range(0, normed.shape[1], LANES):
            mean, along = mean + load(gradient, i, j), along + load(gradient, i, j) * load(normed, i, j)
        mean, along = total(mean) * share, total(along) * share
        for j in range(0, normed.shape[1], LANES):
            own = load(gradient, i, j) - mean - load(normed, i, j) * along
            store(into, i, j, load(into, i, j) + own * load(scales, i, 0))


@compiled
def norm(x: Array, out: Array, scales: Array) -> None:
    normalise(x, out, scales, len(x))


@compiled
def norm_back(gradient: Array, normed: Array, scales: Array, into: Array) -> None:
    normalise_back(gradient, normed, scales, into, len(into))
