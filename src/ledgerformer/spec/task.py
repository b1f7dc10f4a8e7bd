"""The task: which tables hold the events and the decisions, and what to learn from them."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from ledgerformer.errors import InputError
from ledgerformer.remote import Location, PathLike, located
from ledgerformer.spec.file import read_keys
from ledgerformer.spec.forecast import Forecast
from ledgerformer.spec.section import KeyProblem, Section

Kind = Literal["number", "category", "text", "date", "id"]
TaskName = Literal["binary", "multiclass", "multilabel", "regression", "survival", "uplift"]
MAX_LABELS = 200
INCOMING = " (in)"  # ends the name of a stream as its counterparties see it


def _duration(text: str) -> str:
    if not re.fullmatch(r"\d{1,7}[smh]|\d{1,5}d|\d{1,4}(w|mo)|\d{1,3}[qy]", text):
        raise ValueError(
            f"'{text}' is not a duration. Write a number and s, m, h, d, w, mo, q or y, as in 6mo."
        )
    return text


def counted(duration: str) -> tuple[int, str]:
    """A duration's number and its unit."""
    unit = duration.lstrip("0123456789")
    return int(duration.removesuffix(unit)), unit


def _zone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError(f"'{name}' is not a time zone. Write an IANA name, such as Asia/Seoul.")
    return name


def _source(source: Any) -> Any:
    if isinstance(source, str | Location):
        return located(source)
    if type(source).__name__ not in ("DataFrame", "LazyFrame"):
        raise ValueError(f"expected a path, or a pandas or Polars frame, not {type(source).__name__}.")
    return source


def _folder(path: Any) -> Location:
    if not isinstance(path, str | Location):
        raise ValueError(f"expected the path of a folder, not {type(path).__name__}.")
    return located(path)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Duration = Annotated[str, AfterValidator(_duration)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Source = Annotated[
    Any,
    AfterValidator(_source),
    PlainSerializer(lambda path: path.name if isinstance(path, Location) else "(frame)", when_used="json"),
]
Folder = Annotated[Any, AfterValidator(_folder), PlainSerializer(lambda path: path.name, when_used="json")]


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

    time: str | None = None
    attached: bool = False
    account: str | None = None
    counterparty: str | None = None
    sequence: str | None = None
    known_at: str | None = None
    id: str | None = None
    snapshot: str | None = None
    lookback: Duration | None = None
    max_events: int | None = Field(default=None, ge=1)
    history: dict[str, Names] = {}
    history_order: Literal["newest_first", "oldest_first"] = "newest_first"
    history_split: Annotated[str, Field(pattern=r"^([1-9]|\D{1,3})$")] = "1"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.time or self.attached):
            raise KeyProblem(("time",), "this key is required. Add it.")
        if self.history and not self.account:
            raise KeyProblem(("account",), "`history` lists an account's months, so name its column.")
        if self.history and self.id:
            raise KeyProblem(("id",), "with `history`, a row's id is its account and month. Remove the key.")
        if not all(self.history.values()):
            raise KeyProblem(("history",), "each field needs a column, a list of columns or a pattern.")
        if self.attached and self.counterparty:
            raise KeyProblem(("counterparty",), "no other example sees attached rows. Use `ignore` for it.")
        return self


class Profile(Table):
    """Attributes of a customer: one row each or, with `time`, dated snapshots."""

    time: str | None = None


class Champion(Section):
    """The score in production: a column of the examples, or an older model's folder."""

    column: str | None = None
    higher: Literal["safer", "riskier"] | None = None
    model: Folder | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (bool(self.column) == bool(self.higher) != bool(self.model)):
            raise ValueError("write {column: ..., higher: safer or riskier}, or the path of a model folder.")
        return self


def _champion(value: Any) -> Any:
    return {"model": value} if isinstance(value, str | Location) else value


class Examples(Table):
    """A table with one row per decision."""

    time: str
    label: str | list[str] | None = None
    duration: str | None = None
    treatment: str | None = None
    auxiliary: dict[str, Duration] = Field(default={}, max_length=MAX_LABELS)
    horizon: Duration | None = None
    features: Names = []
    split: str | None = None
    id: str | None = None
    weight: str | None = None
    labels_as_of: datetime | date | None = None
    champion: Annotated[Champion, BeforeValidator(_champion)] | None = None
    approved: str | None = None
    exposure: str | None = None
    segments: Names = Field(default=[], max_length=20)
    thin_file: str | None = None

    @property
    def labels(self) -> list[str]:
        return list(_listed(self.label or []))

    @property
    def outcome_columns(self) -> dict[str, str]:
        """The columns that training reads and scoring does not, with their roles."""
        roles = ("duration", "treatment", "split", "weight", "approved")
        named = {name: role for role in roles if (name := getattr(self, role))}
        return dict.fromkeys(self.auxiliary, "auxiliary label") | named | dict.fromkeys(self.labels, "label")


class Policy(Section):
    """Where scores will be cut."""

    approval_rate: float = Field(default=0.7, gt=0, lt=1)
    reference: Literal["all", "cut_off"] = "all"
    precision: float = Field(default=0.5, gt=0, le=1)
    alert_rate: float = Field(default=0.01, gt=0, le=1)
    top_k: int = Field(default=3, ge=1)


class ModelOptions(Section):
    encoder: Literal["timeline", "pragma", "nuformer", "streams", "tradeline"] = "timeline"
    fusion: Literal["stack", "late", "joint", "none"] = "stack"
    adapt: Literal["probe", "lora", "full"] | None = None
    size: Literal["auto", "tiny", "S", "M", "L"] = "auto"
    context: int | None = Field(default=None, ge=2, le=20_000)
    time_encoding: Literal["relative", "absolute", "coarse", "both"] = "relative"
    milestones: bool = True
    lag: Duration = "1d"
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
    workers: int | None = Field(default=None, ge=1, le=1_024)
    accumulate: int = Field(default=1, ge=1, le=256)
    recompute: bool | None = None
    compile: bool = False
    # These say where a run happens, and not what it gives, so a model does not record them.
    address: str | None = Field(default=None, exclude=True)
    prepared: Folder | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.address and not self.workers:
            raise KeyProblem(("workers",), "train.address names a cluster, so say how many workers to use.")
        return self

    @property
    def own_device(self) -> str:
        """For the command's own process, which need not have a GPU if its workers do."""
        return "auto" if self.workers and self.device == "cuda" else self.device

    @property
    def parts(self) -> int:
        """Of each training step."""
        return (self.workers or 1) * self.accumulate


class Task(Section):
    task: TaskName = "binary"
    streams: dict[str, Stream] = {}
    profile: Profile | None = None
    examples: Examples | None = None
    forecast: Forecast | None = None
    protected: Names = []
    policy: Policy = Policy()
    model: ModelOptions = ModelOptions()
    train: TrainOptions = TrainOptions()
    pretrain: PretrainOptions = PretrainOptions()
    simulated: bool = False

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        for name in self.streams:
            if name in ("examples", "profile") or "." in name or name.endswith(INCOMING):
                raise ValueError(
                    f"a stream cannot be called '{name}', as inputs are named table.column. Rename it."
                )
        if not (self.streams or self.profile or (self.examples and self.examples.features)):
            raise ValueError("the task has no inputs. Add `streams`, a `profile` or `examples.features`.")
        for name, stream in self.streams.items():
            if stream.attached and self.examples and not self.examples.id:
                raise KeyProblem(("examples", "id"), f"{name} is attached, so it joins by this key. Add it.")
        return self

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        if not (examples := self.examples) or not examples.label:
            return self
        for role, task in (("duration", "survival"), ("treatment", "uplift"), ("horizon", "survival")):
            if self.task == task and not getattr(examples, role):
                raise KeyProblem(("examples", role), f"task: {task} needs this key. Add it.")
            if self.task != task and role != "horizon" and getattr(examples, role):
                raise KeyProblem(("examples", role), f"this key is for task: {task}. Set that, or remove it.")
        if self.task == "survival" and not counted(examples.horizon or "")[0]:
            raise KeyProblem(("examples", "horizon"), "task: survival needs a horizon above zero.")
        count = len({name.strip().lower() for name in examples.labels})
        if count < len(examples.labels):
            raise KeyProblem(("examples", "label"), "a column is listed twice. Keep one.")
        if not (1 < count <= MAX_LABELS if self.task == "multilabel" else count == 1):
            cause = f"task: multilabel takes a list of 2 to {MAX_LABELS} columns, and other tasks take one."
            raise KeyProblem(("examples", "label"), cause)
        for key in ("champion", "exposure") if self.task not in ("binary", "survival") else ():
            if getattr(examples, key):
                raise KeyProblem(("examples", key), "this key is for binary and survival tasks. Remove it.")
        if self.model.monotone and self.task in ("multiclass", "uplift"):
            cause = f"a {self.task} score is a contrast, so it cannot be held to one direction."
            raise KeyProblem(("model", "monotone"), cause)
        return self

    @classmethod
    def load(cls, path: PathLike, settings: Iterable[str] = ()) -> Self:
        """Read a task file. Each setting is `a.b=value`, and overrides the file."""
        keys = read_keys(located(path), settings)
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
        if self.examples is None and self.forecast:
            raise InputError(
                "The task has a `forecast` and no `examples`. Run `ledgerformer forecast` on it."
            )
        if self.examples is None:
            raise InputError("The task has no `examples`. Add a table with one row per decision.")
        return self.examples
