"""What the networks read. Batches are built from NumPy arrays, and moved to a device as tensors."""

from typing import Any, NamedTuple

Values = Any  # a NumPy array, or a tensor


class Bags(NamedTuple):
    """Weighted sets of tokens, each of which becomes one vector. An exported network is given the vectors."""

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


class Tail(NamedTuple):
    """The latest instants of one example, already embedded, and what its earlier ones left in the read-out.

    One block for each layer only leads up to the others, and has no states of its own.
    """

    events: Values  # [blocks, window, width] summed, and divided by the root of their number
    timing: Values  # [blocks, window, width]
    position: Values  # [blocks, window]
    age: Values  # [blocks - layers, window] in days; infinite for padding
    last: Values  # [1] as in Histories
    idle: Values  # [1, width]
    carried: Values  # [scales, width + 1] faded to the cut-off


class Newest(NamedTuple):
    events: Bags  # [events] with their ages
    owner: Values  # [events] the example that sees each


class TimelineBatch(NamedTuple):
    histories: tuple[Any, ...]  # Histories or a Tail: one for each key column
    static: Bags | None  # [examples] request-time features and the profile
    newest: Any = None  # what lagged histories leave out: Newest, or the sum of its vectors
    pooled: Values | None = None  # [examples, size] in place of lagged histories, if worked out ahead


class Group(NamedTuple):
    """Sequences of one length, end to end. Packed tokens are several groups in turn."""

    sequences: int
    length: int
    present: Values | None  # [sequences, length] false for padding; None if there is none


class Rows(NamedTuple):
    """Records of one table, each a short sequence of key and value tokens that LEAD starts."""

    values: Values  # [records, length]
    keys: Values  # [length]
    places: Values  # [length] within the field
    padded: bool


class PragmaBatch(NamedTuple):
    records: tuple[Rows, ...]  # the distinct events of each stream
    record: Values  # [events] which of them each event is
    calendar: Values  # [events, 6]
    profile: Rows  # [examples]
    profile_times: Values  # [examples, length]
    source: Values  # [packed] where each token is among the profiles, the events and one row of zeros
    times: Values  # [packed]
    groups: tuple[Group, ...]
    leads: Values  # [examples] where each sequence starts, in the order of the groups
    order: Values  # [examples] the place of each in that order
    gates: Values | None = None  # [events] that scale them, to attribute a score


class TokenBatch(NamedTuple):
    tokens: Values  # [packed] padded on the right
    groups: tuple[Group, ...]
    lasts: Values  # [examples] each sequence's last token, in the order of the groups
    order: Values  # [examples] the place of each in that order
    gates: Values | None = None  # [packed] that scale them, to attribute a score


class ReportBatch(NamedTuple):
    rows: Bags  # [rows]
    months: Bags  # [tokens x spans] of rows
    timing: Bags  # [tokens]
    owner: Values  # [tokens] the example of each
    source: Values  # [packed] where each is among the tokens, LEAD and one row of zeros
    groups: tuple[Group, ...]
    leads: Values  # [examples] where each sequence starts, in the order of the groups
    order: Values  # [examples] the place of each in that order


class Neighbours(NamedTuple):
    own: Values  # [examples, columns]
    around: Values  # [neighbours, columns]
    group: Values  # [neighbours] twice the example, plus 1 for a payer


class Batch(NamedTuple):
    backbone: Any  # its encoder's batch or, if that is frozen, its vectors
    side: TimelineBatch
    table: Values | None  # [examples, columns]
    graphs: tuple[Neighbours, ...] = ()
