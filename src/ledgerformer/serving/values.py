"""The values of a request. A refusal names the field, and never repeats what was sent."""

import re
import time
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from math import isfinite
from typing import Any

import numpy as np

from ledgerformer.data.clocks import Clock
from ledgerformer.data.source import fold
from ledgerformer.data.spelling import NO_KEY, ZEROS, Scalar, as_name
from ledgerformer.errors import InputError

MAX_TEXT, MAX_KEY = 10_000, 256  # characters
YEARS = range(1900, 2201)
_ISO = re.compile(r"\d{4}-\d\d-\d\d($|[Tt ])")


class Refusal(InputError):
    def __init__(self, field: str, cause: str, status: int = 422) -> None:
        super().__init__(f"{field}: {cause}")
        self.field, self.cause, self.status = field, cause, status


def scalar(value: Any, field: str) -> Scalar:
    """As JSON would hold it."""
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            raise Refusal(field, f"a text has at most {MAX_TEXT:,} characters.")
        return value
    if isinstance(value, Decimal):
        value = int(value) if value == value.to_integral() and value.is_finite() else float(value)
    if isinstance(value, float) and not isfinite(value):
        raise Refusal(field, "NaN and infinity are not values. Send null for a missing one.")
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, date):
        return value.isoformat()
    raise Refusal(field, "expected a text, a number, a boolean or null.")


def number(value: Scalar, field: str) -> float:
    if isinstance(value, str):
        raise Refusal(field, "expected a number or null.")
    return np.nan if value is None else float(min(max(value, -1e300), 1e300))


def when(value: Scalar, field: str) -> date | datetime:
    try:
        text = value.upper() if isinstance(value, str) and _ISO.match(value) else ""
        found = date.fromisoformat(text) if len(text) == 10 else datetime.fromisoformat(text)
    except ValueError:
        raise Refusal(
            field, "expected an ISO date or time, such as 2026-03-31 or 2026-03-31T14:05:00Z."
        ) from None
    return found


def moment(value: Scalar, field: str) -> date | datetime:
    """Of an event or a decision. A date in a field may be any, such as a bureau's 9999-12-31."""
    if (found := when(value, field)).year not in YEARS:
        raise Refusal(field, f"expected a time from {YEARS[0]} to {YEARS[-1]}.")
    return found


def key_name(value: Scalar, field: str, required: bool = False) -> str:
    """Empty for none. Digits lose their leading zeros, as they do in a column of integers."""
    if isinstance(value, bool) or (isinstance(value, float) and abs(value) >= 2**53):
        raise Refusal(field, "a key is a text or an integer.")
    name = as_name(value)
    name = "" if name in NO_KEY else name
    if len(name) > MAX_KEY or (required and not name):
        raise Refusal(field, f"expected a key of 1 to {MAX_KEY} characters.")
    return unpadded(name)


def unpadded(name: str) -> str:
    return ZEROS.sub(r"\1", name) if name[:1] == "0" else name


def mapping(value: Any, field: str) -> dict[str, Any]:
    """With its names folded."""
    if not isinstance(value, dict | Mapping):
        raise Refusal(field, "expected an object.")
    found = {fold(str(name)): own for name, own in value.items()}
    if len(found) < len(value):
        raise Refusal(field, "two of its names differ only in letter case or padding. Keep one.")
    return found


def record(value: Any, field: str) -> dict[str, Scalar]:
    """One row."""
    row = mapping(value, field)
    for name, own in row.items():
        kind = type(own)
        if not (kind is int or (kind is float and isfinite(own)) or (kind is str and len(own) <= MAX_TEXT)):
            row[name] = scalar(own, f"{field}.{name[:64]}")
    return row


def cut_off_of(clock: Clock, as_of: Any) -> int:
    """Now, if none is given."""
    return time.time_ns() // 1_000 if as_of is None else clock.moment(moment(scalar(as_of, "as_of"), "as_of"))
