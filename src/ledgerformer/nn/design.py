"""What a network is made of. This imports no torch, so that reading a model folder need not."""

from dataclasses import dataclass, field
from typing import Literal

EncoderName = Literal["timeline", "pragma", "nuformer", "streams", "tradeline"]
Adapt = Literal["probe", "lora", "full"]
TimeEncoding = Literal["relative", "absolute", "coarse", "both"]
Family = Literal["logistic", "softmax", "squared", "tweedie", "interval"]  # of the loss
# These read single tokens, and each example's history anew, so they cost far more than the others.
TOKENWISE = ("pragma", "nuformer")
TWEEDIE_POWER = 1.5
MONTH_SPANS = (
    0.9,
    1.9,
    2.9,
    5.9,
    11.9,
    23.9,
)  # where a tradeline's history is cut, in months before the cut-off
SPANS = len(MONTH_SPANS) + 2  # with the oldest, and the account's latest row

# Tokens that every vocabulary has.
PADDING, LEAD, MASK, UNKNOWN, SPECIAL_TOKENS = range(5)


@dataclass(frozen=True, kw_only=True)
class Shape:
    """One encoder."""

    encoder: EncoderName
    tables: list[str]  # the streams and static tables that it reads
    width: int
    layers: list[int]  # for pragma: profile, event and history
    context: int = 16  # timeline: the attention window; pragma: events; nuformer, tradeline: tokens
    time_encoding: TimeEncoding = "relative"  # nuformer
    milestones: bool = True  # pragma
    lag: str = "1d"  # streams
    scales: list[list[float]] = field(default_factory=list)  # timeline: read-out days, for each line
    # The rest follows from the tables.
    fields: list[int] = field(default_factory=list)  # where each field's tokens start, and the last ends
    blank: tuple[int, int] = (0, 0)  # timeline: the tokens that start at zero
    ordered: list[tuple[int, int, float]] = field(default_factory=list)  # tokens on a scale, and its blur

    @property
    def tokens(self) -> int:
        return self.fields[-1]


@dataclass(frozen=True, kw_only=True)
class Design:
    """A whole network."""

    backbone: Shape  # the customer's history: what a base holds
    side: Shape  # what belongs to the task: request-time features, and streams of other keys
    adapt: Adapt = "full"
    columns: int = 0  # of the table that joint fusion reads
    outputs: int = 1
    auxiliary: int = 0  # more heads, after the outputs
    graphs: list[str] = field(default_factory=list)  # the streams whose neighbours it embeds
    graph_columns: tuple[int, int] = (0, 0)  # of an example, and of a neighbour
