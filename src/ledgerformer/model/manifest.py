"""A folder of files under a versioned JSON manifest with their checksums. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ledgerformer.errors import InputError
from ledgerformer.files import require_free, staged
from ledgerformer.remote import Location, Remote


@dataclass(frozen=True)
class Format:
    name: str  # the manifest is called <name>.json
    version: int
    command: str  # that writes such a folder

    def holds(self, folder: Location) -> bool:
        return (folder / f"{self.name}.json").exists()

    def write(
        self,
        folder: Location,
        content: dict[str, Any],
        files: Mapping[str, bytes],
        pages: Mapping[str, bytes],
    ) -> None:
        """`pages` are files for people, which reading does not need."""
        manifest = {
            "format": f"ledgerformer-{self.name}",
            "version": self.version,
            "files": {name: _digest(own) for name, own in files.items()},
            "pages": list(pages),
            **content,
        }
        text = json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1)
        with staged(folder) as draft:
            draft.mkdir()
            for name, own in {**files, **pages, f"{self.name}.json": text.encode()}.items():
                (draft / name).write_bytes(own)
            self.require_replaceable(folder)

    def read(self, folder: Location) -> tuple[dict[str, Any], dict[str, bytes]]:
        manifest = self._manifest(folder)
        files = {name: _read(folder / Path(name).name) for name in manifest["files"]}
        for name, content in files.items():
            if _digest(content) != manifest["files"][name]:
                raise _damaged(folder / name, "its checksum is wrong")
        return manifest, files

    def require_replaceable(self, folder: Location) -> None:
        """Refuse a target that holds anything but an earlier folder of this format."""
        try:
            manifest = self._manifest(folder)
            ours = [f"{self.name}.json", *manifest["files"], *manifest["pages"]]
        except InputError:
            ours = []
        ours += folder.unfinished() if isinstance(folder, Remote) else []
        require_free(folder, [folder / name for name in ours])

    def _manifest(self, folder: Location) -> dict[str, Any]:
        path = folder / f"{self.name}.json"
        if not self.holds(folder):
            raise InputError(
                f"{folder}: not a {self.name} folder, as it has no {path.name}. "
                f"`{self.command} --out` writes one."
            )
        content = _read(path)
        try:
            manifest = json.loads(content)
        except (ValueError, RecursionError):
            raise _damaged(path, "it is not JSON") from None
        if not isinstance(manifest, dict) or manifest.get("format") != f"ledgerformer-{self.name}":
            raise _damaged(path, "it is not a Ledgerformer manifest")
        if manifest.get("version") != self.version:
            raise InputError(
                f"{path}: format version {manifest.get('version')}, and this release reads {self.version}. "
                "Upgrade Ledgerformer."
            )
        if manifest.pop("checksum", None) != _checksum(manifest):
            raise _damaged(path, "its checksum is wrong")
        return manifest


def _read(path: Location) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _damaged(path, f"it cannot be read ({error.strerror})") from None


def _damaged(path: Location, cause: str) -> InputError:
    return InputError(f"{path}: the folder is damaged: {cause}. Copy it again, or train into a new one.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the content, so that line endings and indentation do not matter. The order of keys does."""
    return _digest(json.dumps(manifest).encode())
