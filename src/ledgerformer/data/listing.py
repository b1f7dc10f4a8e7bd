"""The files that a path, a folder or a glob names."""

import glob
from fnmatch import fnmatchcase
from pathlib import Path

from ledgerformer.errors import InputError
from ledgerformer.remote import Location, Remote

SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".txt")
UNREAD = (".gz", ".bz2", ".xz", ".zst", ".zip", ".xls", ".xlsx", ".orc", ".avro", ".feather", ".jsonl")


def list_files(path: Location) -> list[Location]:
    if path.is_file():
        return [path]
    root, found = _remote_names(path) if isinstance(path, Remote) else _local_names(path)
    # Notebooks and job runners leave copies and markers under names that start with a dot or an underscore.
    files = [root / name for name in sorted(found) if not any(part[0] in "._" for part in name.parts)]
    for file in files:
        if file.suffix.lower() in UNREAD:
            raise InputError(
                f"{file}: its rows would be left out. Convert it to Parquet or CSV, or move it away."
            )
    if not (files := [file for file in files if file.suffix.lower() in SUFFIXES]):
        raise InputError(f"{path}: no Parquet or CSV file there. Paths are relative to the task file.")
    return files


def _local_names(path: Path) -> tuple[Location, list[Path]]:
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    found = glob.glob("**" if root == path else str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return root, [Path(name) for name in found if (root / name).is_file()]


def _remote_names(path: Remote) -> tuple[Location, list[Path]]:
    root = next((folder for folder in (path, *path.parents) if not glob.has_magic(str(folder))), path)
    pattern, depth = path.parts[len(root.parts) :] or ("**",), len(root.parts)
    return root, [Path(*file.parts[depth:]) for file in root.files() if matches(file.parts[depth:], pattern)]


def matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a glob takes in a path."""
    if not (parts and pattern):
        return parts == pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(matches(parts[at:], pattern[1:]) for at in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])
