"""How each task's scores are judged: its metrics, the one that the verdict is about, and its charts."""

from ledgerformer.evaluate.tasks.binary import Binary
from ledgerformer.evaluate.tasks.judge import Judge
from ledgerformer.evaluate.tasks.regression import Regression
from ledgerformer.evaluate.tasks.several import Multiclass, Multilabel
from ledgerformer.evaluate.tasks.survival import Survival
from ledgerformer.evaluate.tasks.uplift import Uplift

JUDGES: dict[str, type[Judge]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    "survival": Survival,
    "uplift": Uplift,
}
