"""A pandas frame as a Polars one."""

from numbers import Number
from typing import Any

import polars as pl
import pyarrow as pa

from ledgerformer.errors import InputError


def from_pandas(frame: Any, title: str) -> pl.DataFrame:
    columns = []
    for name, values in frame.items():
        try:
            columns.append(pl.Series(str(name), pl.from_pandas(_typed(values))))
        except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{title}, column '{name}': cannot be read ({cause}). Convert or drop it."
            ) from None
    return pl.DataFrame(columns)


def _typed(values: Any) -> Any:
    if hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    if getattr(values.dtype, "tz", None):
        return values.dt.tz_convert("UTC")
    if values.dtype != object:
        return values
    # Values of mixed types become text, which is read like a CSV's. Arrow would cut times down to dates.
    present = values.dropna()
    kinds = set(map(type, present))
    numeric = all(issubclass(kind, Number) for kind in kinds)
    if (len(kinds) > 1 and not numeric) or (numeric and len(present) and present.abs().max() >= 2**63):
        return values.astype(str).where(values.notna())
    return values
