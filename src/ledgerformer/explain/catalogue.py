"""A lender's reason codes and wording, in any language."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from ledgerformer.data.dataset import Schema
from ledgerformer.data.source import fold
from ledgerformer.errors import InputError, suggest
from ledgerformer.explain.evidence import Days, Evidence, Special
from ledgerformer.explain.variants import GRAPH, TIMING, Player, players_of
from ledgerformer.spec.file import read_yaml
from ledgerformer.spec.section import Section
from ledgerformer.spec.task import INCOMING

LANGUAGES = ("en", "ko")
CAUSES = {
    TIMING: (
        "absence",
        "recency",
        "short_history",
        "long_history",
        "frequency",
        "recent_activity",
        "accounts",
        "timing",
    ),
    GRAPH: ("counterparties",),
}
_BLANK = re.compile(r"\{(\w+)\}")


def _quoted(code: Any) -> Any:
    if not isinstance(code, str):
        raise ValueError("put the code in quotes, as YAML reads 014 as the number 12.")
    return code


class Entry(Section):
    code: Annotated[str, BeforeValidator(_quoted)] | None = None
    text: str | None = None  # {evidence} stands for the usual sentence


class Wording(Section):
    language: Literal["en", "ko"] = "en"  # that gives whatever this one leaves out
    names: dict[str, str] = {}  # of tables, of table.field, and of table.field=value
    reasons: dict[str, Entry] = {}  # by our code, or by table for all of its reasons
    sentences: dict[str, str] = {}
    words: dict[str, str] = {}
    months: list[str] = Field(default=[], min_length=12, max_length=12)


@cache
def _shipped(language: str) -> Wording:
    return Wording(**read_yaml(Path(__file__).parent / "catalogues" / f"{language}.yaml", "catalogue"))


@cache
def code_of(player: Player, cause: str | None = None) -> str:
    return fold(f"{player.table.replace(INCOMING, '.incoming')}.{cause or player.field}")


class Catalogue:
    def __init__(self, source: str | os.PathLike[str], schema: Schema) -> None:
        """`source` is a language that ships, or a file."""
        keys = {"language": source} if source in LANGUAGES else read_yaml(Path(source), "catalogue")
        try:
            own = Wording(**keys)
            _require_known(own, schema)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        usual = _shipped(own.language)
        self.sentences, self.words = usual.sentences | own.sentences, usual.words | own.words
        self.names = {fold(key): name for key, name in own.names.items()}
        self.reasons = {fold(key): entry for key, entry in own.reasons.items()}
        self.months = own.months or usual.months

    def code(self, player: Player, cause: str | None) -> str:
        return self._chosen(player, cause, "code") or code_of(player, cause)

    def _chosen(self, player: Player, cause: str | None, part: str) -> str | None:
        """The reason's own code or text or, failing that, its table's."""
        keys = (code_of(player, cause), fold(player.table.removesuffix(INCOMING))) if self.reasons else ()
        return next(filter(None, (getattr(self.reasons.get(key), part, None) for key in keys)), None)

    def stream(self, name: str) -> str:
        table = name.removesuffix(INCOMING)
        own = self.names.get(fold(table), table.replace("_", " "))
        return own if table == name else _filled(self.words["incoming"], {"stream": own})

    def _field(self, table: str, field: str) -> tuple[str, str]:
        """Its key here, and its name."""
        key = fold(f"{table.removesuffix(INCOMING)}.{field}")
        return key, self.names.get(key, field.replace("_", " ").strip("()"))

    def spelt_field(self, table: str, field: str, value: Any) -> str:
        key, name = self._field(table, field)
        return f"{name} {self._spelt(key, value)}"

    def text(self, player: Player, evidence: Evidence) -> str:
        key, field = self._field(*player)
        names = {"stream": self.stream(player.table), "field": field}
        facts = {
            name: self._spelt(key * (name == "value" or evidence.sentence == "value"), own)
            for name, own in evidence.facts.items()
        }
        sentence = _filled(self.sentences[evidence.sentence], names | facts)
        if limit := evidence.limit:
            sentence += " " + _filled(self.words[limit[0]], {"limit": self._spelt("", limit[1])})
        usual = {"evidence": sentence[:1].upper() + sentence[1:]}
        return _filled(self._chosen(player, evidence.cause, "text") or "{evidence}", names | usual)

    def _spelt(self, field: str, value: Any) -> str:
        if isinstance(value, Special):
            return self.words[value]
        if isinstance(value, Days):
            return _filled(self.words["day" if value == 1 else "days"], {"count": f"{value:,}"})
        if isinstance(value, str):
            return str(self.names.get(fold(f"{field}={value}"), value))
        if isinstance(value, np.datetime64):
            year, month = divmod(int(value.astype(np.int64)), 12)
            return _filled(self.words["month"], {"name": self.months[month], "year": str(1970 + year)})
        digits = (
            f"{value:{',' * (abs(float(value)) >= 10_000)}.{0 if abs(value) >= 1_000 else 2}f}"
            if abs(value) >= 0.1
            else f"{value:.2g}"
        )
        return self.names.get(fold(f"{field}={value:g}")) or digits.removesuffix(".00")


def _filled(template: str, facts: dict[str, str]) -> str:
    return _BLANK.sub(lambda blank: facts[blank[1]], template)


def _require_known(wording: Wording, schema: Schema) -> None:
    """A misspelt key or blank would put the wrong words in a letter."""
    usual, players = _shipped("en"), players_of(schema)
    tables = [fold(table) for table in schema.tokenisers]
    codes = [code_of(own, cause) for own in players for cause in CAUSES.get(own.field, [None])]
    values = {
        fold(f"{table}.{field.name}"): field.values
        for table, tokeniser in schema.tokenisers.items()
        for field in tokeniser.fields
        if field.kind == "category"
    }
    known = {
        "names": tables + codes,
        "reasons": tables + codes,
        "sentences": usual.sentences,
        "words": usual.words,
    }
    for section, options in known.items():
        for key, value in getattr(wording, section).items():
            if (fold(key) if section in ("names", "reasons") else key).partition("=")[0] not in options:
                raise InputError(f"{section}: the model has no '{key}'. {suggest(key, options)}")
            if section == "names":
                field, _, name = fold(key).partition("=")
                if name and field in values and name not in values[field]:
                    raise InputError(f"names: {field} has no value '{name}'. {suggest(name, values[field])}")
                continue
            ours = "{evidence}" if section == "reasons" else getattr(usual, section)[key]
            blanks = {*_BLANK.findall(ours), *(["stream", "field"] if section != "words" else [])}
            for blank in set(_BLANK.findall(getattr(value, "text", value) or "")) - blanks:
                raise InputError(
                    f"{section}.{key}: nothing fills {{{blank}}}. {suggest(blank, sorted(blanks))}"
                )
