"""A model on disk: a versioned JSON manifest, safetensors, and XGBoost's own format. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
import xgboost as xgb
from pydantic import TypeAdapter

from ledgerformer.data.dataset import Schema
from ledgerformer.errors import InputError
from ledgerformer.features.aggregates import Aggregates
from ledgerformer.files import require_free, staged
from ledgerformer.model.predictor import Networks, Predictor
from ledgerformer.model.stack import Arm, Blend
from ledgerformer.model.trees import Trees
from ledgerformer.nn.batch import Shape

FORMAT, VERSION = "ledgerformer-model", 1
MANIFEST = "model.json"


@dataclass(frozen=True)
class _Parts:
    """What the manifest holds of a predictor."""

    shipped: Arm
    blends: dict[Arm, Blend]
    shape: Shape
    hidden: list[str]
    schema: Schema
    aggregates: Aggregates
    columns: list[list[int]]


def save(folder: Path, predictor: Predictor, record: dict[str, Any], pages: Mapping[str, str]) -> None:
    """Write the model with its `record`. `pages` are files for people, which loading does not need."""
    trees, networks = predictor.trees, predictor.networks
    files = {f"trees-{at}.ubj": bytes(booster.save_raw("ubj")) for at, booster in enumerate(trees.boosters)}
    files |= {f"network-{at}.safetensors": safetensors.numpy.save(w) for at, w in enumerate(networks.weights)}
    parts = _Parts(
        predictor.shipped,
        predictor.blends,
        networks.shape,
        networks.hidden,
        predictor.schema,
        trees.aggregates,
        trees.columns,
    )
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "files": {name: _digest(content) for name, content in files.items()},
        "pages": list(pages),
        "record": record,
        "predictor": TypeAdapter(_Parts).dump_python(parts),
    }
    files[MANIFEST] = json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1).encode()
    with staged(folder) as draft:
        draft.mkdir()
        for name, content in (files | {name: text.encode() for name, text in pages.items()}).items():
            (draft / name).write_bytes(content)
        require_replaceable(folder)


def require_replaceable(folder: Path) -> None:
    """Refuse a target that holds anything but an earlier model."""
    try:
        manifest = _manifest(folder)
        ours = [MANIFEST, *manifest["files"], *manifest["pages"]]
    except InputError:
        ours = []
    require_free(folder, [folder / name for name in ours])


def load(folder: Path) -> tuple[Predictor, dict[str, Any]]:
    manifest = _manifest(folder)

    def read(name: str) -> bytes:
        content = _read(folder / name)
        if _digest(content) != manifest["files"].get(name):
            raise _damaged(folder / name, "its checksum is wrong")
        return content

    parts = TypeAdapter(_Parts).validate_python(manifest["predictor"])
    folds = range(len(parts.columns))
    boosters = [xgb.Booster(model_file=bytearray(read(f"trees-{at}.ubj"))) for at in folds]
    weights = [safetensors.numpy.load(read(f"network-{at}.safetensors")) for at in folds]
    trees, networks = (
        Trees(parts.aggregates, parts.columns, boosters),
        Networks(parts.shape, parts.hidden, weights),
    )
    return Predictor(parts.schema, trees, networks, parts.blends, parts.shipped), manifest["record"]


def _manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.exists():
        raise InputError(f"{folder}: not a model folder, as it has no {MANIFEST}. `train --out` writes one.")
    content = _read(path)
    try:
        manifest = json.loads(content)
    except (ValueError, RecursionError):
        raise _damaged(path, "it is not JSON") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _damaged(path, "it is not a Ledgerformer manifest")
    if manifest.get("version") != VERSION:
        raise InputError(
            f"{path}: format version {manifest.get('version')}, and this release reads {VERSION}. "
            "Upgrade Ledgerformer."
        )
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise _damaged(path, "its checksum is wrong")
    return manifest


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _damaged(path, f"it cannot be read ({error.strerror})") from None


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the model folder is damaged: {cause}. Copy the folder again, or retrain.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the content, so that line endings and indentation do not matter. The order of keys does."""
    return _digest(json.dumps(manifest).encode())
