"""Compiled summaries of a run of events over any window, at a cost logarithmic in its length.

A *summary* is a row of sums, maxima, faded sums and bits for the codes that occur. Each instant has one, and
two neighbours merge into one. A *pyramid* keeps those of aligned blocks, and new events only extend it.
Unlike differences of running totals, this keeps one huge value from blurring the windows after it.

Blocks under the pyramid's `floor` are not kept, but merged again in the same order when they are asked for.
So a result depends only on the events that its example sees, bit for bit, however much was kept.
"""

from typing import NamedTuple

import numpy as np

from ledgerformer.compiled import ZERO, compiled, inner
from ledgerformer.data.arrays import Array
from ledgerformer.data.times import DAY, HOUR, weekday
from ledgerformer.features.terms import Program, run

LAGS = 5  # the latest instants, which are read one by one
EVENTS, INSTANTS, DAYS, WEEKENDS, NIGHTS, SERIES = range(6)  # a series is a count, a sum and a sum of squares
DEPTH = 40  # levels of a pyramid, at most
MEMORY = 2**21  # figures that a batch keeps of one run


class Form(NamedTuple):
    """Where things are in a summary. The series are the gap, then each number's events and instants."""

    levels: int  # the counts of levels, after the series
    flags: int  # the instants that have each followed code
    maxima: int  # the time, then each series' maximum and negated minimum
    latest: int  # the time of each level and flag
    faded: int  # [windows, fading]
    bits: int
    distinct: int  # of each field, filled in last
    size: int
    windows: Array  # in microseconds
    fading: Array  # the sums that fade
    first: Array  # [slots] the bit of each one's code 0
    level: Array  # [bits] the level of each code, or -1
    flag: Array  # [bits]
    words: Array  # [fields + 1] where each one's bits start


class Events(NamedTuple):
    rows: Array  # positions in `values` and `codes`
    values: Array
    codes: Array
    firsts: Array  # [instants + 1] positions in `rows`
    times: Array  # [instants]
    changes: Array  # of the zone's offset
    offsets: Array


@inner
def _clear(form: Form, out: Array) -> None:
    out[:] = 0.0
    out[form.maxima : form.faded] = -np.inf


@inner
def _copy(source: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = source[at]


@inner
def _note(out: Array, maxima: int, series: int, x: float) -> None:
    at, top = SERIES + 3 * series, maxima + 1 + 2 * series
    out[at], out[at + 1], out[at + 2] = out[at] + 1, out[at + 1] + x, out[at + 2] + x * x
    out[top], out[top + 1] = max(out[top], x), max(out[top + 1], -x)


@inner
def _wall(events: Events, time: int) -> int:
    return time + events.offsets[np.searchsorted(events.changes, time, side="right")]  # type: ignore[no-any-return]


@inner
def _leaf(form: Form, events: Events, instant: int, opens_run: bool, out: Array) -> None:
    _clear(form, out)
    time, bits = events.times[instant], out[form.bits : form.distinct].view(np.int64)
    wall, start, end = _wall(events, time), events.firsts[instant], events.firsts[instant + 1]
    out[EVENTS], out[INSTANTS], out[form.maxima] = end - start, 1, time
    out[DAYS] = opens_run or _wall(events, events.times[instant - 1]) // DAY != wall // DAY
    out[WEEKENDS], out[NIGHTS] = weekday(wall) >= 5, wall % DAY < 6 * HOUR
    if not opens_run:
        _note(out, form.maxima, ZERO, (time - events.times[instant - 1]) / DAY)
    for event in range(start, end):
        row = events.rows[event]
        for number in range(events.values.shape[1]):
            x = events.values[row, number]
            if x == x:
                _note(out, form.maxima, 1 + 2 * number, np.float64(x))
        for slot in range(events.codes.shape[1]):
            code = events.codes[row, slot]
            bit = form.first[slot] + code
            bits[bit >> 6] |= np.int64(code > 0) << (bit & 63)
            level, flag = form.level[bit], form.flag[bit]
            if level >= 0:
                out[form.levels + level] += 1
                out[form.latest + level] = time
            if flag >= 0:
                out[form.flags + flag], out[form.latest + form.flags - form.levels + flag] = 1, time
    for number in range(events.values.shape[1]):
        if out[SERIES + 3 + 6 * number]:
            _note(out, form.maxima, 2 + 2 * number, out[SERIES + 4 + 6 * number])
    for window in range(len(form.windows)):
        for at in range(len(form.fading)):
            out[form.faded + window * len(form.fading) + at] = out[form.fading[at]]


@inner
def _absorb(form: Form, into: Array, other: Array) -> None:
    ahead, count = other[form.maxima] - into[form.maxima], len(form.fading)
    for window in range(len(form.windows)):
        fade = np.exp(-abs(ahead) / form.windows[window])
        mine, theirs = (fade, 1.0) if ahead > 0 else (1.0, fade)
        for at in range(form.faded + window * count, form.faded + (window + 1) * count):
            into[at] = into[at] * mine + other[at] * theirs
    for at in range(form.maxima):
        into[at] += other[at]
    tops, others = into[form.maxima : form.faded], other[form.maxima : form.faded]
    for at in range(len(tops)):
        tops[at] = others[at] if others[at] > tops[at] else tops[at]
    bits, more = (
        into[form.bits : form.distinct].view(np.int64),
        other[form.bits : form.distinct].view(np.int64),
    )
    for at in range(len(bits)):
        bits[at] |= more[at]


@inner
def _place(start: int, level: int, floor: int) -> int:
    """Of a block in a pyramid, which lists each parent between its children."""
    return 2 * (start >> floor) + (1 << (level - floor)) - 1


@inner
def _block(
    form: Form, events: Events, first: int, kept: Array, floor: int, start: int, level: int, stack: Array
) -> None:
    """Put in `stack[0]` the summary of 2^level instants from `start`, in the run that begins at `first`."""
    built, end, at, top = ((len(kept) + 1) // 2) << floor, start + (1 << level), start, 0
    while at < end:
        size = level
        while size >= floor and (at & ((1 << size) - 1) or at + (1 << size) > built):
            size -= 1
        if size >= floor:
            _copy(kept[_place(at, size, floor)], stack[top])
        else:
            size = 0
            _leaf(form, events, first + at, at == 0, stack[top])
        at += 1 << size
        while top and not (at - start) & (1 << size):
            _absorb(form, stack[top - 1], stack[top])
            top, size = top - 1, size + 1
        top += 1


@compiled
def extend(form: Form, events: Events, first: int, kept: Array, floor: int, done: int) -> None:
    """Fill in a pyramid that has its first `done` blocks."""
    stack = np.empty((DEPTH, form.size))
    for block in range(done, (len(kept) + 1) // 2):
        _block(form, events, first, kept[:0], floor, block << floor, floor, stack)
        _copy(stack[0], kept[2 * block])
        size = 1
        while block & size:
            parent = 2 * (block + 1 - size) - 1
            _copy(kept[parent - size], kept[parent])
            _absorb(form, kept[parent], kept[parent + size])
            size *= 2


@inner
def _finish(form: Form, out: Array) -> None:
    bits = out[form.bits : form.distinct].view(np.int64)
    for field in range(len(form.words) - 1):
        count = 0
        for word in range(form.words[field], form.words[field + 1]):
            left = bits[word]
            while left:
                left, count = left & (left - 1), count + 1
        out[form.distinct + field] = count


@inner
def _read(
    form: Form,
    events: Events,
    first: int,
    seen: int,
    as_of: int,
    kept: Array,
    floor: int,
    stack: Array,
    out: Array,
) -> None:
    """Summaries of each window, of all history, of the latest instants and of the first."""
    count, end = len(form.windows), seen
    for window in range(count + 1):
        start = 0
        if window < count:
            start = int(np.searchsorted(events.times[first : first + seen], as_of - form.windows[window]))
        if window:
            _copy(out[window - 1], out[window])
        else:
            _clear(form, out[0])
        while start < end:
            level = 0
            while not end & (1 << level) and end - (2 << level) >= start:
                level += 1
            end -= 1 << level
            _block(form, events, first, kept, floor, end, level, stack)
            _absorb(form, out[window], stack[0])
        _finish(form, out[window])
    for window in range(count):
        fade = np.exp((out[count, form.maxima] - as_of) / form.windows[window])
        for at in range(len(form.fading)):
            out[count, form.faded + window * len(form.fading) + at] *= fade
    for lag in range(LAGS + 1):
        at = seen - 1 - lag if lag < LAGS else min(seen - 1, 0)
        if at < 0:
            _clear(form, out[count + 1 + lag])
        else:
            _block(form, events, first, kept, floor, at, ZERO, out[count + 1 + lag :])
    _finish(form, out[count + 1])


@compiled
def evaluate(
    form: Form,
    events: Events,
    program: Program,
    starts: Array,
    ends: Array,
    as_of: Array,
    asked: Array,
    kept: Array,
    floor: int,
) -> Array:
    """[examples, terms]. Examples come in run order, and each sees the instants from its start to its end.

    The program's figures are the summaries of `_read`, the cut-off, and `asked`. `kept` is the pyramid of the
    only example, or is empty.
    """
    registers, out = program.registers.copy(), np.empty((len(ends), len(program.outputs)))
    size = (len(form.windows) + LAGS + 2) * form.size
    summaries, stack = registers[:size].reshape(-1, form.size), np.empty((DEPTH, form.size))
    last, room = -1, kept[:0]
    for e in range(len(ends)):
        first = starts[e]
        if e > last and len(ends) > 1:
            last = e
            while last + 1 < len(ends) and starts[last + 1] == first:
                last += 1
            # A pyramid pays only if a second example reads it.
            count, floor = (ends[last] - first) * (ends[e] != ends[last] or as_of[e] != as_of[last]), 0
            while (count >> floor) * 2 * form.size > MEMORY:
                floor += 1
            if len(room) < 2 * (count >> floor):
                room = np.empty((2 * (count >> floor), form.size))
            kept = room[: max(2 * (count >> floor) - 1, 0)]
            extend(form, events, first, kept, floor, ZERO)
        if not (e and first == starts[e - 1] and ends[e] == ends[e - 1] and as_of[e] == as_of[e - 1]):
            _read(form, events, first, ends[e] - first, as_of[e], kept, floor, stack, summaries)
        registers[size] = as_of[e]
        for at in range(asked.shape[1]):
            registers[size + 1 + at] = asked[e, at]
        run(program, registers, out[e])
    return out
