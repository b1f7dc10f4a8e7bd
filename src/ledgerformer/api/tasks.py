"""Tasks as callers give them."""

import os

from ledgerformer.errors import InputError
from ledgerformer.remote import PathLike, Remote
from ledgerformer.spec import Task

TaskLike = Task | PathLike


def as_task(task: TaskLike) -> Task:
    if not isinstance(task, Task | str | os.PathLike | Remote):
        raise InputError(f"Expected a Task or the path of a task file, not {type(task).__name__}.")
    return task if isinstance(task, Task) else Task.load(task)
