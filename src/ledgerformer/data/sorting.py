"""Columns that may not fit in memory, cut into shards of whole keys."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from ledgerformer.data.arrays import Array, Spool, offsets_of, pack, ranges
from ledgerformer.data.spans import Columns

CHUNK_ROWS = 1_000_000


def sharded(batches: Iterable[Columns], keys: int) -> tuple[Array, Iterator[Columns]]:
    """Each key's count of rows, and the shards in key order.

    Each batch goes to disk in key order, so a shard is one stretch of each, and can be sorted alone.
    """
    spools: dict[str, Spool] = defaultdict(Spool)
    counts, sizes = np.zeros(keys, np.int64), []
    for rows in batches:
        counts += np.bincount(rows["key"], minlength=keys)
        order = np.argsort(rows["key"])
        sizes.append(len(order))
        for name, values in rows.items():
            spools[name].append(values.take(order, axis=0))
    firsts = [*(chunk.start for chunk in pack(counts, CHUNK_ROWS) or [slice(0, 0)]), keys]
    stretches = zip(offsets_of(np.array(sizes)), sizes, strict=False)
    cuts = np.array(
        [at + spools["key"].mapped()[at : at + size].searchsorted(firsts) for at, size in stretches]
    )

    def shards() -> Iterator[Columns]:
        for at in range(len(firsts) - 1):
            rows = ranges(cuts[:, at], cuts[:, at + 1] - cuts[:, at])
            # Mapped anew each time, so that what has been read does not stay resident.
            yield {name: spool.mapped().take(rows, axis=0) for name, spool in spools.items()}

    return counts, shards()


def end_to_end(parts: Iterable[Columns]) -> Columns:
    spools: dict[str, Spool] = defaultdict(Spool)
    for part in parts:
        for name, values in part.items():
            spools[name].append(values)
    return {name: spool.mapped() for name, spool in spools.items()}
