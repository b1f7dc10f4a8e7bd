import os
import shutil

import polars as pl
import pytest
from served import shipping, shop, shop_task
from tables import lender, task_of

import ledgerformer as lf


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("SLOW_TESTS"):
        pytest.skip("needs SLOW_TESTS=1")


@pytest.fixture(scope="session", autouse=True)
def no_real_storage():
    """No test may reach AWS, its metadata service, or a developer's credentials."""
    settings = {"ENDPOINT_URL": "http://127.0.0.1:1", "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    settings |= dict.fromkeys(("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"), "test")
    settings |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), os.devnull)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, ",".join(filter(None, [os.environ.get(name), "127.0.0.1"])))
        yield


@pytest.fixture(scope="module")
def storage(tables):
    from buckets import bucket_of

    with bucket_of(tables) as bucket:
        yield bucket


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


@pytest.fixture(scope="session")
def validated(tables):
    """A model whose task has every column for the report, and names that look like markup."""
    examples = tables["examples"].with_columns(
        bureau=pl.when(pl.col("customer") % 20 > 0).then(800 - pl.col("asked") // 100),
        approved=pl.col("asked") < 4_300,
        label=pl.when(pl.col("asked") < 4_300).then("label"),
        channel=pl.Series(["web", "<script>alert(1)</script>"] * 360),
    )
    payments = tables["payments"].with_columns(pl.col("type").replace("cash", "<script>alert(2)</script>"))
    keys = {"champion": {"column": "bureau", "higher": "safer"}, "approved": "approved", "exposure": "asked"}
    changed = tables | {"examples": examples, "payments": payments}
    task = task_of(changed, examples=keys | {"segments": ["channel", "income"]})
    return lf.train(task), task, examples, tables["profile"]


@pytest.fixture(scope="session")
def shop_model(tmp_path_factory):
    """The shop's tables, the folder of their hybrid, and a store of them up to April, which tests copy."""
    folder, tables = tmp_path_factory.mktemp("shop"), shop()
    shipping(lf.train(shop_task(tables))).save(folder / "model")
    lf.refresh(folder / "model", shop_task(tables), folder / "store", "2026-04-01")
    return tables, folder / "model", folder / "store"


@pytest.fixture
def store(shop_model, tmp_path):
    return shutil.copytree(shop_model[2], tmp_path / "store")
