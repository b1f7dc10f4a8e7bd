"""Each stream's layout and store, kept in `train.prepared` under a hash of all that shaped them."""

import hashlib
import json
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from ledgerformer.data.arrays import Array, on_disk
from ledgerformer.data.events import Layout, Reader
from ledgerformer.data.source import Source
from ledgerformer.data.store import Store
from ledgerformer.errors import InputError
from ledgerformer.files import remove, staged
from ledgerformer.remote import Location
from ledgerformer.spec import TrainOptions

log = logging.getLogger("ledgerformer")
INDEX = "arrays.json"
PIECE = 2**24  # bytes
Arrays = dict[str, Array]


class Prepared:
    """Without that folder, it keeps nothing."""

    def __init__(self, options: TrainOptions) -> None:
        self.options = options

    def layout(self, reader: Reader, *arguments: Any) -> Layout:
        """`reader.learn(*arguments)`"""
        if not self.options.prepared:
            return reader.learn(*arguments)

        def learn() -> Arrays:
            return {"layout": np.frombuffer(_text(reader.learn(*arguments)), np.uint8)}

        found = self._kept(reader, ["layout", *arguments], learn)["layout"].tobytes()
        return TypeAdapter(Layout).validate_python(json.loads(found))

    def store(self, reader: Reader, layout: Layout, lookback: str | None) -> Store:
        def build() -> Arrays:
            keys, zone = (
                reader.nodes.count + 1 if reader.nodes else len(reader.keys),
                layout.clocks["time"].zone,
            )
            rows = reader.encoded(layout, self.options)
            store = Store.build(rows, keys, lookback, zone, reader.attached, self.options)
            return store.columns | {"offsets": store.offsets}

        kept = (
            self._kept(reader, ["store", _text(layout), lookback], build)
            if self.options.prepared
            else build()
        )
        return Store.of(kept, lookback)

    def _kept(self, reader: Reader, settings: list[Any], make: Callable[[], Arrays]) -> Arrays:
        source, keys, root = reader.source, reader.keys, self.options.prepared
        assert root is not None
        joins = {f"found{at}": own for at, own in enumerate(filter(None, [reader.join, reader.other]))}
        table, content = (
            _hash(source.place, [str(source.table.path.resolve())] if source.files else []),
            _content(source),
        )
        reading = source.table.model_dump_json(exclude={"path"}), reader.attached, list(joins), _code()
        use = _hash(*settings, *reading, keys.is_text, keys.names["name"].hash().to_numpy())
        folder = root / f"{table}-{content}-{use}"
        if (arrays := _load(folder)) is not None:
            reader.rows, reader.join.sample = json.loads(arrays["read"].tobytes())
            for name, join in joins.items():
                join.found |= arrays[name]
            return arrays
        arrays = make()
        if source.changed():
            raise InputError(f"{source.title}: it changed while it was being read. Run the command again.")
        read = np.frombuffer(json.dumps([reader.rows, reader.join.sample]).encode(), np.uint8)
        _save(folder, arrays | {"read": read} | {name: join.found for name, join in joins.items()})
        for other in list(root.iterdir()):  # of this table as it was before, whole or cut short
            if re.fullmatch(rf"\.?{table}-(?!{content})[0-9a-f]{{24}}-[0-9a-f]{{24}}(\.\w+)?", other.name):
                remove(other)
        return arrays


def _text(layout: Layout) -> bytes:
    return json.dumps(TypeAdapter(Layout).dump_python(layout)).encode()


def _hash(*parts: Any) -> str:
    digests = (
        hashlib.sha256(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode()
        )
        for part in parts
    )
    return hashlib.sha256(b"".join(own.digest() for own in digests)).hexdigest()[:24]


def _content(source: Source) -> str:
    """Paths count beside the bytes, as a partition's folder holds the value of a column."""
    paths = [
        str(file.absolute() if isinstance(file, Path) else file) for file in source.files
    ]  # not through links
    return _hash(source.digest(), paths, source.frame.collect_schema(), source.names)


@cache
def _code() -> str:
    """Another release may read or hash a value differently."""
    return _hash(pl.__version__, *(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1).view(np.uint8)
    return (flat[at : at + PIECE] for at in range(0, len(flat), PIECE))


def _save(folder: Location, arrays: Arrays) -> None:
    index = {}
    if folder.exists():  # it could not be read
        remove(folder)
    with staged(folder) as draft:
        draft.mkdir(mode=0o700)  # it holds customers' events
        for name, array in arrays.items():
            with (draft / f"{name}.bin").open("wb") as file:
                check = zlib.crc32(f"{array.dtype.str}{array.shape}".encode())
                for piece in _pieces(array):
                    file.write(piece.data)
                    check = zlib.crc32(piece.data, check)
            index[name] = array.dtype.str, array.shape, check
        (draft / INDEX).write_text(json.dumps(index))


def _load(folder: Location) -> Arrays | None:
    if not (folder / INDEX).exists():
        return None
    try:
        index = json.loads((folder / INDEX).read_bytes())
        return {name: _array(folder / f"{name}.bin", *about) for name, about in index.items()}
    except (OSError, ValueError, TypeError):
        log.warning("%s cannot be read, so it is prepared again.", folder)
        return None


def _array(path: Location, dtype: str, shape: list[int], wanted: int) -> Array:
    """A copy, so that another run may replace the folder meanwhile."""
    array = on_disk(tuple(shape), dtype)
    check = zlib.crc32(f"{dtype}{array.shape}".encode())
    with path.open("rb") as file:
        for piece in _pieces(array):
            piece[:] = np.frombuffer(file.read(len(piece)), np.uint8)
            check = zlib.crc32(piece.data, check)
    if check != wanted:
        raise ValueError(path)
    return array
