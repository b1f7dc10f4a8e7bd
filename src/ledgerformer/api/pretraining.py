"""From a task's streams to a base."""

from ledgerformer.api.base import Base
from ledgerformer.api.records import record_of, run_of
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.cluster import joined
from ledgerformer.data.customers import every_customer, safe_end
from ledgerformer.data.tables import Tables
from ledgerformer.data.times import day_of
from ledgerformer.model.folder import BASE
from ledgerformer.model.journal import Journal
from ledgerformer.model.pretraining import fit_base, objective_of
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import PathLike, located


def pretrain(task: TaskLike, out: PathLike | None = None, *, progress: Progress = silent) -> Base:
    """Train a backbone on the customers' events. It needs no labels and no examples.

    With `out`, the base is saved in that folder, and a run that was cut short resumes from its checkpoint.
    """
    task, folder = as_task(task), None if out is None else located(out)
    objective_of(task)
    if folder:
        BASE.require_replaceable(folder)
    tables = Tables(every_customer(task, safe_end(task)))
    record = record_of(task, tables)
    journal = Journal(folder, run_of(record))
    with joined(task.train):
        backbone = fit_base(tables, journal, progress)
    base = Base(
        backbone, record | {"until": day_of(backbone.latest, tables.clock.zone), "logs": journal.logs}
    )
    if folder:
        base.save(folder)
        journal.clear()
    return base
