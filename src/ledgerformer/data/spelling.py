"""Numbers, names and keys, however a table spells them."""

import re
import unicodedata

import polars as pl

from ledgerformer.data.source import Source

MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-"]
# What exports write for a missing key. Taken as a key, it would pool strangers' histories.
NO_KEY = [
    "",
    "NaN",
    "nan",
    "NULL",
    "null",
    "None",
    "n/a",
    "N/A",
    "<NA>",
    "\\N",
    "#N/A",
    "#REF!",
    "#VALUE!",
    "#DIV/0!",
]
HABIT = 10  # so many distinct values show that a file is spelt otherwise than in training
Scalar = str | int | float | bool | None
ZEROS = re.compile(r"^0+(\d+)$")  # that a key loses in a column of integers
_WHOLE = re.compile(r"^(-?\d+)\.0+$")
_GROUPING = "[ \u00a0\u202f']"
_PATTERNS = {
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$",
}


def tidy(text: pl.Series) -> pl.Series:
    """Lower-case text without padding; the usual spellings of "no value" become null."""
    text = text.str.strip_chars().str.to_lowercase()
    return text.set(text.is_in(MISSING).fill_null(False), None)


def as_names(values: pl.Series) -> pl.Series:
    """Values as text, so that 7, 7.0 and "7" are one name, as are the Unicode forms of a letter."""
    return values.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.replace(_WHOLE.pattern, "${1}")


def as_name(value: Scalar) -> str:
    """`as_names`, for one value. A null is empty."""
    if isinstance(value, float) and not 1e-4 < abs(value) < 1e15:  # Python would write these otherwise
        value = pl.Series([value]).cast(pl.String)[0]
    name = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    name = unicodedata.normalize("NFKC", name).strip()
    return _WHOLE.sub(r"\1", name) if name.endswith("0") else name


def as_categories(values: pl.Series) -> pl.Series:
    """Names without letter case. Only an empty one is null: "NA" and "none" may mean something."""
    names = as_names(values).str.to_lowercase()
    return names.set((names == "").fill_null(False), None)


def _bare(text: pl.Series) -> pl.Series:
    """Drop currency signs and grouping spaces, and move an accountant's minus to the front."""
    return (
        tidy(text.str.normalize("NFKC"))
        .str.replace_all(rf"[\p{{Sc}}%]|{_GROUPING}", "")
        .str.replace("\u2212", "-")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )


def number_share(text: pl.Series) -> float:
    """The share of these values that read as numbers under either decimal mark."""
    bare = _bare(text).drop_nulls()
    return int(bare.str.contains("|".join(_PATTERNS.values())).sum()) / max(len(bare), 1)


def decimal_mark(source: Source, values: pl.Series, learnt: str | None = None) -> str | None:
    """The decimal mark of a column of text, or None if it does not matter.

    `learnt` is the mark that the column had in training. It settles values such as 1,234.
    """
    if source.table.decimal or values.dtype != pl.String:
        return source.table.decimal
    bare = _bare(values.filter(values.str.contains("[.,]")).unique())
    point, comma = (bare.str.contains(pattern) for pattern in _PATTERNS.values())
    only = {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}
    likelier = max(only, key=only.__getitem__)
    # One stray row must not change how others are read: reading it by the learnt mark will name it.
    if learnt and (only[learnt] or only[likelier] < min(HABIT, len(bare)) or not len(bare)):
        return learnt
    if only[likelier] or not point.any():
        return likelier if only[likelier] else None
    if source.separator != ";" and not bare.str.contains(",").any():
        return "."
    raise source.problem(
        values.name,
        f"'{bare.min()!s}' may hold a decimal mark or a thousands mark. "
        f"Set {source.place}.decimal to '.' or ','.",
    )


def as_numbers(source: Source, values: pl.Series, mark: str | None = None) -> pl.Series:
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64)
    if values.dtype != pl.String:
        raise source.problem(values.name, f"expected numbers, found {values.dtype}. Check the column.")
    mark = decimal_mark(source, values, mark) or "."
    quick = values.cast(pl.Float64, strict=False)
    if mark == "." and quick.null_count() == values.null_count():
        return quick.fill_nan(None)
    bare = _bare(values)
    if len(unread := values.filter(~bare.str.contains(_PATTERNS[mark]))):
        raise source.problem(
            values.name,
            f"'{unread[0][:40]}' is not a number with the decimal mark '{mark}'. "
            f"Correct it, or set {source.place}.decimal or {source.place}.kinds.",
        )
    return bare.str.replace_all("," if mark == "." else r"\.", "").str.replace(",", ".").cast(pl.Float64)
