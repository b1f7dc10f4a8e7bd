"""A whole `WindowBlock`, one tile of tokens at a time, so that nothing in between leaves the cache.

A tile starts with the window before it, and its backward pass works the forward one out again. A token's
scores lie in one set of lanes, with the furthest key first.
"""

from typing import Any, NamedTuple

import numpy as np

from ledgerformer.compiled import ZERO, compiled, inner
from ledgerformer.kernels.lanes import LANES, exp, filled, gated, larger, load, most, spread, store, total
from ledgerformer.kernels.layers import add, linear_back, normalise, normalise_back, product

Array = Any
TOKENS = 192
ROWS = LANES + TOKENS  # no power of two, whose columns would share cache lines


class Tile(NamedTuple):
    x: Array  # the input and, as they are added, the two branches
    first: Array  # its norm before attention
    first_scales: Array
    projected: Array  # queries, keys and values
    turned: Array  # [width, ROWS] the keys or, going back, the values
    shares: Array  # [ROWS, heads x LANES] of attention
    attended: Array
    second: Array  # its norm before the MLP
    second_scales: Array
    hidden: Array
    branch: Array

    @classmethod
    def of(cls, width: int, heads: int) -> "Tile":
        sizes = [width, width, LANES, 3 * width, width, heads * LANES, width, width, LANES, 2 * width, width]
        room = np.zeros(ROWS * sum(sizes) + LANES, np.float32)
        start, parts = -room.ctypes.data // 4 % LANES, []  # so that no load straddles two cache lines
        for size in sizes:
            parts.append(room[start : (start := start + ROWS * size)].reshape(ROWS, size))
        tile = cls(*parts)
        return tile._replace(turned=tile.turned.reshape(width, ROWS))


@inner
def _turn(projected: Array, first: int, turned: Array, rows: int) -> None:
    for column in range(len(turned)):
        for row in range(rows):
            turned[column, row] = projected[row, np.uint64(first + column)]


@inner
def _against(x: Array, turned: Array, row: int, start: int, end: int) -> Any:
    """The products of some of a row's columns with those of each row in its window."""
    even = odd = filled(0.0)
    for column in range(start, end, 2):
        even += spread(x, row, column) * load(turned, column, row + 1 - LANES)
        odd += spread(x, row, column + 1) * load(turned, column + 1, row + 1 - LANES)
    return even + odd


@inner
def _mixed(shares: Array, head: int, x: Array, row: int, column: int) -> Any:
    """The rows in a window, weighted."""
    even = odd = filled(0.0)
    for lane in range(0, LANES, 2):
        even += spread(shares, row, head * LANES + lane) * load(x, row + 1 - LANES + lane, column)
        odd += spread(shares, row, head * LANES + lane + 1) * load(x, row + 2 - LANES + lane, column)
    return even + odd


@inner
def _tile(x: Array, position: Array, start: int, layers: Any, biases: Any, leaning: Array, t: Tile) -> int:
    """Up to the last layer's input. Returns the rows in use."""
    count, width, heads = min(TOKENS, len(x) - start), x.shape[1], leaning.shape[1] // LANES
    rows, size, before = LANES + -(-count // 4) * 4, width // heads, min(start, LANES)
    t.x[:rows] = 0
    add(x, start - before, t.x, LANES - before, before + count)
    normalise(t.x, t.first, t.first_scales, rows)
    product(t.first, layers[0], biases[0], t.projected, rows, width)
    _turn(t.projected, width, t.turned, rows)
    for row in range(LANES, LANES + count):
        reach = min(position[start + row - LANES], LANES - 1)
        for head in range(heads):
            scores = _against(t.projected, t.turned, row, head * size, (head + 1) * size)
            scores += load(leaning, reach, head * LANES)
            odds = exp(scores - most(scores))
            store(t.shares, row, head * LANES, odds / total(odds))
    for row in range(LANES, LANES + count):
        for head in range(heads):
            for column in range(head * size, (head + 1) * size, LANES):
                store(t.attended, row, column, _mixed(t.shares, head, t.projected, row, 2 * width + column))
    product(t.attended, layers[1], biases[1], t.branch, rows, width)
    add(t.branch, ZERO, t.x, ZERO, rows)
    normalise(t.x, t.second, t.second_scales, rows)
    product(t.second, layers[2], biases[2], t.hidden, rows, width)
    for row in range(rows):
        for column in range(0, 2 * width, LANES):
            store(t.hidden, row, column, larger(load(t.hidden, row, column), 0.0))
    return rows


@compiled
def forward(x: Array, position: Array, layers: Any, biases: Any, leaning: Array, t: Tile, out: Array) -> None:
    """`layers` [inputs, outputs] and `biases` [1, outputs] are those of the projections, attention's output,
    and the MLP's two. `leaning` [position, heads x LANES] is added to the scores.
    """
    for start in range(0, len(x), TOKENS):
        rows = _tile(x, position, start, layers, biases, leaning, t)
        product(t.hidden, layers[3], biases[3], t.branch, rows, len(layers[3]))
        for row in range(LANES, LANES + min(TOKENS, len(x) - start)):
            for j in range(0, x.shape[1], LANES):
                store(out, start + row - LANES, j, load(t.x, row, j) + load(t.branch, row, j))


@inner
def _attention_back(t: Tile, g: Tile, count: int, of_leaning: Array) -> None:
    width, heads = len(t.turned), of_leaning.shape[1] // LANES
    size, end = width // heads, LANES + count
    _turn(t.projected, 2 * width, t.turned, end)
    for row in range(LANES, end):
        for head in range(heads):
            shares = load(t.shares, row, head * LANES)
            own = _against(g.attended, t.turned, row, head * size, (head + 1) * size)
            own = shares * (own - total(shares * own))
            store(g.shares, row, head * LANES, own)
            store(of_leaning, 0, head * LANES, load(of_leaning, 0, head * LANES) + own)
    for row in range(1, end):
        for head in range(heads):
            for column in range(head * size, (head + 1) * size, LANES):
                key = value = filled(0.0)
                for later in range(max(row, LANES), min(row + LANES, end)):
                    lane = (head + 1) * LANES - 1 - (later - row)
                    key += spread(g.shares, later, lane) * load(t.projected, later, column)
                    value += spread(t.shares, later, lane) * load(g.attended, later, column)
                store(g.projected, row, width + column, key)
                store(g.projected, row, 2 * width + column, value)
                if row >= LANES:
                    store(g.projected, row, column, _mixed(g.shares, head, t.projected, row, width + column))


@compiled
def backward(
    x: Array,
    position: Array,
    layers: Any,
    biases: Any,
    leaning: Array,
    t: Tile,
    gradient: Array,
    weights: Any,
    g: Tile,
    found: Any,
) -> None:
    """Add to `found`, the gradients of `x`, the `weights` [outputs, inputs], the biases and a leaning."""
    of_x, of_weights, of_biases, of_leaning = found
    zeros = np.zeros((1, 2 * x.shape[1]), np.float32)
    for start in range(0, len(x), TOKENS):
        rows, count = _tile(x, position, start, layers, biases, leaning, t), min(TOKENS, len(x) - start)
        g.x[:rows] = 0
        g.projected[:rows] = 0
        add(gradient, start, g.x, ZERO + LANES, count)
        linear_back(g.x, t.hidden, weights[3], of_weights[3], of_biases[3], zeros, g.hidden, rows)
        for row in range(rows):
            for j in range(0, t.hidden.shape[1], LANES):
                store(g.hidden, row, j, gated(load(t.hidden, row, j), load(g.hidden, row, j)))
        linear_back(g.hidden, t.second, weights[2], of_weights[2], of_biases[2], zeros, g.second, rows)
        normalise_back(g.second, t.second, t.second_scales, g.x, rows)
        linear_back(g.x, t.attended, weights[1], of_weights[1], of_biases[1], zeros, g.attended, rows)
        _attention_back(t, g, count, of_leaning)
        linear_back(g.projected, t.first, weights[0], of_weights[0], of_biases[0], zeros, g.first, rows)
        normalise_back(g.first, t.first, t.first_scales, g.x, rows)
        before = min(start, LANES)
        add(g.x, LANES - before, of_x, start - before, before + count)
