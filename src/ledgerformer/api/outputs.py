"""Outputs in the form of their inputs, and files that they may be written to."""

import re
from typing import Any

import polars as pl

from ledgerformer.data.listing import list_files, matches
from ledgerformer.data.source import Source, fold
from ledgerformer.errors import InputError
from ledgerformer.files import staged
from ledgerformer.remote import Location
from ledgerformer.spec import Table, Task

Frame = Any  # pandas if the examples are, and otherwise Polars
IMPORTANCE = ["stream", "field", "importance", "low", "high"]
_OUTPUT = re.compile(
    r"score(_.*)?|(top|within|reason)_\d.*|if_control|if_treated|embedding|label_seen|part|fold|"
    r"reasons|reference|contributions|explains"
)


def per_example(task: Task | None, index: pl.DataFrame, /, **columns: Any) -> Frame:
    """One row for each example, in input order. Without a task, it is a Polars frame."""
    for name in index.columns:
        if fold(name) in map(fold, columns):
            raise InputError(f"The examples' column '{name}' has the name of an output column. Rename it.")
    frame = index.with_columns(pl.Series(name, values) for name, values in columns.items())
    given = task.examples.path if task and task.examples else frame
    return (
        frame
        if isinstance(given, Location | pl.DataFrame | pl.LazyFrame)
        else frame.to_pandas().set_axis(given.index)
    )


def require_table_path(path: Location, task: Task) -> None:
    """Refuse to write a table over the task's own, or where the task would read it as one of its parts."""
    if path.suffix.lower() not in (".parquet", ".csv") or path.is_dir():
        raise InputError(f"{path}: expected the name of a file that ends in .parquet or .csv.")
    for source in (table.path for table in task.tables if isinstance(table.path, Location)):
        target = path.resolve()
        read = target in {file.resolve() for file in list_files(source)}
        if read or source.resolve() in target.parents or matches(target.parts, source.resolve().parts):
            raise InputError(
                f"{path}: the task reads {source}, and this file would change it. Choose another path."
            )
    if path.exists() and (columns := _columns(path)) and not _is_output(columns, task):
        raise InputError(f"{path} holds another table, which would be lost. Choose another path.")


def require_page_path(path: Location) -> None:
    if path.suffix.lower() != ".html" or path.is_dir():
        raise InputError(f"{path}: expected the name of a file that ends in .html.")
    if path.exists() and b'content="ledgerformer applicant"' not in path.read_bytes()[:1_000]:
        raise InputError(f"{path} holds another page, which would be lost. Choose another path.")


def _is_output(columns: list[str], task: Task) -> bool:
    """Whether it has output columns, and beside them only what says which example a row is."""
    roles = (getattr(task.examples, role, None) for role in ("id", "key", "time"))
    index = {
        fold(name) for name in (*roles, *(table.key for table in task.tables), "as_of", "cut_off") if name
    }
    others = [name for name in columns if not _OUTPUT.fullmatch(name)]
    return columns == IMPORTANCE or (1 < len(others) < len(columns) and index.issuperset(others))


def _columns(path: Location) -> list[str]:
    try:
        return list(Source(Table(path, key=""), "").names)
    except InputError:
        return []


def write_table(frame: pl.DataFrame, path: Location, metadata: dict[str, str] | None = None) -> None:
    with staged(path) as draft:
        if path.suffix.lower() == ".parquet":
            frame.write_parquet(draft, metadata=metadata)
        else:
            # A spreadsheet would run a key that starts like a formula.
            text = pl.selectors.string()
            safe = (
                pl.when(text.str.contains(r"^-?\d+$"))
                .then(text)
                .otherwise(text.str.replace(r"^([=+@\t\r-])", "'$1"))
            )
            frame.with_columns(safe).write_csv(draft)
