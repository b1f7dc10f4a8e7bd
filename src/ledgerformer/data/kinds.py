"""Which columns are inputs, and whether each is a number, category, text, date or id."""

import re

import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.clocks import date_share
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spelling import as_categories, number_share, tidy
from ledgerformer.spec import Kind

_ID_NAME = re.compile(
    r"(?i:(^|[_\W])(id|uuid|guid|key|index|iban|ssn|email|phone|"
    r"(account|card|customer|loan|row|phone)[_ ]?(no|number))$)"
    r"|[a-z](Id|ID)$|^(?i:id[_ ]|unnamed: \d|__index_level|(sk_)id_)"
)
FEW = 20  # a column with no more distinct values than this is never taken for an id or for text


def infer_kind(source: Source, values: pl.Series, owners: Array) -> Kind:
    """The kind that the task declares for this column, or else the one that its name and values suggest."""
    declared = {fold(name): kind for name, kind in source.table.kinds.items()}
    named_as_id = bool(_ID_NAME.search(source.names[values.name]))
    plain = values.dtype.is_numeric() or values.dtype.is_temporal() or values.dtype in (pl.String, pl.Boolean)
    if not plain and declared.get(values.name, "id" if named_as_id else "") != "id":
        raise source.problem(
            values.name, f"a column of {values.dtype} cannot be an input. List it in {source.place}.ignore."
        )
    if values.name in declared:
        return declared[values.name]
    if values.name in map(fold, source.table.special):
        return "number"
    if named_as_id and not (plain and _is_measure(values)):
        return "id"
    if values.dtype.is_temporal():
        return "date"
    if values.dtype == pl.Boolean:
        return "category"
    if values.dtype.is_numeric():
        return "id" if _is_serial(values, owners) else "number"
    return _kind_of_text(source, values, owners)


def _is_measure(values: pl.Series) -> bool:
    """Flags and fractions are no ids, whatever they are called: has_phone, affordability_index."""
    names = as_categories(values.drop_nulls().head(10_000).unique())
    flags = names.is_in(["0", "1", "true", "false", "yes", "no", "y", "n"]).all()
    return len(names) > 0 and (flags or names.str.contains(r"^-?\d*[.,]\d+$").sum() > len(names) / 2)


def _is_serial(values: pl.Series, owners: Array) -> bool:
    """Whole numbers that no two customers share, and that are either close together or very long."""
    values = values.cast(pl.Float64, strict=False)
    if (values != values.round()).any():
        return False
    values = pl.DataFrame({"value": values, "owner": owners}).drop_nulls().unique()["value"]
    if len(values) <= 5 * FEW or not values.is_unique().all():
        return False
    steps = values.sort().diff().drop_nulls()
    return (steps == 1).sum() > 0.6 * len(steps) or (values > 1e11).all()


def _kind_of_text(source: Source, values: pl.Series, owners: Array) -> Kind:
    present = tidy(values).drop_nulls()
    distinct = present.unique()
    if distinct.is_empty():
        return "category"
    # A few strays among many dates or numbers are mistakes, which reading the column will name.
    enough = 0.9 if len(distinct) > FEW else 1.0
    if (
        date_share(distinct.filter(~distinct.str.contains(r"^\d+$"))) >= enough
        and number_share(distinct) < 0.5
    ):
        return "date"
    # Digits are a code if they have leading zeros, or if a typed table stores them as text.
    is_code = distinct.str.contains(r"^0\d+$").any() or (
        not source.separator and distinct.str.contains(r"^\d+$").sum() > len(distinct) / 2
    )
    if number_share(distinct) >= enough and not is_code:
        return "id" if _is_serial(values.str.strip_chars(), owners) else "number"
    names = as_categories(distinct)
    if len(names) > FEW and names.str.contains(r"\S\s+\S").sum() > len(names) / 2:
        return "text" if len(names) > 500 or len(names) > len(present) / 10 else "category"
    return "id" if len(names) > max(FEW, 0.9 * len(present)) else "category"
