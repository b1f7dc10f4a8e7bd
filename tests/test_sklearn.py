import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from tables import task_of

from ledgerformer.sklearn import Classifier, Embedder

FRAMES = [lambda frame: frame, lambda frame: frame.to_pandas()]


@pytest.mark.parametrize("convert", FRAMES)
def test_the_embedder_works_in_a_pipeline_and_sees_no_outcome_window(tables, convert):
    X, y = convert(tables["examples"].drop("label")), tables["examples"]["label"].to_numpy()
    pipeline = clone(
        make_pipeline(Embedder(task_of(tables, pretrain={"steps": 5})), LogisticRegression(max_iter=500))
    )
    assert pipeline.fit(X, y).score(X, y) > 0.7
    assert pipeline[0].base_.record["until"] == "2026-03-31"
    assert len(pipeline[0].get_feature_names_out()) == pipeline[0].transform(X).shape[1]


@pytest.mark.parametrize("convert", FRAMES)
@pytest.mark.slow
def test_the_classifier_cross_validates_with_any_two_classes(tables, convert):
    X, y = convert(tables["examples"]), np.array(["repaid", "written off"])[tables["examples"]["label"]]
    classifier = Classifier(task_of(tables, examples={"features": ["*"]}))
    scores = cross_val_score(
        classifier, X, y, groups=tables["examples"]["customer"], cv=GroupKFold(2), scoring="roc_auc"
    )
    assert 0.7 < scores.min() <= scores.max() < 0.95
    assert set(classifier.fit(X, y).predict(X)) == {"repaid", "written off"}
