"""Before training: draft a task, and check it."""

import os
from collections.abc import Iterable
from pathlib import Path

from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.cluster import joined
from ledgerformer.data.decisions import TRAIN
from ledgerformer.data.draft import draft
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.evaluate.audit import audit
from ledgerformer.evaluate.book import Book
from ledgerformer.files import staged
from ledgerformer.model.inputs import Inputs
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import Remote, located
from ledgerformer.reports.report import Findings


def init(
    files: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str], settings: Iterable[str] = ()
) -> str:
    """Write a task file that is guessed from these tables, and return its text."""
    out, files = Path(out), list(files)
    if remote := [own for own in map(located, [*files, out]) if isinstance(own, Remote)]:
        raise InputError(
            f"{remote[0]}: `init` works on this machine. Draft from a local sample, and edit the paths."
        )
    if out.exists():
        raise InputError(f"{out} exists, and would be lost. Name a new file.")
    text = draft([Path(file) for file in files], out.parent, settings)
    with staged(out) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return text


def check(task: TaskLike, *, progress: Progress = silent) -> Findings:
    """Read the tables as `train` would, and say what was inferred and what looks wrong."""
    tables = Tables(as_task(task))
    with joined(tables.task.train):
        inputs = Inputs.learn(tables, tables.outcomes.rows(TRAIN), progress)
    return Findings(audit(tables, inputs, Book.read(tables, inputs.data)))
