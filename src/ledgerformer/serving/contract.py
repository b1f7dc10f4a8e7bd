"""The service's OpenAPI schemas, from the model's own columns."""

from typing import Any

import numpy as np

from ledgerformer.data.events import TIME_ROLES
from ledgerformer.data.fields import Field, Number
from ledgerformer.data.source import fold
from ledgerformer.serving.rows import Rows
from ledgerformer.serving.scorer import MAX_EVENTS, Scorer
from ledgerformer.serving.values import MAX_KEY, MAX_TEXT

Json = dict[str, Any]
_SCALAR: Json = {"type": ["string", "number", "boolean", "null"], "maxLength": MAX_TEXT}
KEY: Json = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_KEY, "examples": [17850]}
_TIME: Json = {
    "type": "string",
    "description": "An ISO date or time. Without an offset, it is in the task's zone.",
    "examples": ["2026-03-31T14:05:00Z"],
}
_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The API key is missing or wrong.",
    403: "Without an API key, only this host's own programs are served.",
    409: "Another row has the same id and time, and differs.",
    413: "The body or its number of rows is over the limit.",
    422: "A field is missing, or has a wrong value.",
    503: "The store is not available. Try again.",
}


def _object(properties: Json, required: list[str] | None = None, others: Any = False) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": required or [],
        "additionalProperties": others,
    }


def _nullable(schema: Json) -> Json:
    return schema | {"type": [*np.ravel(schema["type"]).tolist(), "null"]}


def _field(field: Field) -> Json:
    if isinstance(field, Number):
        return (
            _nullable(_TIME) if field.clock else {"type": ["number", "boolean", "null"], "examples": [12.5]}
        )
    return _SCALAR | ({"examples": field.values[:3]} if field.kind == "category" and field.values else {})


def _record(fields: list[Field]) -> Json:
    return _object({own.name: _field(own) for own in fields}, [own.name for own in fields], _SCALAR)


def _events(scorer: Scorer, stored: bool) -> Json:
    def row(reader: Rows) -> Json:
        spelling = {fold(name): name for name in reader.intake.columns}
        columns = {column: _SCALAR for column in spelling if column not in reader.barred}
        columns |= {
            fold(own.name): _field(own) for own in reader.tokeniser.fields if fold(own.name) in reader.fields
        }
        columns |= {reader.key: _nullable(KEY) if reader.other else KEY}
        columns |= {reader.other: _nullable(KEY)} if reader.other else {}
        required = [reader.key] * (stored and not reader.other)
        for role in filter(reader.roles.__contains__, TIME_ROLES):
            columns[reader.roles[role]] = _nullable(_TIME) if role == "known_at" else _TIME
            required += [reader.roles[role]] * (role != "known_at")
        return _object(
            {spelling[name]: own for name, own in columns.items()},
            [spelling[own] for own in required],
            _SCALAR,
        )

    readers = (own for own in scorer.states.rows.values() if not (stored and own.spec.attached))
    return _object(
        {own.name: {"type": "array", "items": row(own), "maxItems": MAX_EVENTS} for own in readers}
    )


def _operation(answer: Json, body: Json | None = None) -> Json:
    def content(schema: Json) -> Json:
        return {"content": {"application/json": {"schema": schema}}}

    problem = content(
        _object({"field": {"type": ["string", "null"]}, "detail": {"type": "string"}}, ["field", "detail"])
    )
    responses = {str(status): {"description": text, **problem} for status, text in _PROBLEMS.items()}
    found: Json = {"responses": {"200": {"description": "Done.", **content(answer)}, **responses}}
    return found | ({"requestBody": {"required": True, **content(body)}} if body else {})


def score_operation(scorer: Scorer) -> Json:
    static, predictor, text, number = (
        scorer.schema.static,
        scorer.predictor,
        {"type": "string"},
        {"type": "number"},
    )
    parts = {
        "features": _record(static["examples"].fields),
        "keys": _object(dict.fromkeys(scorer.spaces, _nullable(KEY)), scorer.spaces, _SCALAR),
    }
    required = ["key", *(name for name, own in parts.items() if own["required"])]
    parts |= {
        "events": _events(scorer, stored=False),
        "profile": _record(static["profile"].fields if "profile" in static else []),
    }
    parts = {name: own if name in required else _nullable(own) for name, own in parts.items()}
    body = {"key": KEY, "as_of": _nullable(_TIME), **parts, "reasons": {"type": "boolean", "default": False}}
    columns = predictor.columns(np.zeros((1, predictor.target.outputs)), predictor.shipped)
    answer = {name: number if own.dtype.kind == "f" else text for name, own in columns.items()}
    answer |= {"as_of": text, "history": _object({}, others={"type": "integer"}), "model": text}
    reason = dict.fromkeys(("code", "text", "stream", "field"), text) | {"contribution": number}
    extra = {"reasons": {"type": "array", "items": _object(reason, list(reason))}, "reference": number}
    return _operation(
        _object(answer | extra | {"explains": text, "decision": text}, list(answer)), _object(body, required)
    )


def events_operation(scorer: Scorer) -> Json:
    counts = {name: {"type": "integer"} for name in ("stored", "repeated")}
    return _operation(
        _object(counts, list(counts)), _object({"events": _events(scorer, stored=True)}, ["events"])
    )


def erase_operation() -> Json:
    return _operation(_object({"deleted": {"type": "boolean"}}, ["deleted"]))
