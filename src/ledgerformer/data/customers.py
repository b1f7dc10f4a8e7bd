"""Examples for a task that needs none: every customer that the streams name, at one time."""

from typing import TypeVar

import numpy as np
import polars as pl

from ledgerformer.data.clocks import Clock
from ledgerformer.data.decisions import TEST, TRAIN, VALID
from ledgerformer.data.events import TIME_ROLES
from ledgerformer.data.joins import merged
from ledgerformer.data.keys import key_names, loose
from ledgerformer.data.source import Source, fold
from ledgerformer.data.tables import Tables, zone_of
from ledgerformer.data.times import NEVER
from ledgerformer.errors import InputError
from ledgerformer.spec import Examples, Table, Task

T = TypeVar("T", bound=Table)


def every_customer(task: Task, until: int | None = None) -> Task:
    """The task with one example for each key of the customer's streams, at `until` or the end of the data."""
    streams, zone = {name: own for name, own in task.streams.items() if not own.attached}, zone_of(task)
    if task.examples:
        tables = Tables(task)
        streams = {
            name: streams[name] for name, own in tables.streams.items() if own.keys is tables.customers
        }
    elif len(keys_named := sorted({fold(stream.key) for stream in streams.values()})) > 1:
        raise InputError(
            f"The streams have several keys ({', '.join(keys_named)}). Give the customer's one name and "
            "leave out the other streams, or add `examples`, which says whose key is whose."
        )
    found, end = [], -NEVER
    for name, stream in streams.items():
        source = Source(stream, f"streams.{name}")
        key = source.column(stream.key, "key")
        times = [source.column(column, role) for role in TIME_ROLES if (column := getattr(stream, role))]
        clocks: dict[str, Clock] = {}
        own: list[pl.Series] = []
        for batch in source.batches([key, *times]):
            own = merged(own, batch[key].unique())
            for column in times:
                clocks[column] = clocks.get(column, Clock(stream.zone or zone)).learn(source, batch[column])
                end = max(
                    end,
                    clocks[column].ends(source, batch[column]).drop_nulls().to_numpy().max(initial=-NEVER),
                )
        distinct = pl.concat(own).unique()
        found.append(distinct.filter(key_names(source, distinct).is_not_null()))
    if end == -NEVER:
        raise InputError("The task has no stream with a customer's events. Add one.")
    if len({keys.dtype for keys in found}) > 1:
        # A number joins the text that spells it, so 7 is no second customer beside 007.
        text = pl.concat(
            [key_names(source, keys) for keys in found if keys.dtype == pl.String]
            or [pl.Series([], dtype=pl.String)]
        )
        others = pl.concat([key_names(source, keys) for keys in found if keys.dtype != pl.String])
        found = [text, others.filter(~others.is_in(loose(text).implode()))]
    key = next(iter(streams.values())).key
    time = "as_of" if fold(key) != "as_of" else "cut_off"
    moment = pl.lit(min(end + 1, NEVER if until is None else until)).cast(pl.Datetime("us", "UTC"))
    frame = pl.concat(found).unique().sort().to_frame(key).with_columns(moment.alias(time))
    # What the tables that are left out have barred stays barred, and what only they have is not looked for.
    barred = {fold(name) for name in task.protected}
    keys_elsewhere = {fold(table.key) for table in task.tables}
    present: set[str] = set()

    def alone(table: T) -> T:
        names = Source(table, "").names.keys()
        present.update(names)
        ignore = sorted((keys_elsewhere - set(map(fold, table.kinds))) & names)
        return table.model_copy(update={"ignore": [*table.ignore, *ignore]})

    tables_left = {
        "streams": {name: alone(own) for name, own in streams.items()},
        "profile": task.profile and alone(task.profile),
    }
    protected = sorted(barred & present) if task.examples else task.protected
    examples = Examples(frame, key=key, time=time, zone=zone)
    return task.model_copy(update=tables_left | {"examples": examples, "protected": protected})


def safe_end(task: Task) -> int | None:
    """`pretrain.until` or, for a task with labels, the time from which events must not shape a model."""
    if task.pretrain.until:
        return Clock(zone_of(task)).moment(task.pretrain.until)
    if not (task.examples and task.examples.label):
        return None
    tables = Tables(task)
    outcomes, parts = tables.unchecked_outcomes, (VALID, TEST)
    ends = tables.as_of[np.isin(outcomes.part, parts)].tolist()
    if len(labelled := outcomes.rows(TRAIN)):
        ends.append(int(outcomes.matures[labelled].max()))
    return min(ends, default=None) if len(labelled) or task.examples.split else None
