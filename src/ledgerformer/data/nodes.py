"""Everyone at either end of a stream's transfers, whether or not they have an example."""

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.joins import merged
from ledgerformer.data.keys import Join, key_names, loose


class Nodes:
    """Numbered in the order of their names, so that the choice of examples reorders no two of them."""

    def __init__(self, senders: Join, receivers: Join) -> None:
        source, keys, found = senders.source, senders.keys, list[pl.Series]()
        for batch in source.batches([senders.column, receivers.column]):
            self._exact = all(dtype == pl.String for dtype in batch.dtypes)
            for join in (senders, receivers):
                distinct = batch[join.column].unique()
                found = merged(
                    found, self._names(join, distinct.filter(join.codes(distinct) < 0)).drop_nulls()
                )
        self._others = pl.concat(found).unique().sort()
        names = pl.concat([keys.names["name"], self._others.alias("name")])
        order = names.to_frame().select(pl.arg_sort_by(loose(names), names)).to_series().to_numpy()
        node = np.argsort(order).astype(np.int32)
        # The last place takes -1, which stands for no key.
        self.of_keys, self._of_others = np.append(node[: len(keys)], np.int32(-1)), node[len(keys) :]
        self.count, self._sorted = len(node), names.gather(order)

    def name(self, node: int) -> str:
        return str(self._sorted[node]) if node < self.count else ""

    def codes(self, join: Join, values: pl.Series) -> Array:
        """Each value's node, or -1 for a null."""
        own = self.of_keys[join.codes(values)]
        names = self._names(join, values.filter(own < 0))
        others = names.replace_strict(self._others, self._of_others, default=-1, return_dtype=pl.Int32)
        own[own < 0] = others.to_numpy()
        return np.asarray(own)

    def _names(self, join: Join, values: pl.Series) -> pl.Series:
        names = key_names(join.source, values).alias("name")
        return names if self._exact else loose(names)
