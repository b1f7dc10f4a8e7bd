"""Objects of any size on their way to a worker. They are pickled for that journey only, and never kept."""

import mmap
import pickle
import tempfile
from typing import Any, Generic, TypeVar

import ray

T = TypeVar("T")
SMALL, PIECE = 2**16, 2**26  # bytes


class Parcel(Generic[T]):
    """Large arrays travel in pieces, and arrive in nameless files, so neither end holds them in memory."""

    def __init__(self, content: T) -> None:
        self.arrays: list[list[Any]] = []
        rest = ray.cloudpickle.dumps(content, 5, self._in_band)  # type: ignore[no-untyped-call]
        self.rest = ray.put(rest)

    def _in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if len(raw := buffer.raw()) > SMALL:
            self.arrays.append([ray.put(bytes(raw[at : at + PIECE])) for at in range(0, len(raw), PIECE)])
        return len(raw) <= SMALL

    def open(self) -> T:
        content: T = pickle.loads(ray.get(self.rest), buffers=map(_assembled, self.arrays))
        return content


def _assembled(pieces: list[Any]) -> bytearray | mmap.mmap:
    if len(pieces) == 1:
        return bytearray(ray.get(pieces[0]))
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            file.write(ray.get(piece))
        file.flush()
        return mmap.mmap(file.fileno(), 0)
