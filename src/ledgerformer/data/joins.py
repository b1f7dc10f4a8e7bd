"""Keys across many batches. In an unsorted table, every batch names most of them again."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ledgerformer.data.keys import Join

UNSEEN = -2


class Remembering(Join):
    """Matches each distinct value once."""

    _values: pl.Series | None = None
    _codes: pl.Series

    def codes(self, values: pl.Series) -> NDArray[np.int32]:
        if self._values is None or self._values.dtype != values.dtype:
            self._values = values.unique()
            self._codes = pl.Series(super().codes(self._values))
        codes = self._recalled(values, self._values)
        if len(new := values.filter(codes == UNSEEN).unique()):
            self._codes = pl.concat([self._codes, pl.Series(super().codes(new))], rechunk=True)
            self._values = pl.concat([self._values, new], rechunk=True)
            codes = self._recalled(values, self._values)
        return codes

    def _recalled(self, values: pl.Series, known: pl.Series) -> NDArray[np.int32]:
        codes = values.replace_strict(known, self._codes, default=UNSEEN, return_dtype=pl.Int32)
        return codes.to_numpy(writable=True)


def merged(found: list[pl.Series], more: pl.Series) -> list[pl.Series]:
    """Add some values to lists of them, and drop the repeats whenever they may have doubled."""
    found = [*found, more]
    return [pl.concat(found).unique()] if sum(map(len, found)) > 2 * len(found[0]) else found
