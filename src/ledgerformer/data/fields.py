"""How one column becomes tokens: learnt from training rows, then applied to any row."""

import json
import logging
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array, offsets_of, rounded_down
from ledgerformer.data.clocks import Clock
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spelling import Scalar, as_categories, as_name, as_numbers, decimal_mark
from ledgerformer.data.times import DAY

log = logging.getLogger("ledgerformer")

# Codes that every field has. PAD fills the slots that a short text leaves free.
PAD, NULL, OTHER, FIRST = 0, 1, 2, 3
ZERO = OTHER  # a number has no unseen values, and keeps this code for zero

MIN_CUSTOMERS = 5  # a value seen for fewer customers could identify them, so it is not kept
QUANTILES = 24
MAX_CATEGORIES = 2_000
TEXT_VOCABULARY = 1_500
TEXT_TOKENS = 12
TEXT_CHARACTERS = 200
LARGEST = 1e30  # numbers are clipped here, so that their sums stay finite
# Long runs of digits are references, not words. Without them, far fewer texts are distinct.
_TIDIED = {r"\d{5,}": "#", r"\s+": " "}


def owned_by(one: Array, other: Array) -> Array:
    """Each row's owners in one word. A transfer has two, and a value must be common at both ends."""
    return np.asarray(one.astype(np.uint32).astype(np.uint64) << np.uint64(32) | other.astype(np.uint32))


def _common(values: pl.Series, owners: Array) -> pl.DataFrame:
    """The values that enough customers share, most widely shared first."""
    table = pl.DataFrame({"value": values, "owner": owners}).drop_nulls()
    ends = (pl.col("owner") // 2**32).n_unique(), (pl.col("owner") % 2**32).n_unique()
    counts = table.group_by("value").agg(customers=pl.min_horizontal(ends))
    return counts.filter(pl.col("customers") >= MIN_CUSTOMERS).sort(
        "customers", "value", descending=[True, False]
    )


def _distinct(values: pl.Series) -> tuple[pl.Series, Array]:
    """The distinct values, null included, and the position of each row among them."""
    encoded = values.rechunk().to_arrow().dictionary_encode(null_encoding="encode")
    return pl.Series(encoded.dictionary), encoded.indices.to_numpy()


@dataclass(frozen=True)
class Number:
    """A number, or a date as days from the row's own time. It lies between two quantiles, or has a code."""

    name: str
    edges: list[float]
    special: list[float] = field(default_factory=list)
    discrete: bool = False  # the edges are all the values there are
    decimal: str | None = None
    clock: Clock | None = None  # set for a date
    kind: Literal["number"] = "number"
    slots = 1

    @classmethod
    def learn(
        cls, source: Source, values: pl.Series, owners: Array, now: Array, clock: Clock | None
    ) -> "Number":
        name = source.names[values.name]
        special = next((codes for c, codes in source.table.special.items() if fold(c) == values.name), [])
        mark = None if clock else decimal_mark(source, values)
        numbers = cls(name, [], special, decimal=mark, clock=clock).read(source, values, now)
        ordinary = np.isfinite(numbers) & (numbers != 0) & ~np.isin(numbers, special)
        numbers, owners = np.clip(numbers[ordinary], -LARGEST, LARGEST), owners[ordinary]
        if len(np.unique(numbers[:1000])) <= QUANTILES:
            common = _common(pl.Series(numbers), owners)["value"]
            if 0 < len(common) <= QUANTILES and np.isin(numbers, common).mean() > 0.99:
                return cls(name, sorted(common), special, True, mark, clock)
        if len(np.unique(owners)) < MIN_CUSTOMERS:
            return cls(name, [1.0], special, False, mark, clock)
        edges = np.unique(np.quantile(numbers, np.linspace(0.004, 0.996, QUANTILES), method="lower"))
        return cls(name, rounded_down(edges).tolist(), special, False, mark, clock)

    @property
    def size(self) -> int:
        return FIRST + len(self.special) + len(self.edges)

    def read(self, source: Source, values: pl.Series, now: Array) -> Array:
        if self.clock:
            return np.asarray((self.clock.starts(source, values).cast(pl.Float64).to_numpy() - now) / DAY)
        return as_numbers(source, values, self.decimal).to_numpy()

    def encode(self, numbers: Array, codes: Array, values: Array, shares: Array) -> None:
        """Fill in each number's code, its value (NaN if null or special) and its share of the next code."""
        _place(np.array(numbers, np.float64), *self._levels, codes, values, shares)

    @cached_property
    def _levels(self) -> tuple[Array, Array, Array]:
        special = np.array(self.special, np.float64)
        # A table of 32-bit floats holds 999999999 as 1e9.
        return np.array(self.edges), special, special.astype(np.float32).astype(np.float64)


@compiled
def _place(
    numbers: Array, edges: Array, special: Array, rounded: Array, codes: Array, values: Array, shares: Array
) -> None:
    for row in range(len(numbers)):
        number = numbers[row]
        code = NULL if number != number else PAD
        for at in range(len(special)):
            if number == special[at] or (number == rounded[at] and code == PAD):
                code = FIRST + at
        values[row] = min(max(number, -LARGEST), LARGEST) + 0.0 if code == PAD else np.nan
        share = 0.0
        if code == PAD and number == 0:
            code = ZERO
        elif code == PAD:
            below = 0
            for at in range(1, len(edges)):
                below += edges[at] <= number
            code = FIRST + len(special) + below
            if below + 1 < len(edges) and number > edges[below]:
                share = (number - edges[below]) / (edges[below + 1] - edges[below])
            if share * 255 + 0.5 >= 255:
                code, share = code + 1, 0.0
        codes[row] = code
        shares[row] = int(share * 255 + 0.5)


@dataclass(frozen=True)
class Category:
    name: str
    values: list[str]  # most widely shared first
    kind: Literal["category"] = "category"
    slots = 1

    @classmethod
    def learn(cls, source: Source, values: pl.Series, owners: Array) -> "Category":
        distinct, at = _distinct(values)
        common = _common(as_categories(distinct).gather(at), owners)
        return cls(source.names[values.name], common["value"].head(MAX_CATEGORIES).to_list())

    @property
    def size(self) -> int:
        return FIRST + len(self.values)

    def encode(self, values: pl.Series, codes: Array) -> None:
        distinct, at = _distinct(values)
        names = as_categories(distinct)
        if values.dtype.is_numeric():  # a code such as 02134 has lost its zeros
            names = names.replace(self._padded)
        if 0 < len(self.values) < 100 <= values.count() and not names.is_in(self.values).any():
            log.warning(
                "Column '%s' has none of the values that it had in training. Was it recoded?", self.name
            )
        known = names.replace_strict(
            list(self._codes), list(self._codes.values()), default=OTHER, return_dtype=pl.Int16
        )
        codes[:, 0] = np.where(names.is_null(), NULL, known.to_numpy())[at]

    def codes_of(self, value: Scalar) -> list[int]:
        """`encode`, for one value."""
        name = as_name(value).lower()
        name = name if isinstance(value, str) else self._padded.get(name, name)
        return [self._codes.get(name, OTHER) if name else NULL]

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {as_name(name): code for code, name in reversed([*enumerate(self.values, FIRST)])}

    @cached_property
    def _padded(self) -> dict[str, str]:
        padded = {name.lstrip("0") or "0": name for name in reversed(self.values) if name.isdigit()}
        return {bare: name for bare, name in padded.items() if bare not in self._codes}


@dataclass(frozen=True)
class Text:
    """Free text as byte-pair tokens, learnt only from words that several customers share."""

    name: str
    slots: int
    pieces: list[str]
    merges: list[tuple[str, str]]
    common: list[int]  # the codes that most customers have, for the trees to count
    kind: Literal["text"] = "text"

    @classmethod
    def learn(cls, source: Source, values: pl.Series, owners: Array) -> "Text":
        rows = pl.DataFrame({"text": _words(values), "owner": owners}).drop_nulls().unique().sort(pl.all())
        words = rows.with_columns(pl.col("text").str.split(" ")).explode("text")
        common = _common(words["text"], words["owner"].to_numpy()).head(20_000)
        tokenizer = _bpe(models.BPE())
        trainer = trainers.BpeTrainer(
            vocab_size=TEXT_VOCABULARY,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        weighted = (" ".join([word] * (1 + int(count**0.5))) for word, count in common.iter_rows())
        tokenizer.train_from_iterator(weighted, trainer)
        model = json.loads(tokenizer.to_str())["model"]
        pieces, merges = sorted(model["vocab"], key=model["vocab"].get), [tuple(m) for m in model["merges"]]
        name = source.names[values.name]
        codes = np.zeros((len(rows), TEXT_TOKENS), np.int16)
        cls(name, TEXT_TOKENS, pieces, merges, []).encode(rows["text"], codes)
        slots = max(1, int(np.quantile(np.append((codes != PAD).sum(1), 1), 0.95)))
        shared = _common(pl.Series(codes[:, :slots].ravel()), np.repeat(rows["owner"].to_numpy(), slots))
        telling = [code for code in shared["value"] if code >= FIRST and len(pieces[code - FIRST]) > 3]
        return cls(name, slots, pieces, merges, telling[:64])

    @property
    def size(self) -> int:
        return FIRST + len(self.pieces)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = _bpe(models.BPE({piece: at for at, piece in enumerate(self.pieces)}, self.merges))
        tokenizer.enable_truncation(self.slots)
        return tokenizer

    def encode(self, values: pl.Series, codes: Array) -> None:
        """No token spans a space, so each word is encoded once. Words repeat far more than texts do."""
        distinct, at = _distinct(values)
        texts = _words(distinct).str.split(" ").list.head(self.slots)
        words, which = _distinct(texts.explode().drop_nulls())
        encodings = self.tokenizer.encode_batch_fast((" " + words).to_list())
        ids = pl.Series([encoding.ids for encoding in encodings], dtype=pl.List(pl.Int16))
        of_texts, of_words = (offsets_of(own.list.len().fill_null(0).to_numpy()) for own in (texts, ids))
        pieces = (ids.explode().drop_nulls() + FIRST).to_numpy(writable=True)
        codes[:] = _strung(of_texts, which.astype(np.int64), of_words, pieces, self.slots)[at]

    def codes_of(self, value: Scalar) -> list[int]:
        """`encode`, for one value."""
        text = as_name(value).lower()[:TEXT_CHARACTERS]
        for pattern, replacement in _TIDIED.items():
            text = re.sub(pattern, replacement, text)
        codes = [FIRST + piece for piece in self.tokenizer.encode(text).ids] or [NULL]
        return codes + [PAD] * (self.slots - len(codes))


@compiled
def _strung(texts: Array, words: Array, starts: Array, pieces: Array, slots: int) -> Array:
    """The first pieces of each text. `texts` has offsets into `words`, and `starts` into `pieces`."""
    codes = np.full((len(texts) - 1, slots), PAD, np.int16)
    for text in range(len(codes)):
        codes[text, 0], slot = NULL, 0
        for word in words[texts[text] : texts[text + 1]]:
            for at in range(starts[word], min(starts[word + 1], starts[word] + slots - slot)):
                codes[text, slot], slot = pieces[at], slot + 1
    return codes


def _words(values: pl.Series) -> pl.Series:
    text = as_categories(values).str.slice(0, TEXT_CHARACTERS)
    for pattern, replacement in _TIDIED.items():
        text = text.str.replace_all(pattern, replacement)
    return text


def _bpe(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return tokenizer


Field = Number | Category | Text
