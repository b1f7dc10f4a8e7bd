"""Examples for a task that needs none: every customer that the streams name, at one time."""

import numpy as np
import polars as pl

from ledgerformer.data.dataset import Tables
from ledgerformer.data.decisions import TEST, TRAIN, VALID
from ledgerformer.data.events import TIME_ROLES
from ledgerformer.data.keys import key_names
from ledgerformer.data.source import Source, fold
from ledgerformer.data.times import NEVER, Clock
from ledgerformer.errors import InputError
from ledgerformer.spec import Examples, Task


def every_customer(task: Task, until: int | None = None) -> Task:
    """The task with one example for each key of the customer's streams, at `until` or the end of the data."""
    streams, zone = task.streams, next((table.zone for table in reversed(task.tables) if table.zone), "UTC")
    if task.examples:
        tables = Tables(task)
        streams = {
            name: streams[name] for name, own in tables.streams.items() if own.keys is tables.customers
        }
    found, end = [], -NEVER
    for name, stream in streams.items():
        source = Source(stream, f"streams.{name}")
        key = source.column(stream.key, "key")
        times = [source.column(column, role) for role in TIME_ROLES if (column := getattr(stream, role))]
        clocks: dict[str, Clock] = {}
        for batch in source.batches([key, *times]):
            found.append(batch[key].filter(key_names(source, batch[key]).is_not_null()).unique())
            for column in times:
                clocks[column] = clocks.get(column, Clock(stream.zone or zone)).learn(source, batch[column])
                end = max(
                    end,
                    clocks[column].ends(source, batch[column]).drop_nulls().to_numpy().max(initial=-NEVER),
                )
    if end == -NEVER:
        raise InputError("The task has no stream with a customer's events. Add one.")
    if len({keys.dtype for keys in found}) > 1:
        found = [key_names(source, keys) for keys in found]
    key = next(iter(streams.values())).key
    time = "as_of" if fold(key) != "as_of" else "cut_off"
    moment = pl.lit(min(end + 1, NEVER if until is None else until)).cast(pl.Datetime("us", "UTC"))
    frame = pl.concat(found).unique().sort().to_frame(key).with_columns(moment.alias(time))
    # A protected column may belong to a table that has just been left out.
    names = [Source(table, "").names for table in (*streams.values(), *filter(None, [task.profile]))]
    protected = [
        name for name in task.protected if not task.examples or any(fold(name) in own for own in names)
    ]
    examples = Examples(frame, key=key, time=time, zone=zone)
    return task.model_copy(update={"streams": streams, "examples": examples, "protected": protected})


def safe_end(task: Task) -> int | None:
    """`pretrain.until` or, for a task with labels, the time from which events must not shape a model."""
    if task.pretrain.until:
        zone = next((table.zone for table in reversed(task.tables) if table.zone), "UTC")
        return Clock(zone).moment(task.pretrain.until)
    if not (task.examples and task.examples.label):
        return None
    tables = Tables(task)
    outcomes = tables.outcomes
    judged = np.concatenate([outcomes.rows(VALID), outcomes.rows(TEST)])
    return int(tables.as_of[judged].min(initial=outcomes.matures[outcomes.rows(TRAIN)].max()))
