"""What every section of a task shares: strict keys, and errors in the user's terms."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ledgerformer.errors import InputError, suggest


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise _first_problem(error) from None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return keys


class KeyProblem(InputError):
    """A problem at a dotted place in the task. Each enclosing section adds its part of the place."""

    def __init__(self, place: tuple[str, ...], cause: str) -> None:
        super().__init__(f"{'.'.join(place)}: {cause}" if place else cause)
        self.place, self.cause = place, cause


def _first_problem(error: ValidationError) -> KeyProblem:
    first = error.errors()[0]
    place = tuple(str(part) for part in first["loc"])
    inner = first.get("ctx", {}).get("error")
    if isinstance(inner, KeyProblem):
        return KeyProblem(place + inner.place, inner.cause)
    if first["type"] == "missing":
        return KeyProblem(place, "this key is required. Add it.")
    if first["type"] == "model_type":
        return KeyProblem(place, "expected a section of keys, such as {path: ..., key: ...}.")
    return KeyProblem(place, str(inner or f"{first['msg']}, not {first['input']!r:.60}."))
