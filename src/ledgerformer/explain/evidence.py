"""What an applicant can be shown for a reason: the kind of sentence, and the facts that fill it."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from tokenizers.decoders import ByteLevel

from ledgerformer.data.arrays import Array
from ledgerformer.data.fields import FIRST, NULL, OTHER, PAD, Category, Field, Number, Text
from ledgerformer.data.times import DAY, length_of, months_of
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.explain.variants import GRAPH, TIMING, Player, Variants
from ledgerformer.features.graph import OWN, Surroundings
from ledgerformer.spec.task import INCOMING

_WORD = re.compile(r"Ġ[^\d\W]{3,}")
EXCESS = 0.1  # the share of events that makes a value, or its lack, worth naming
RECENT = 12  # events whose values stand for "recently"
HABITUAL = 0.05  # the least blame for which a habit is named, in place of the timing as a whole

# Each habit's sentences for too little and too much. A count has one code for both.
HABITS = {
    "idle": ("recency", "absence", ""),
    "tenure": ("short_history", "long_history", ""),
    "count": ("few", "many", "frequency"),
    "lately": ("few_lately", "many_lately", "recent_activity"),
    "accounts": ("few_accounts", "many_accounts", "accounts"),
}


class Evidence(NamedTuple):
    sentence: str  # a key of the catalogue
    facts: dict[str, Any]
    cause: str | None = None  # what stands for the player in its code, if it is no field
    limit: tuple[str, int] | None = None  # on the history that was read, and its word in the catalogue


class Days(int):
    """Whole days."""


class Special(str):
    """A value that has no name of its own, and takes one from the catalogue."""


def evidence_of(variants: Variants, example: int, player: Player) -> Evidence:
    found, plan = _evidence(variants, example, player), variants.data.plans.get(player.table)
    if plan is not None and plan.count[example] == plan.cap:
        return found._replace(limit=("latest", plan.cap))
    if plan is not None and (lookback := variants.data.schema.streams[player.table].lookback):
        return found._replace(limit=("lookback", Days(-(-length_of(lookback) // DAY))))
    return found


def _evidence(variants: Variants, example: int, player: Player) -> Evidence:
    data, (table, name) = variants.data, player
    if name == GRAPH:
        return _graph(variants, example, table)
    if name == TIMING:
        return _timing(variants, example, table)
    tokeniser = data.schema.tokenisers[table]
    at = [field.name for field in tokeniser.fields].index(name)
    if table in data.plans:
        return _of_events(variants, example, table, at)
    field, own, typical = tokeniser.fields[at], data.static[table], variants.typical[table]
    codes = own.codes[example, tokeniser.slots[at]]
    if codes[0] == NULL:
        return Evidence("missing", {})
    value = value_of(tokeniser, own, example, at)
    if field.kind != "text":
        usual = value_of(tokeniser, typical, 0, at)
        if getattr(field, "clock", None) and not isinstance(value, str):
            facts = {"days": Days(abs(round(value)))}
            if value > 0 or isinstance(usual, str) or usual > 0:
                return Evidence("date_ahead" if value > 0 else "date_past", facts)
            return Evidence("date", facts | {"typical": Days(-round(usual))})
        if isinstance(usual, Special):
            return Evidence("value_alone", {"value": value})
        return Evidence("value", {"value": value, "typical": usual})
    risk = variants.reference.fields[table][at].risk
    words = [code for code in codes[codes != PAD] if _is_telling(field, code) and code in risk]
    return Evidence(
        "words", {"value": _name(field, max(words, key=lambda code: risk[code][1])) if words else value}
    )


def value_of(tokeniser: Tokeniser, block: Block, row: int, at: int) -> Any:
    """A field's value as the model read it."""
    field, codes = tokeniser.fields[at], block.codes[row, tokeniser.slots[at]]
    if isinstance(field, Number) and not np.isnan(block.values[row, at]):
        return float(block.values[row, at])
    if isinstance(field, Text) and codes[0] != NULL:
        return _decoded(field, codes[codes != PAD])
    return _name(field, codes[0])


def _decoded(field: Text, codes: Iterable[int]) -> str:
    return str(ByteLevel().decode([field.pieces[code - FIRST] for code in codes])).strip()


def _name(field: Field, code: int) -> str:
    if code == NULL:
        return Special("missing")
    if isinstance(field, Number):
        return f"{0 if code == OTHER else [*field.special, *field.edges][code - FIRST]:.12g}"
    if code == OTHER:
        return Special("rare")
    if isinstance(field, Category):
        return field.values[code - FIRST]
    return _decoded(field, [code])


def _rows(variants: Variants, example: int, table: str) -> Array:
    view = variants.views[table]
    return view.rows[view.starts[view.run[example]] : view.end[example]]


def _of_events(variants: Variants, example: int, table: str, at: int) -> Evidence:
    stream, store = variants.data.schema.streams[table], variants.data.plans[table].store
    tokeniser, rows = stream.layout.tokeniser, _rows(variants, example, table)
    field, risk = tokeniser.fields[at], variants.reference.fields[table][at].risk
    if not len(rows):
        return Evidence("pattern", {})
    codes = store.block.codes[rows, tokeniser.slots[at]]
    # Recent events count for more, as they do with most models.
    weights = np.repeat(1 / (RECENT + np.arange(len(rows))[::-1]), codes.shape[1])
    shares = np.bincount(codes.ravel(), weights, field.size) * codes.shape[1] / weights.sum()
    harms = {
        code: (shares[code] - share) * above
        for code, (share, above) in risk.items()
        if _is_telling(field, code)
    }
    if isinstance(field, Number) and not field.discrete:
        odd = {
            code: harms.pop(code)
            for code in (NULL, *range(FIRST, FIRST + len(field.special)))
            if code in harms
        }
        odd = {code: harm for code, harm in odd.items() if shares[code] > risk[code][0] + EXCESS}
        amounts = _amounts(field, store.block.values[rows, at], variants.typical[table].values[:, at])
        if amounts and max(odd.values(), default=0) <= max(sum(harms.values()), 0):
            return amounts
        harms = odd
    too_many = {code: harm for code, harm in harms.items() if harm > 0 < risk[code][1]}
    code = max(too_many or harms, key=harms.__getitem__, default=None)
    if code is None or harms[code] <= 0 or (not too_many and risk[code][0] < EXCESS):
        return Evidence("pattern", {})
    found = rows[(codes == code).any(1)]
    facts = {
        "value": _name(field, code),
        "count": len(found),
        "total": len(rows),
        "typical": round(100 * risk[code][0]),
    }
    if not too_many:
        return Evidence("too_few" if len(found) else "never", facts)
    facts["month"] = months_of(store.time[found[-1:]], stream.zone)[0]
    if store.account is None or not (accounts := len(set(store.account[found].tolist()) - {0})):
        return Evidence("too_many", facts)
    return Evidence("on_one_account" if accounts == 1 else "on_accounts", facts | {"accounts": accounts})


def _is_telling(field: Field, code: int) -> bool:
    """Of a text, only the start of a real word can be quoted."""
    return not isinstance(field, Text) or code < FIRST or bool(_WORD.fullmatch(field.pieces[code - FIRST]))


def _amounts(field: Number, values: Array, usual: Array) -> Evidence | None:
    values, usual = values[values == values].astype(np.float64), usual[usual == usual]
    if not (len(values) and len(usual)):
        return None
    facts = {"mean": values.mean(), "latest": values[-1], "least": values.min(), "most": values.max()}
    sentence = "dates" if field.clock else "amount" if values.min() == values.max() else "amounts"
    return Evidence(sentence, facts | {"typical": float(usual.mean())})


def _timing(variants: Variants, example: int, table: str) -> Evidence:
    usual = variants.reference.rhythms[table].habits
    own = {key: float(values[example]) for key, values in variants.habits[table].items()}
    if not own["count"]:
        return Evidence("none", {}, "absence")
    facts = {"count": int(own["count"]), "days": Days(own["idle"])}
    if not usual["count"].median:
        return Evidence("any", facts, "frequency")
    if own["count"] == variants.data.plans[table].cap:  # the history may be any longer
        own = {"idle": own["idle"]}
    key = max(own, key=lambda key: usual[key].blame(own[key]) * (int(own[key]) != int(usual[key].median)))
    value, typical = int(own[key]), int(usual[key].median)
    if usual[key].blame(own[key]) < HABITUAL or value == typical:
        return Evidence("timing", facts, "timing")
    sentence, cause = HABITS[key][value > typical], HABITS[key][2]
    if cause:
        return Evidence(sentence, {"count": value, "typical": typical}, cause)
    return Evidence(sentence, {"days": Days(value), "typical": Days(typical)}, sentence)


def _graph(variants: Variants, example: int, table: str) -> Evidence:
    own = Surroundings.of(variants.data, table, np.array([example])).own[0]
    if cycles := int(sum(value for name, value in zip(OWN, own, strict=True) if name.startswith("cycles."))):
        return Evidence("cycles", {"count": cycles}, "counterparties")
    payees, payers = (_peers(variants, example, name) for name in (table, table + INCOMING))
    return Evidence("counterparties", {"payees": payees, "payers": payers}, "counterparties")


def _peers(variants: Variants, example: int, table: str) -> int:
    peers = np.asarray(variants.data.plans[table].store.peer)[_rows(variants, example, table)]
    return len(np.unique(peers[peers >= 0]))
