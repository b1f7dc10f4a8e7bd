"""Two stores of bytes by key, with the same three calls: LMDB for one host, and Redis for several."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import lmdb

from ledgerformer.errors import InputError
from ledgerformer.files import require_free

Get = Callable[[Sequence[bytes]], list[bytes | None]]  # the values of one moment
Changes = dict[bytes, bytes | None]  # None deletes
Job = Callable[[Get], Changes]  # it may be run again, if what it read has changed

MAP_BYTES = 2**42  # of address space. The file grows only as it fills
PREFIX, TIMEOUT, PAGE = b"ledgerformer:", 2.0, 1_000
_OPEN: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()  # a process may open a file once
_OPENING = threading.Lock()


class Unavailable(InputError):
    """The store cannot be reached, or cannot take more."""


class Lmdb:
    embedded = True

    def __init__(self, folder: Path, create: bool) -> None:
        self.title, data = str(folder), folder / "data.mdb"
        if not (create or data.exists()):
            raise InputError(f"{folder}: there is no store. `refresh` writes one.")
        if not data.exists():
            require_free(folder, [folder / "lock.mdb"])
            folder.mkdir(0o700, parents=True, exist_ok=True)
        with _OPENING, self._reaching():
            self._env: Any = _OPEN.get((os.getpid(), data.stat().st_ino)) if data.exists() else None
            if self._env is None:
                self._env = lmdb.open(str(folder), MAP_BYTES, mode=0o700, max_readers=2_048, readahead=False)
                self._env.reader_check()  # a killed reader would keep old pages from being used again
                _OPEN[os.getpid(), data.stat().st_ino] = self._env

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        try:
            with self._env.begin() as reading:
                return [reading.get(key) for key in keys]
        except lmdb.Error as error:
            raise self._problem(error) from None

    def change(self, job: Job) -> None:
        """It is on disk when this returns."""
        with self._reaching(), self._env.begin(write=True) as writing:
            for key, value in job(lambda keys: list(map(writing.get, keys))).items():
                writing.delete(key) if value is None else writing.put(key, value)

    def scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        """The keys that start so, a page at a time."""
        start = prefix
        while True:
            with self._reaching(), self._env.begin() as reading:
                cursor = reading.cursor()
                keys = cursor.iternext(values=False) if cursor.set_range(start) else ()
                page = [key for _, key in zip(range(PAGE), keys, strict=False) if key.startswith(prefix)]
            if not page:
                return
            yield page
            start = page[-1] + b"\0"

    def require_lasting(self) -> None:
        """It forgets nothing."""

    def _problem(self, error: Exception) -> Unavailable:
        return Unavailable(f"{self.title}: the store cannot be used ({error}).")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            raise self._problem(error) from None


class Redis:
    embedded = False

    def __init__(self, url: str) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        try:
            parts = urlsplit(url)
            self.title = (
                f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # without the password
            )
            # A write that is sent twice could count an event twice, so the caller decides on retries.
            self._client: Any = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
            )
        except ValueError:
            raise InputError(
                "--store: expected a folder, or redis://[user:password@]host[:port][/database]."
            ) from None
        self._errors = redis.exceptions

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._reaching():
            return list(self._client.mget([PREFIX + key for key in keys])) if keys else []

    def change(self, job: Job) -> None:
        deadline = time.monotonic() + 5 * TIMEOUT
        with self._reaching(), self._client.pipeline() as pipe:

            def get(keys: Sequence[bytes]) -> list[bytes | None]:
                if full := [PREFIX + key for key in keys]:
                    pipe.watch(*full)
                return list(pipe.mget(full)) if full else []

            while True:
                changes = job(get)
                pipe.multi()
                for key, value in changes.items():
                    pipe.delete(PREFIX + key) if value is None else pipe.set(PREFIX + key, value)
                try:
                    pipe.execute()
                    return
                except self._errors.WatchError as error:
                    # redis-py also raises this for a lost connection, when the write may have happened.
                    lost = isinstance(
                        error.__context__, self._errors.ConnectionError | self._errors.TimeoutError
                    )
                    if lost or time.monotonic() > deadline:
                        raise

    def scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        cursor, pattern = None, re.sub(rb"[][*?\\]", rb"\\\g<0>", PREFIX + prefix) + b"*"
        while cursor != 0:
            with self._reaching():
                cursor, page = self._client.scan(cursor or 0, pattern, PAGE)
            yield [key.removeprefix(PREFIX) for key in page]

    def require_lasting(self) -> None:
        with self._reaching():
            memory = self._client.info("memory")
        if memory.get("maxmemory") and str(memory.get("maxmemory_policy")).startswith("allkeys"):
            raise InputError(
                f"{self.title}: this Redis evicts keys, so a customer could be scored as a new one. "
                "Set its maxmemory-policy to noeviction."
            )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except self._errors.RedisError as error:  # its message may quote a command
            raise Unavailable(f"{self.title}: the store is not available ({type(error).__name__}).") from None


Backend = Lmdb | Redis


def backend_of(store: str | os.PathLike[str], create: bool = False) -> Backend:
    return Redis(str(store)) if "://" in str(store) else Lmdb(Path(store).expanduser(), create)
