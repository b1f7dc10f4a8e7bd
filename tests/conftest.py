import pytest
from tables import lender, task_of

import ledgerformer as lf


@pytest.fixture(scope="session")
def tables():
    return lender()


@pytest.fixture(scope="session")
def model(tables):
    return lf.train(task_of(tables))


@pytest.fixture(scope="session")
def scores(model, tables):
    """Of the hybrid, so that a comparison covers both the trees and the network."""
    return model.score(task_of(tables), arm="hybrid")["score"].to_numpy()
