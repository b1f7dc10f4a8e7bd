"""The task: which tables hold the events and the decisions, and what to learn from them."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from ledgerformer.errors import InputError
from ledgerformer.spec.file import read_keys
from ledgerformer.spec.section import Section

Kind = Literal["number", "category", "text", "date", "id"]


def _duration(text: str) -> str:
    if not re.fullmatch(r"\d{1,7}[smh]|\d{1,5}d|\d{1,4}(w|mo)|\d{1,3}[qy]", text):
        raise ValueError(
            f"'{text}' is not a duration. Write a number and s, m, h, d, w, mo, q or y, as in 6mo."
        )
    return text


def _zone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError(f"'{name}' is not a time zone. Write an IANA name, such as Asia/Seoul.")
    return name


def _source(source: Any) -> Any:
    if isinstance(source, str | Path):
        return Path(source).expanduser()
    if type(source).__name__ not in ("DataFrame", "LazyFrame"):
        raise ValueError(f"expected a path, or a pandas or Polars frame, not {type(source).__name__}.")
    return source


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Duration = Annotated[str, AfterValidator(_duration)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Source = Annotated[
    Any,
    AfterValidator(_source),
    PlainSerializer(lambda source: source.name if isinstance(source, Path) else "(frame)", when_used="json"),
]


class Table(Section):
    """Where a table is, and how to read its columns."""

    path: Source = Field(repr=False, kw_only=False)
    key: str
    kinds: dict[str, Kind] = {}
    ignore: Names = []
    special: dict[str, Annotated[list[float], BeforeValidator(_listed)]] = {}
    zone: Annotated[str, AfterValidator(_zone)] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None

    def __init__(self, path: Any = None, /, **keys: Any) -> None:
        super().__init__(**keys if path is None else {"path": path, **keys})


class Stream(Table):
    """A table with one row per event."""

    time: str
    account: str | None = None
    counterparty: str | None = None
    sequence: str | None = None
    known_at: str | None = None
    id: str | None = None
    snapshot: str | None = None
    lookback: Duration | None = None
    max_events: int | None = Field(default=None, ge=1)


class Profile(Table):
    """Attributes of a customer: one row each or, with `time`, dated snapshots."""

    time: str | None = None


class Examples(Table):
    """A table with one row per decision."""

    time: str
    label: str | None = None
    horizon: Duration | None = None
    features: Names = []
    split: str | None = None
    id: str | None = None
    weight: str | None = None
    labels_as_of: datetime | date | None = None


class ModelOptions(Section):
    encoder: Literal["timeline", "pragma", "nuformer"] = "timeline"
    fusion: Literal["stack", "late", "joint", "none"] = "stack"
    adapt: Literal["probe", "lora", "full"] | None = None
    size: Literal["auto", "tiny", "S", "M", "L"] = "auto"
    context: int | None = Field(default=None, ge=2, le=20_000)
    time_encoding: Literal["relative", "absolute", "coarse", "both"] = "relative"
    milestones: bool = True
    monotone: dict[str, Literal[-1, 1]] = {}


class PretrainOptions(Section):
    objective: Literal["masked", "next", "future", "contrastive"] | None = None
    until: datetime | date | None = None
    window: Annotated[Duration, Field(pattern="^0*[1-9]")] = "31d"
    epochs: int | None = Field(default=None, ge=1)
    steps: int | None = Field(default=None, ge=1)
    rate: float | None = Field(default=None, gt=0)


class TrainOptions(Section):
    seed: int = Field(default=0, ge=0, lt=2**31)
    refit: bool = False
    folds: int | None = Field(default=None, ge=2, le=20)
    epochs: int | None = Field(default=None, ge=1)
    rate: float | None = Field(default=None, gt=0)
    device: Literal["auto", "cpu", "cuda"] = "auto"


class Task(Section):
    task: Literal["binary"] = "binary"
    streams: dict[str, Stream] = {}
    profile: Profile | None = None
    examples: Examples | None = None
    protected: Names = []
    model: ModelOptions = ModelOptions()
    train: TrainOptions = TrainOptions()
    pretrain: PretrainOptions = PretrainOptions()
    simulated: bool = False

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        for name in self.streams:
            if name in ("examples", "profile") or "." in name:
                raise ValueError(
                    f"a stream cannot be called '{name}', as inputs are named table.column. Rename it."
                )
        if not (self.streams or self.profile or (self.examples and self.examples.features)):
            raise ValueError("the task has no inputs. Add `streams`, a `profile` or `examples.features`.")
        return self

    @classmethod
    def load(cls, path: str | Path, settings: Iterable[str] = ()) -> Self:
        """Read a task file. Each setting is `a.b=value`, and overrides the file."""
        keys = read_keys(Path(path), settings)
        try:
            return cls(**keys)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def tables(self) -> list[Table]:
        return [*self.streams.values(), *filter(None, [self.profile, self.examples])]

    @property
    def decisions(self) -> Examples:
        """The examples, for a job that needs them."""
        if self.examples is None:
            raise InputError("The task has no `examples`. Add a table with one row per decision.")
        return self.examples
