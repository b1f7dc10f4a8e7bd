"""Training on Ray: which worker has which customers, and how the journal hears from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ledgerformer.cluster import joined
from ledgerformer.cluster.session import Cluster
from ledgerformer.data.arrays import Array
from ledgerformer.errors import InputError
from ledgerformer.model.inference import GPU_WIDTH, torch_threads
from ledgerformer.model.journal import Journal, Log
from ledgerformer.spec import TrainOptions
from ledgerformer.training.loop import pick_device
from ledgerformer.training.team import ALONE, Team

if TYPE_CHECKING:
    from ledgerformer.cluster.groups import Member

T = TypeVar("T")
R = TypeVar("R")
MOST_BATCHES = 8
_PROGRESS = " progress"


def step_scale(options: TrainOptions, width: int) -> int:
    """How many of a CPU's largest batches a step may hold."""
    with joined(options) as cluster:
        gpus = cluster.gpus if cluster else pick_device(options.device).type == "cuda"
    return options.parts * (min(max(GPU_WIDTH // width, 1), MOST_BATCHES) if gpus else 1)


@dataclass(frozen=True)
class Seat:
    """One worker's view of the examples.

    A customer falls in the same part of every step, and a part always goes to the same worker. So a worker
    needs only its own customers' events, and the model depends on the number of parts alone.
    """

    part: Array  # [examples]
    rows: Array  # those that the worker has, ascending
    team: Team

    @classmethod
    def of(cls, customers: Array, parts: int, team: Team = ALONE) -> "Seat":
        if parts > (count := int(customers.max()) + 1):
            raise InputError(
                f"train.workers times train.accumulate is {parts}, for {count} customers. Lower it."
            )
        return cls(customers % parts, np.flatnonzero(customers % team.size == team.rank), team)

    def own(self, rows: Array) -> Array:
        return np.asarray(rows[self.part[rows] % self.team.size == self.team.rank])

    def places(self, rows: Array) -> Array:
        """Where the worker's own dataset has these examples."""
        return np.asarray(np.searchsorted(self.rows, rows))

    def parts(self, rows: Array) -> Iterator[tuple[int, Array]]:
        """The worker's parts of a batch, by number."""
        rows = self.own(rows)
        return ((int(number), rows[self.part[rows] == number]) for number in np.unique(self.part[rows]))


class _Relay(Journal):
    """A worker's journal, which the driver keeps for it."""

    def __init__(self, member: "Member") -> None:
        super().__init__()
        self.member, self.keeps = member, True

    def load(self, name: str) -> tuple[Log, dict[str, Array]] | None:
        note: tuple[Log, dict[str, Array]] | None = self.member.read(name)
        return note

    def save(self, name: str, log: Log, state: Mapping[str, Array] | None) -> None:
        if state is not None:
            self.member.write(name, (log, state))


def on_crew(
    cluster: Cluster,
    job: Callable[[T, Journal, Callable[[float], None]], R],
    shard: Callable[[Team], T],
    journal: Journal,
    names: Iterable[str],
    report: Callable[[float], None],
) -> R:
    """Run a job that trains the networks of these names, and can resume from its journal."""
    from ledgerformer.cluster.groups import together, torch_group

    def work(own: T, member: "Member") -> tuple[R, dict[str, Log]]:
        relay, said = _Relay(member), 0.0

        def tell(done: float) -> None:
            nonlocal said
            if abs(done - said) > 0.002:
                member.write(_PROGRESS, said := done)

        with torch_threads(1):
            return job(own, relay, tell), relay.logs

    def hear(name: str, note: Any) -> None:
        report(note) if name == _PROGRESS else journal.save(name, *note)

    notes = {name: note for name in names if (note := journal.load(name))}
    result, logs = together(
        cluster, torch_group(cluster), work, lambda rank: shard(Team(rank, cluster.workers)), notes, hear
    )
    journal.logs |= logs
    report(1.0)
    return result
