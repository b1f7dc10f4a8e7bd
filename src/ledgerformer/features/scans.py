"""Compiled scans over runs of events. Their cost is linear in events and examples, up to a logarithm.

Examples come in run order. Each result depends only on the prefix that its example sees, bit for bit.
"""

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.data.views import Plan, View

EVER = 2**62
STATS = ("sum", "mean", "min", "max")


@compiled
def window_starts(times: Array, first: Array, end: Array, as_of: Array, windows: Array) -> Array:
    """[examples, windows]: the first position that is no older than each window."""
    starts = np.empty((len(end), len(windows)), np.int64)
    for e in range(len(end)):
        for w in range(len(windows)):
            starts[e, w] = first[e] + np.searchsorted(times[first[e] : end[e]], as_of[e] - windows[w])
    return starts


def recent_counts(plan: Plan, view: View, as_of: Array, window: int) -> Array:
    """How many of its events each example of the view has in the window before its cut-off."""
    times, first = plan.store.time[view.rows], view.starts[view.run]
    return np.asarray(view.end - window_starts(times, first, view.end, as_of, np.array([window]))[:, 0])


@compiled
def window_stats(values: Array, runs: Array, run: Array, starts: Array, end: Array) -> Array:
    """[STATS, windows, examples] of one series, less its NaNs. Windows go from short to long."""
    out = np.full((4, starts.shape[1], len(end)), np.nan, np.float64)
    longest = 0
    for r in range(len(runs) - 1):
        longest = max(longest, runs[r + 1] - runs[r])
    nodes = np.empty((2 * longest, 4))  # of aligned blocks, level by level
    for e in range(len(end)):
        first, size = runs[run[e]], runs[run[e] + 1] - runs[run[e]]
        if e == 0 or run[e] != run[e - 1]:
            for i in range(size):
                x = values[first + i]
                nodes[i, 0], nodes[i, 1] = (1.0, x) if x == x else (0.0, 0.0)
                nodes[i, 2], nodes[i, 3] = (x, x) if x == x else (np.inf, -np.inf)
            base, width = 0, size
            while width > 1:
                for i in range(width // 2):
                    parent, child = base + width + i, base + 2 * i
                    for k in range(2):
                        nodes[parent, k] = nodes[child, k] + nodes[child + 1, k]
                    nodes[parent, 2] = min(nodes[child, 2], nodes[child + 1, 2])
                    nodes[parent, 3] = max(nodes[child, 3], nodes[child + 1, 3])
                base, width = base + width, width // 2
        count, total, least, most = 0.0, 0.0, np.inf, -np.inf
        for w in range(starts.shape[1]):
            low, high = starts[e, w] - first, (starts[e, w - 1] if w else end[e]) - first
            base, width = 0, size
            while low < high:
                if low & 1 or high & 1:
                    node = base + (low if low & 1 else high - 1)
                    low, high = (low + 1, high) if low & 1 else (low, high - 1)
                    count, total = count + nodes[node, 0], total + nodes[node, 1]
                    least, most = min(least, nodes[node, 2]), max(most, nodes[node, 3])
                else:
                    base, width, low, high = base + width, width // 2, low // 2, high // 2
            out[0, w, e] = total
            if count:
                out[1, w, e], out[2, w, e], out[3, w, e] = total / count, least, most
    return out


@compiled
def code_counts(codes: Array, level: Array, levels: int, starts: Array, end: Array) -> tuple[Array, Array]:
    """Count `codes` in sliding windows. `level` maps a code to its column, or to -1.

    Returns counts [windows, levels, examples], and distinct codes [windows, examples].
    """
    counts = np.zeros((starts.shape[1], levels, len(end)), np.float32)
    distinct = np.zeros((starts.shape[1], len(end)), np.float32)
    for w in range(starts.shape[1]):
        by_code, by_level = np.zeros(len(level), np.int64), np.zeros(levels + 1, np.int64)
        low = high = present = 0
        for e in range(len(end)):
            while low < starts[e, w] or high < end[e]:
                if low == high and low < starts[e, w]:
                    low = high = starts[e, w]
                    continue
                code, step = (codes[low], -1) if low < starts[e, w] else (codes[high], 1)
                low, high = (low + 1, high) if step < 0 else (low, high + 1)
                present -= by_code[code] > 0 and code > 0
                by_code[code] += step
                present += by_code[code] > 0 and code > 0
                by_level[level[code]] += step
            distinct[w, e] = present
            for k in range(levels):
                counts[w, k, e] = by_level[k]
    return counts, distinct


@compiled
def running_sums(values: Array, previous: Array) -> Array:
    """Each value plus those before it in its chain. `previous` is -1 where a chain starts."""
    sums = values.copy()
    for at in range(len(sums)):
        if previous[at] >= 0:
            sums[at] += sums[previous[at]]
    return sums
