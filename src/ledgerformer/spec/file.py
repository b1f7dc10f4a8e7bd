"""The task file as plain keys: YAML, overrides, and paths relative to the file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ledgerformer.errors import InputError
from ledgerformer.remote import Location, Remote, located

MAX_BYTES = 256_000


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which would hide the first, and keeps `no` and `on` as column names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"'{key.value}' appears twice, again on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


# Pydantic turns these back into booleans where a boolean is expected.
_Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: node.value)


def read_yaml(path: Location, kind: str) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a {kind} has at most {MAX_BYTES:,} bytes. Is this a table?")
        keys = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path}: cannot read the {kind} ({error.strerror}). Check the path.") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(keys, dict):
        usual = (
            "`reasons` and `names`."
            if kind == "catalogue"
            else "`streams` and `examples`. `init` drafts them."
        )
        raise InputError(f"{path}: expected keys such as {usual}")
    return keys


def read_keys(path: Location, settings: Iterable[str]) -> dict[str, Any]:
    keys = read_yaml(path, "task file")
    override(keys, settings)
    streams = keys.get("streams")
    for table in [
        *(streams.values() if isinstance(streams, dict) else ()),
        keys.get("profile"),
        keys.get("examples"),
    ]:
        if isinstance(table, dict) and isinstance(table.get("path"), str):
            table["path"] = _from(path, table["path"])
    if isinstance(examples := keys.get("examples"), dict):
        champion = examples.get("champion")
        if isinstance(folder := champion.get("model") if isinstance(champion, dict) else champion, str):
            others = champion if isinstance(champion, dict) else {}
            examples["champion"] = others | {"model": _from(path, folder)}
    if isinstance(train := keys.get("train"), dict) and isinstance(train.get("prepared"), str):
        train["prepared"] = _from(path, train["prepared"])
    if isinstance(forecast := keys.get("forecast"), dict) and isinstance(forecast.get("pretrained"), str):
        weights = _from(path, forecast["pretrained"])
        if isinstance(weights, Path) and weights.is_dir():  # or else it names a model on the hub
            forecast["pretrained"] = weights.resolve()
    return keys


def _from(task_file: Location, path: str) -> Location:
    found = located(path)
    return found if isinstance(found, Remote) or found.is_absolute() else task_file.parent / found


def override(keys: dict[str, Any], settings: Iterable[str]) -> None:
    """Apply `a.b=value` settings in place. The value `null` removes the key."""
    for setting in settings:
        place, equals, text = setting.partition("=")
        *sections, last = place.strip().split(".")
        if not equals or not last:
            raise InputError(f"--set {setting}: expected a.b=value.")
        section = keys
        for name in sections:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise InputError(f"--set {setting}: '{name}' is a value, not a section of keys.")
        try:
            section[last] = text if text == "," else yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError):
            raise InputError(f"--set {setting}: the value is not valid YAML. Quote it.") from None
        if section[last] is None:
            del section[last]
