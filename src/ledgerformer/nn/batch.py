"""What the networks read. Batches are built from NumPy arrays, and moved to a device as tensors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

Values = Any  # a NumPy array, or a tensor


@dataclass(frozen=True, kw_only=True)
class Shape:
    tokens: int
    blank: tuple[int, int]  # the range of tokens that start at zero
    ordered: list[tuple[int, int, float]]  # ranges of tokens on a scale, and how far each is blurred
    scales: list[list[float]]  # the read-out's time scales in days, for each key column
    width: int
    layers: int
    window: int = 16

    @property
    def heads(self) -> int:
        return max(self.width // 32, 2)


class Bags(NamedTuple):
    """Weighted sets of tokens, each of which becomes one vector."""

    tokens: Values  # [entries]
    weights: Values  # [entries]
    offsets: Values  # [bags + 1]


class Histories(NamedTuple):
    """Runs of instants, end to end and unpadded. Their examples are in run order."""

    events: Bags  # [events]
    instant: Values  # [events] the instant that each belongs to
    timing: Bags  # [instants] gap, size and calendar
    size: Values  # [instants] the events in each
    position: Values  # [instants] within its run
    reader: Values  # [instants] the first example that sees it
    age: Values  # [instants] in days, at that example's cut-off
    last: Values  # [examples] the last instant seen, counted from 1; 0 for none
    elapsed: Values  # [examples] days since the run's previous example; infinite for its first
    idle: Bags  # [examples] the time since the last instant
    depth: int  # the most examples in one run
    order: Values  # [examples] where each of the batch's examples is, in run order


class Batch(NamedTuple):
    histories: tuple[Histories, ...]  # one for each key column
    static: Bags  # [examples] request-time features and the profile
