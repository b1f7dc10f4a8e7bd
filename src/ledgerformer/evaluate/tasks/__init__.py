"""How each task's scores are judged: its metrics, the one that the verdict is about, and its charts."""

from collections.abc import Callable

from ledgerformer.data.arrays import Array
from ledgerformer.data.tables import Tables
from ledgerformer.evaluate.tasks.binary import Binary
from ledgerformer.evaluate.tasks.judge import Judge
from ledgerformer.evaluate.tasks.regression import Regression
from ledgerformer.evaluate.tasks.several import Multiclass, Multilabel
from ledgerformer.evaluate.tasks.survival import Survival
from ledgerformer.evaluate.tasks.uplift import Uplift
from ledgerformer.model.targets import Target

JUDGES: dict[str, type[Judge]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    "survival": Survival,
    "uplift": Uplift,
}


def judges_of(tables: Tables, target: Target) -> Callable[[Array], Judge]:
    outcomes, task = tables.unchecked_outcomes, tables.task
    return lambda rows: JUDGES[target.task](target, task.policy, outcomes.label[rows], outcomes.weight[rows])
