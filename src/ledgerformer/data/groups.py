"""Columns that only the report reads: groups of examples, and figures beside them."""

from itertools import pairwise

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array, rounded_down
from ledgerformer.data.dataset import Schema
from ledgerformer.data.labels import naturally
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spelling import as_categories, as_numbers, number_share
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError, suggest

MOST_GROUPS, FEWEST_CUSTOMERS = 12, 10
OTHERS, MISSING = "(others)", "(missing)"


def column_for(tables: Tables, schema: Schema, name: str, role: str) -> tuple[Source, pl.Series]:
    """One value for each example, from the examples or else from the profile as it stood."""
    column, profile = fold(name), tables.profile
    if column in tables.source.names:
        return tables.source, tables.source.read([column]).to_series()
    if profile and schema.profile and column in profile.source.names:
        return profile.source, profile.rows_for_examples(
            [column], schema.profile.clocks.get("time"), tables.as_of
        ).to_series()
    names = [*tables.source.names.values(), *(profile.source.names.values() if profile else ())]
    raise InputError(
        f"{role}: neither the examples nor the profile has a column '{name}'. {suggest(name, names)}"
    )


def groups_of(source: Source, values: pl.Series, customers: Array) -> dict[str, Array]:
    """Masks by name. Many numbers are cut into fifths, and a group that could point to a person is pooled."""
    if values.dtype.is_nested():
        raise source.problem(values.name, f"a column of {values.dtype} cannot name groups.")
    names, order = as_categories(values), None
    numeric = values.dtype.is_numeric() or (values.dtype == pl.String and number_share(values) == 1)
    if names.n_unique() > MOST_GROUPS and (numeric or values.dtype in (pl.Date, pl.Datetime)):
        numbers = (as_numbers(source, values) if numeric else values.dt.year().cast(pl.Float64)).to_numpy()
        names, order = _fifths(numbers)
    table = pl.DataFrame({"name": names.fill_null(MISSING), "customer": customers})
    sizes = table.group_by("name").n_unique().filter(pl.col("customer") >= FEWEST_CUSTOMERS)
    kept = sizes.sort("customer", "name", descending=[True, False])["name"].head(MOST_GROUPS).to_list()
    groups = {name: (table["name"] == name).to_numpy() for name in sorted(kept, key=naturally)}
    groups = {name: groups[name] for name in order or () if name in groups} | groups
    rest = ~table["name"].is_in(kept).to_numpy()
    return groups | ({OTHERS: rest} if len(np.unique(customers[rest])) >= FEWEST_CUSTOMERS else {})


def _fifths(numbers: Array) -> tuple[pl.Series, list[str]]:
    """Each number's group, and the groups in order. A value that fills a fifth stands alone."""
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    common = values[counts.argmax()] if counts.max() > counts.sum() / 5 else np.nan
    others = numbers[np.isfinite(numbers) & (numbers != common)]
    cuts = rounded_down(np.unique(np.quantile(others, [0.2, 0.4, 0.6, 0.8], method="lower")))
    ends = [f"{cut:,.12g}" for cut in cuts]
    order = [f"under {ends[0]}", *(f"{a} to under {b}" for a, b in pairwise(ends)), f"{ends[-1]} or more"]
    order.append(f"exactly {common:,.12g}")
    group = np.where(numbers == common, len(order) - 1, np.searchsorted(cuts, numbers, side="right"))
    return pl.Series(order).gather(group).set(pl.Series(np.isnan(numbers)), None), order
