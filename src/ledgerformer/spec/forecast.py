"""What to forecast, and the terms of a loan that is sized from it."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ledgerformer.spec.section import KeyProblem, Section

PERCENTS = tuple(range(10, 95, 5))
MAX_STEPS, MAX_KNOWN = 366, 20
Every = Literal["1d", "1w", "1mo"]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
ModelName = Literal["auto", "tft", "patch", "chronos", "trees", "smoothing", "naive"]
_SPELLINGS = {"day": "1d", "week": "1w", "7d": "1w", "month": "1mo", "seasonal_naive": "naive"}


def _spelt(value: Any) -> Any:
    return _SPELLINGS.get(value, value) if isinstance(value, str) else value


def _quantile(level: float) -> float:
    if round(level * 100, 6) not in PERCENTS:
        raise ValueError(
            f"{level} is not a quantile of the forecast. Choose from 0.1, 0.15 and so on to 0.9."
        )
    return level


class Loan(Section):
    """An advance that is repaid, with its fee, from a share of the sales of the horizon."""

    quantile: Annotated[float, AfterValidator(_quantile)] = 0.2
    share: float = Field(default=0.1, gt=0, le=1)
    fee: float = Field(default=0.1, ge=0, le=1)
    cap: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class Known(Section):
    """Columns of another stream whose values are known ahead, such as planned promotions."""

    stream: str
    columns: list[str] = Field(min_length=1, max_length=MAX_KNOWN)


class Forecast(Section):
    stream: str
    value: str
    every: Annotated[Every, BeforeValidator(_spelt)] = "1mo"
    steps: int = Field(default=12, ge=1, le=MAX_STEPS)
    as_of: datetime | date | None = None
    model: Annotated[ModelName, BeforeValidator(_spelt)] = "auto"
    pretrained: Annotated[str, BeforeValidator(str)] | None = None
    known: Known | None = None
    week_start: Weekday = "monday"
    min_history: int | None = Field(default=None, ge=1)
    dormant_after: int | None = Field(default=None, ge=1)
    closed: bool = False
    loan: Loan | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.pretrained and self.model != "chronos":
            raise KeyProblem(("pretrained",), "this key is for model: chronos. Set that, or remove it.")
        if self.known and self.known.stream == self.stream:
            cause = "rows of the stream that is forecast are not known ahead. Give the plans their own."
            raise KeyProblem(("known", "stream"), cause)
        if self.known and self.model not in ("auto", "tft", "trees"):
            raise KeyProblem(("known",), f"model: {self.model} reads only sales. Choose auto, tft or trees.")
        return self
