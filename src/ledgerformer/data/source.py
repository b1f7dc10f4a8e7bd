"""A table as users hand it over: files, a folder, a glob or a frame."""

import csv
import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa

from ledgerformer.data.frames import from_pandas
from ledgerformer.data.listing import SUFFIXES, list_files
from ledgerformer.errors import InputError, suggest
from ledgerformer.remote import Location
from ledgerformer.spec import Table

BATCH_ROWS = 500_000
MAX_COLUMNS = 5_000
HEADER_LINES = 30  # how far down a file the header may stand


def fold(name: str) -> str:
    """Column names match whatever their letter case and padding."""
    return name.strip().lower()


class Source:
    """A lazily read table. Its columns carry folded names, and `names` maps those to the user's own."""

    def __init__(self, table: Table, place: str) -> None:
        self.table, self.place = table, place
        self.files = list_files(table.path) if isinstance(table.path, Location) else []
        self.title = str(table.path) if self.files else f"the frame of {place}"
        self.separator: str | None = None  # set for CSV, where every value is text
        self._digest: str | None = None
        self._digested: list[tuple[int, int]] = []
        with self._reading():
            frame = self._scan() if self.files else self._wrap(table.path)
            schema = frame.collect_schema()
        if len(schema) > MAX_COLUMNS:
            raise InputError(f"{self.title}: {len(schema):,} columns; the limit is {MAX_COLUMNS:,}.")
        self.names = self._distinct(schema)
        self.frame = frame.select(_plain(at, name, dtype) for at, (name, dtype) in enumerate(schema.items()))
        if self.separator:
            self.frame = self.frame.filter(
                pl.any_horizontal(
                    pl.selectors.string().str.contains(r"\S"), (~pl.selectors.string()).is_not_null()
                )
            )

    def __getstate__(self) -> dict[str, Any]:
        """A worker is handed its rows, and needs of their source only how to read and name them."""
        return vars(self) | {"frame": None, "table": self.table.model_copy(update={"path": None})}

    def column(self, name: str, role: str) -> str:
        """The folded name of a column that must exist."""
        if fold(name) not in self.names:
            raise InputError(
                f"{self.title}: no column '{name}' for {self.place}.{role}. "
                f"{suggest(name, self.names.values())}"
            )
        return fold(name)

    def problem(self, column: str, cause: str) -> InputError:
        return InputError(f"{self.title}, column '{self.names.get(column, column)}': {cause}")

    def batches(self, columns: Iterable[str], least: int = 0) -> Iterator[pl.DataFrame]:
        """The rows in order, a bounded number at a time. An empty table gives one empty batch."""
        frame = self.frame.select(pl.selectors.by_name(*dict.fromkeys(columns)))
        with self._reading():
            empty = True
            for batch in frame.collect_batches(chunk_size=max(BATCH_ROWS, least)):
                empty = False
                yield batch
            if empty:
                yield frame.clear().collect()

    def read(self, columns: Iterable[str]) -> pl.DataFrame:
        return pl.concat(self.batches(columns), rechunk=True)

    def digest(self) -> str:
        """SHA-256 of the files' bytes or, for a frame, of its rows' hashes."""
        if self._digest is None:
            digest, self._digested = hashlib.sha256(), self._marks()
            for file in self.files:
                with file.open("rb") as stream:
                    hashlib.file_digest(stream, lambda: digest)  # type: ignore[call-overload]
            for batch in () if self.files else self.batches(self.frame.collect_schema()):
                digest.update(batch.select(~pl.selectors.object()).hash_rows().to_numpy().tobytes())
            self._digest = digest.hexdigest()
        return self._digest

    def changed(self) -> bool:
        """Whether a file has been written to since `digest` read it."""
        return self._marks() != self._digested

    def _marks(self) -> list[tuple[int, int]]:
        with self._reading():
            return [(stat.st_size, stat.st_mtime_ns) for stat in (file.stat() for file in self.files)]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise InputError(f"{self.title}: not UTF-8 text. Save it as UTF-8 CSV, or as Parquet.") from None
        except (pl.exceptions.PolarsError, pa.ArrowException, OSError, csv.Error) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{self.title}: cannot be read ({cause}). Export the table again.") from None

    def _distinct(self, names: Iterable[str]) -> dict[str, str]:
        folded: dict[str, str] = {}
        for name in names:
            if fold(name) in folded:
                raise InputError(f"{self.title}: two columns are called '{name}'. Rename one.")
            folded[fold(name)] = name.strip()
        return folded

    def _wrap(self, frame: Any) -> pl.LazyFrame:
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            return frame.lazy()
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        self._distinct(map(str, frame.columns))
        return from_pandas(frame, self.title).lazy()

    def _scan(self) -> pl.LazyFrame:
        partitioned = self.table.path.is_dir()
        frames = [self._scan_file(file, partitioned) for file in self.files]
        # Parts may spell and order their columns differently, but must hold the same ones.
        spelling = self._distinct(frames[0].collect_schema())
        for at, (file, frame) in enumerate(zip(self.files, frames, strict=True)):
            own = self._distinct(frame.collect_schema())
            if odd := sorted(own.keys() ^ spelling.keys()):
                raise InputError(
                    f"{file} and {self.files[0]} differ in column '{odd[0]}'. "
                    "Give all parts the same columns."
                )
            frames[at] = frame.rename(lambda name: spelling[fold(name)])
        schemas = [frame.collect_schema() for frame in frames]
        for name in schemas[0]:
            types = {schema[name].base_type() for schema in schemas if name in schema} - {pl.Null}
            if len(types) > 1 and types & {pl.Date, pl.Datetime}:
                raise InputError(
                    f"{self.title}: its parts store the times in '{name}' differently. Give them one type."
                )
        return pl.concat(frames, how="diagonal_relaxed")

    def _scan_file(self, file: Location, partitioned: bool) -> pl.LazyFrame:
        if file.suffix.lower() in SUFFIXES[:2]:
            return pl.scan_parquet(str(file), glob=False, hive_partitioning=partitioned)
        if file.suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{file}: not a Parquet or CSV file. Its name must end in {', '.join(SUFFIXES)}."
            )
        self.separator, line, cells, end = _find_header(file, self.table.key)
        self._distinct(cell for cell in cells if cell.strip())
        frame = pl.scan_csv(
            str(file), separator=self.separator, eol_char=end, skip_lines=line, infer_schema=False, glob=False
        )
        # A column without a name is a row number or a trailing separator.
        return frame.select(pl.nth([at for at, cell in enumerate(cells) if cell.strip()]))


def _find_header(file: Location, key: str) -> tuple[str, int, list[str], str]:
    """The separator, the header's line and cells, and the line end.

    The header is the first wide line that names the key or, failing that, the first widest line.
    """
    with file.open("rb") as raw, io.TextIOWrapper(raw, encoding="utf-8-sig") as stream:
        lines, end = list(islice(stream, HEADER_LINES)), "\r" if stream.newlines == "\r" else "\n"
    if not "".join(lines).strip():
        raise InputError(f"{file}: the file is empty. It needs at least a header.")
    readings = []
    for separator in ",;\t|":
        rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
        widths = [max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0) for cells in rows]
        wide = [at for at, width in enumerate(widths) if 2 * width > max(widths) > 1]
        named = [at for at in wide if key and fold(key) in map(fold, rows[at])]
        at = named[0] if named else widths.index(max(widths))
        readings.append(((bool(named), len(wide), max(widths)), (separator, at, rows[at], end)))
    return max(readings, key=lambda reading: reading[0])[1]


def _plain(at: int, name: str, dtype: pl.DataType) -> pl.Expr:
    """Reduce the ways of storing a value to text, numbers, booleans and times."""
    column = pl.nth(at)
    if dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Time):
        column = column.cast(pl.String)
    elif isinstance(dtype, pl.Decimal):
        column = column.cast(pl.Float64 if dtype.scale else pl.Int64)
    elif dtype == pl.Int128:
        column = column.cast(pl.Int64)
    elif dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    elif dtype.is_float():
        column = column.fill_nan(None)
    return column.alias(fold(name))
