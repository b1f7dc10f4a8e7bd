"""The decision log: one JSON line for each score, which several workers may append to."""

import os
import uuid
import weakref
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from ledgerformer.errors import InputError
from ledgerformer.serving.backends import Unavailable

_START = b'{"decision":'


class Decisions:
    def __init__(self, path: Path) -> None:
        try:
            self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            weakref.finalize(self, os.close, self._file)
            ours = os.pread(self._file, len(_START), 0) in (b"", _START)
        except OSError as error:
            raise InputError(f"{path}: cannot write the decision log there ({error.strerror}).") from None
        if not ours:
            raise InputError(f"{path} is not a decision log. Name another file.")

    def write(self, key: Any, answer: dict[str, Any]) -> str:
        """Returns the decision's id. A score that cannot be logged is not given."""
        decision = str(uuid.uuid4())
        line = to_json({"decision": decision, "time": datetime.now(UTC), "key": key, **answer}) + b"\n"
        try:
            whole = os.write(self._file, line) == len(line)
        except OSError:
            whole = False
        if not whole:
            raise Unavailable("The decision log cannot be written.")
        return decision
