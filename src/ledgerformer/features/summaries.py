"""What a stream's summaries hold, and terms that read them."""

from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.fields import FIRST, NULL, OTHER, Category, Field, Number
from ledgerformer.data.times import zone_offsets
from ledgerformer.data.tokeniser import Tokeniser
from ledgerformer.data.views import Instants, Plan, View
from ledgerformer.features.pyramid import DAYS, EVENTS, INSTANTS, SERIES, Events, Form
from ledgerformer.features.terms import Term, figure

MAX_LEVELS = 24


def levels_of(field: Field) -> dict[str, int]:
    """The codes of a field that get columns of their own, by name."""
    levels = {"(null)": NULL}
    if isinstance(field, Number):
        named = [*field.special, *(field.edges if field.discrete else [])]
        return levels | {"0": OTHER} | {f"{value:.12g}": FIRST + at for at, value in enumerate(named)}
    if isinstance(field, Category):
        return levels | {"(rare)": OTHER} | {v: FIRST + at for at, v in enumerate(field.values[:MAX_LEVELS])}
    return levels | {field.pieces[code - FIRST].replace("Ġ", "_"): code for code in field.common[:MAX_LEVELS]}


def has_few_levels(field: Field) -> bool:
    """Such a field, a status for one, is counted in every window."""
    return len(levels_of(field)) <= 12 and (not isinstance(field, Number) or field.discrete)


def form_of(tokeniser: Tokeniser, windows: Array, followed: list[list[int]]) -> Form:
    """`followed` has, for each field, the codes that are counted by instant."""
    fields, numbers = tokeniser.fields, len(tokeniser.numbers)
    words = offsets_of(np.array([-(-field.size // 64) for field in fields], np.int64))

    def numbered(codes: list[list[int]]) -> Array:
        bits = [64 * word + code for word, own in zip(words, codes, strict=False) for code in own]
        found = np.full(64 * words[-1], -1, np.int32)
        found[bits] = np.arange(len(bits))
        return found

    counted = [list(levels_of(field).values()) for field in fields]
    levels, flags, series = sum(map(len, counted)), sum(map(len, followed)), 1 + 2 * numbers
    first_flag = SERIES + 3 * series + levels
    sums = [SERIES + 4 + 6 * number for number in range(numbers)]
    fading = np.array([EVENTS, INSTANTS, DAYS, *sums, *range(first_flag, first_flag + flags)])
    sizes = [SERIES + 3 * series, levels, flags, 1 + 2 * series, levels + flags, len(windows) * len(fading)]
    first = np.repeat(64 * words[:-1], [field.slots for field in fields])
    ends = np.cumsum([*sizes, words[-1], len(fields)]).tolist()
    return Form._make([*ends, windows, fading, first, numbered(counted), numbered(followed), words])


def events_of(plan: Plan, view: View, instants: Instants, zone: str) -> Events:
    block = plan.store.block
    return Events(view.rows, block.values, block.codes, instants.firsts, instants.times, *zone_offsets(zone))


@dataclass(frozen=True)
class Summary:
    """One of an example's summaries."""

    form: Form
    row: int

    def __getitem__(self, place: int) -> Term:
        return figure(self.row * self.form.size + place)

    @property
    def time(self) -> Term:
        return self[self.form.maxima].finite()

    def stats(self, series: int) -> dict[str, Term]:
        count, total, squares = (self[SERIES + 3 * series + at] for at in range(3))
        most, negated = (self[self.form.maxima + 1 + 2 * series + at].finite() for at in range(2))
        mean, least = total / count, negated * -1 + 0
        spread = (squares / count - mean * mean).root() * least.equals(most).equals(0)
        return {"sum": total, "mean": mean, "std": spread, "min": least, "max": most}

    def count(self, field: int, code: int, by_instant: bool = False) -> int:
        """The place of a code's count of events or, if it is followed, of instants."""
        form, bit = self.form, 64 * self.form.words[field] + code
        return int(form.flags + form.flag[bit] if by_instant else form.levels + form.level[bit])

    def latest(self, count: int) -> Term:
        return self[self.form.latest + count - self.form.levels].finite()

    def faded(self, place: int) -> list[Term]:
        """This sum, faded to the cut-off with each window as its time scale."""
        fading = self.form.fading.tolist()
        first = self.form.faded + fading.index(place)
        return [self[first + window * len(fading)] for window in range(len(self.form.windows))]
