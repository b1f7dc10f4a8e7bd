"""Output that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ledgerformer.errors import InputError
from ledgerformer.remote import Location, Remote


@contextmanager
def staged(target: Location) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and move it to `target` if the block succeeds."""
    target = target.resolve()
    try:
        if isinstance(target, Remote):
            with tempfile.TemporaryDirectory() as scratch:
                yield Path(scratch, "new")
                target.upload(Path(scratch, "new"))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            draft, previous = Path(scratch, "new"), Path(scratch, "old")
            yield draft
            try:
                if draft.is_dir() and target.is_dir():
                    target.rename(previous)
                draft.replace(target)
            finally:
                if previous.exists() and not target.exists():
                    previous.rename(target)
    except OSError as error:
        raise InputError(f"{target}: cannot write there ({error.strerror}). Choose another path.") from error


def remove(path: Location) -> None:
    """A folder, with all that it holds."""
    path.remove() if isinstance(path, Remote) else shutil.rmtree(path)


def require_free(folder: Location, ours: Collection[Location] = ()) -> None:
    """Refuse a target folder that holds anything but the files in `ours`."""
    if isinstance(folder, Remote):
        if not (folder.parents and folder.parents[-1].exists()):
            raise InputError(f"{folder}: expected a folder inside a bucket that exists. Check the path.")
    else:
        above = next(parent for parent in folder.resolve().parents if parent.exists())
        if not (above.is_dir() and os.access(above, os.W_OK)):
            raise InputError(f"{folder}: cannot write in {above}. Choose another path.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and would be lost. Name a new or empty folder.")
    for path in folder.iterdir() if isinstance(folder, Remote) else sorted(folder.glob("*")):
        if path not in ours:
            raise InputError(
                f"{folder} holds '{path.name}', which would be lost. Name a new or empty folder."
            )
