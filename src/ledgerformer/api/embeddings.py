"""Embeddings as a frame, or streamed to a Parquet file."""

from collections.abc import Callable

import polars as pl
import pyarrow.parquet as pq

from ledgerformer.api.outputs import Frame, per_example, require_table_path
from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array
from ledgerformer.errors import InputError
from ledgerformer.files import staged
from ledgerformer.remote import PathLike, located
from ledgerformer.spec import Task

GROUP_ROWS = 20_000


def deliver(
    task: Task, compute: Callable[[], tuple[pl.DataFrame, Array, Array]], out: PathLike | None
) -> Frame | None:
    """`compute` gives the examples' index, their vectors, and whether the network saw each label."""
    if out is not None:
        if located(out).suffix.lower() != ".parquet":
            raise InputError(f"{out}: embeddings need a file whose name ends in .parquet.")
        require_table_path(located(out), task)
    with joined(task.train):
        index, vectors, seen = compute()
    if out is None:
        return per_example(task, index, embedding=vectors, label_seen=seen)
    with staged(located(out)) as draft:
        parts = (slice(start, start + GROUP_ROWS) for start in range(0, len(index), GROUP_ROWS))

        def table(part: slice) -> Frame:
            return per_example(None, index[part], embedding=vectors[part], label_seen=seen[part]).to_arrow()

        with pq.ParquetWriter(draft, table(slice(0, 0)).schema, use_dictionary=False) as writer:
            for part in parts:
                writer.write_table(table(part))
    return None
