"""Files and folders on S3-style storage, with the part of `Path` that the package uses."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from ledgerformer.errors import InputError

# `Path` leaves one slash of the two, and the command line passes paths.
_ADDRESS = re.compile(r"([a-z][a-z0-9]+):/+(.*)", re.DOTALL)
UNFINISHED = ".unfinished"  # in a folder, while it is being uploaded
_SETTINGS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), ("AWS_REGION", "AWS_DEFAULT_REGION")


class Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True, order=True)
class Remote:
    key: PurePosixPath  # the bucket, then the object

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str | Path) -> "Remote":
        return Remote(PurePosixPath(os.path.normpath(self.key / name)))

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return ("s3:", *self.key.parts)

    @property
    def parent(self) -> "Remote":
        return Remote(self.key.parent)

    @property
    def parents(self) -> list["Remote"]:
        return [Remote(key) for key in self.key.parents[:-1]]

    def resolve(self) -> "Remote":
        return self

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return bool(self._info().type.name == "Directory")

    def stat(self) -> Stat:
        return Stat((info := self._info()).size or 0, info.mtime_ns or 0)

    def files(self) -> list["Remote"]:
        """All that lie below it, at any depth."""
        from pyarrow.fs import FileSelector

        with self._storage() as storage:
            found = storage.get_file_info(FileSelector(str(self.key), allow_not_found=True, recursive=True))
        return sorted(Remote(PurePosixPath(info.path)) for info in found if info.is_file)

    def iterdir(self) -> list["Remote"]:
        return sorted({self / file.key.relative_to(self.key).parts[0] for file in self.files()})

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        """For reading. `files.staged` writes."""
        with self._storage() as storage, storage.open_input_file(str(self.key)) as stream:
            yield stream

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def remove(self) -> None:
        with self._storage() as storage:
            (storage.delete_file if self.is_file() else storage.delete_dir)(str(self.key))

    def upload(self, draft: Path) -> None:
        """Become this file or folder."""
        from pyarrow.fs import copy_files

        if draft.is_file():
            with self._storage() as storage:
                copy_files(str(draft), str(self.key), destination_filesystem=storage)
            return
        # Manifests go last. A folder cannot be swapped at once, so an earlier one stays as it is until all
        # of the new one has arrived beside it.
        files = sorted((f for f in draft.rglob("*") if f.is_file()), key=lambda file: file.suffix == ".json")
        names, earlier = [file.relative_to(draft) for file in files], self.files()
        whole = any(file.suffix == ".json" for file in earlier)
        arrival = self.parent / f".{self.name}.{secrets.token_hex(4)}" if whole else self
        listed = "\n".join([*map(str, names), *self.unfinished()])
        with self._storage() as storage, storage.open_output_stream(str((self / UNFINISHED).key)) as marker:
            marker.write(listed.encode())
        for name in names:
            (arrival / name).upload(draft / name)
        with self._storage() as storage:
            for name in names if whole else ():
                storage.copy_file(str((arrival / name).key), str((self / name).key))
        spares = set(earlier) - {self / name for name in (*names, Path(UNFINISHED))}
        for spare in [*spares, *[arrival] * whole, self / UNFINISHED]:
            spare.remove()

    def unfinished(self) -> list[str]:
        """The names that an upload to this folder may have left, if it was cut short."""
        marker = self / UNFINISHED
        return [UNFINISHED, *marker.read_bytes().decode().splitlines()] if marker.is_file() else []

    def _info(self) -> Any:
        with self._storage() as storage:
            return storage.get_file_info(str(self.key))

    @contextmanager
    def _storage(self) -> Iterator[Any]:
        try:
            yield _client(*(next(filter(None, map(os.environ.get, names)), None) for names in _SETTINGS))
        except OSError as error:
            raise InputError(
                f"{self}: the storage failed ({' '.join(str(error).split())}). "
                "Check the path, the AWS credentials, AWS_REGION and AWS_ENDPOINT_URL."
            ) from None


@cache
def _client(endpoint: str | None, region: str | None) -> Any:
    from pyarrow.fs import S3FileSystem

    return S3FileSystem(endpoint_override=endpoint, region=region)


Location = Path | Remote
PathLike = str | os.PathLike[str] | Remote


def located(path: PathLike) -> Location:
    """A local path, or an `s3://bucket/key`."""
    if isinstance(path, Remote):
        return path
    if not (address := _ADDRESS.fullmatch(os.fspath(path))):
        return Path(path).expanduser()
    if address[1] != "s3" or not address[2]:
        raise InputError(f"{path}: expected a local path, or s3://bucket/key.")
    return Remote(PurePosixPath(address[2]))
