"""Compiled scans over runs of events. Their cost is linear in events and examples, up to a logarithm.

Examples come in run order. Each result depends only on the prefix that its example sees, bit for bit.
"""

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array

STATS = ("count", "sum", "mean", "std", "min", "max")


@compiled
def window_starts(times: Array, first: Array, end: Array, as_of: Array, windows: Array) -> Array:
    """[examples, windows]: the first position that is no older than each window."""
    starts = np.empty((len(end), len(windows)), np.int64)
    for e in range(len(end)):
        for w in range(len(windows)):
            starts[e, w] = first[e] + np.searchsorted(times[first[e] : end[e]], as_of[e] - windows[w])
    return starts


@compiled
def window_stats(values: Array, runs: Array, run: Array, starts: Array, end: Array) -> Array:
    """[STATS, windows, examples] of the values that are not NaN. Windows go from short to long.

    Each run gets a pyramid of sums over aligned blocks. Unlike differences of running totals, this keeps
    one huge value from blurring the windows after it.
    """
    out = np.full((6, starts.shape[1], len(end)), np.nan, np.float64)
    longest = 0
    for r in range(len(runs) - 1):
        longest = max(longest, runs[r + 1] - runs[r])
    nodes = np.empty((2 * longest, 5))
    for e in range(len(end)):
        first, size = runs[run[e]], runs[run[e] + 1] - runs[run[e]]
        if e == 0 or run[e] != run[e - 1]:
            for i in range(size):
                x = np.float64(values[first + i])
                known = x == x
                nodes[i, 0], nodes[i, 1], nodes[i, 2] = (1.0, x, x * x) if known else (0.0, 0.0, 0.0)
                nodes[i, 3], nodes[i, 4] = (x, x) if known else (np.inf, -np.inf)
            base, width = 0, size
            while width > 1:
                for i in range(width // 2):
                    parent, child = base + width + i, base + 2 * i
                    for k in range(3):
                        nodes[parent, k] = nodes[child, k] + nodes[child + 1, k]
                    nodes[parent, 3] = min(nodes[child, 3], nodes[child + 1, 3])
                    nodes[parent, 4] = max(nodes[child, 4], nodes[child + 1, 4])
                base, width = base + width, width // 2
        count, total, squares, least, most = 0.0, 0.0, 0.0, np.inf, -np.inf
        for w in range(starts.shape[1]):
            low, high = starts[e, w] - first, (starts[e, w - 1] if w else end[e]) - first
            base, width = 0, size
            while low < high:
                if low & 1 or high & 1:
                    node = base + (low if low & 1 else high - 1)
                    low, high = (low + 1, high) if low & 1 else (low, high - 1)
                    count, total, squares = (
                        count + nodes[node, 0],
                        total + nodes[node, 1],
                        squares + nodes[node, 2],
                    )
                    least, most = min(least, nodes[node, 3]), max(most, nodes[node, 4])
                else:
                    base, width, low, high = base + width, width // 2, low // 2, high // 2
            out[0, w, e], out[1, w, e] = count, total
            if count:
                mean = total / count
                out[2, w, e], out[4, w, e], out[5, w, e] = mean, least, most
                out[3, w, e] = 0.0 if least == most else max(squares / count - mean * mean, 0.0) ** 0.5
    return out


@compiled
def faded_sums(values: Array, times: Array, first: Array, end: Array, as_of: Array, scales: Array) -> Array:
    """[scales, columns, examples]: sums of `values` [events, columns], each faded by exp(-age / scale)."""
    out = np.zeros((len(scales), values.shape[1], len(end)))
    sums = np.zeros(values.shape[1])
    for s in range(len(scales)):
        at, start = 0, -1
        for e in range(len(end)):
            if end[e] == first[e]:
                continue
            if first[e] != start:
                at = start = first[e]
                sums[:] = 0.0
            while at < end[e]:
                fade = np.exp((times[at - 1] - times[at]) / scales[s]) if at > start else 0.0
                for c in range(len(sums)):
                    sums[c] = sums[c] * fade + values[at, c]
                at += 1
            fade = np.exp((times[at - 1] - as_of[e]) / scales[s])
            for c in range(len(sums)):
                out[s, c, e] = sums[c] * fade
    return out


@compiled
def code_counts(
    codes: Array, level: Array, levels: int, starts: Array, end: Array
) -> tuple[Array, Array, Array]:
    """Count `codes` [events, slots] in sliding windows. `level` maps a code to its column, or to -1.

    Returns counts [windows, levels, examples], distinct codes [windows, examples], and for each level and
    example the last position in the longest window that has it, or -1.
    """
    counts = np.zeros((starts.shape[1], levels, len(end)), np.float32)
    distinct = np.zeros((starts.shape[1], len(end)), np.float32)
    last = np.full((levels, len(end)), -1, np.int64)
    for w in range(starts.shape[1]):
        by_code, by_level, latest = (
            np.zeros(len(level), np.int64),
            np.zeros(levels + 1, np.int64),
            np.zeros(levels + 1, np.int64),
        )
        low = high = present = 0
        for e in range(len(end)):
            while low < starts[e, w] or high < end[e]:
                if low == high and low < starts[e, w]:
                    low = high = starts[e, w]
                    continue
                row, step = (low, -1) if low < starts[e, w] else (high, 1)
                low, high = (low + 1, high) if step < 0 else (low, high + 1)
                for slot in range(codes.shape[1]):
                    code = codes[row, slot]
                    present -= by_code[code] > 0 and code > 0
                    by_code[code] += step
                    present += by_code[code] > 0 and code > 0
                    by_level[level[code]] += step
                    if step > 0:
                        latest[level[code]] = row
            distinct[w, e] = present
            for k in range(levels):
                counts[w, k, e] = by_level[k]
                if w == starts.shape[1] - 1 and by_level[k]:
                    last[k, e] = latest[k]
    return counts, distinct, last


@compiled
def running_sums(values: Array, previous: Array) -> Array:
    """Each value plus those before it in its chain. `previous` is -1 where a chain starts."""
    sums = values.copy()
    for at in range(len(sums)):
        if previous[at] >= 0:
            sums[at] += sums[previous[at]]
    return sums
