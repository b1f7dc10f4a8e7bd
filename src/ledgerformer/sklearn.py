"""Scikit-learn estimators. `X` is a frame of examples, and the task gives their streams and roles."""

from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ledgerformer.api.base import BaseLike, as_base
from ledgerformer.api.pretraining import pretrain
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.api.training import train
from ledgerformer.data.source import Source
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.spec import Examples, Task


def _on(task: TaskLike, examples: Any, **roles: str | None) -> Task:
    """The task with these examples, and without the roles that belong to its own."""
    task = as_task(task)
    unset = dict.fromkeys(
        [
            "label",
            "duration",
            "treatment",
            "split",
            "weight",
            "labels_as_of",
            "champion",
            "approved",
            "exposure",
            "thin_file",
        ]
    )
    keys: dict[str, Any] = (
        dict(task.decisions) | unset | roles | {"auxiliary": {}, "segments": [], "path": examples}
    )
    return task.model_copy(update={"task": "binary", "examples": Examples(**keys)})


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns examples into a base's vectors.

    Without a `base`, `fit` pretrains one up to `pretrain.until` or else the earliest cut-off of `X`, so that
    it sees no outcome window however the rows are split afterwards.
    """

    def __init__(self, task: TaskLike, base: BaseLike | None = None) -> None:
        self.task, self.base = task, base

    def fit(self, X: Any, y: Any = None) -> Self:
        task = _on(self.task, X)
        if self.base is None:
            first = pl.Series([Tables(task).as_of.min()]).cast(pl.Datetime("us", "UTC"))[0]
            options = task.pretrain.model_copy(update={"until": task.pretrain.until or first})
            self.base_ = pretrain(task.model_copy(update={"pretrain": options}))
        else:
            self.base_ = as_base(self.base)
        self._n_features_out = self._vectors(X.head(1)).shape[1]
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        check_is_fitted(self, "base_")
        return self._vectors(X)

    def _vectors(self, X: Any) -> NDArray[np.float32]:
        frame: Any = self.base_.embed(_on(self.task, X))
        return np.stack(frame["embedding"].to_numpy())


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`train` on all of `X`, with held-out customers for validation. The fitted model is `model_`."""

    def __init__(self, task: TaskLike, base: BaseLike | None = None) -> None:
        self.task, self.base = task, base

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_consistent_length(X, y, sample_weight)
        self.classes_, label = np.unique(column_or_1d(y), return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(f"y has {len(self.classes_)} classes, and needs two.")
        task = _on(self.task, X)
        source = Source(task.decisions, "examples")
        # The task's own outcome columns keep their roles' protection from a pattern in `features`.
        own = [name.lower() for name in as_task(self.task).decisions.outcome_columns]
        weight = np.ones(len(label)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        roles: dict[str, Any] = {
            "(label)": pl.Series(label),
            "(split)": pl.lit("train"),
            "(weight)": pl.Series(weight),
        }
        frame = source.read(name for name in source.names if name not in own).rename(
            lambda name: source.names[name]
        )
        task = _on(
            self.task, frame.with_columns(**roles), label="(label)", split="(split)", weight="(weight)"
        )
        self.model_ = train(task, base=self.base)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self, "model_")
        score = np.asarray(self.model_.score(_on(self.task, X))["score"])
        return np.column_stack([1 - score, score])

    def predict(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.predict_proba(X).argmax(1).choose(self.classes_))
