"""A base with tasks other than the plain one."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from tables import keys_of, task_of

import ledgerformer as lf

SHORT = {"steps": 2}


@pytest.fixture(scope="module")
def base(tables):
    return lf.pretrain(task_of(tables, pretrain=SHORT))


def vectors(base, tables, **changes):
    return base.embed(task_of(tables, **changes))["embedding"].to_numpy()


def test_embedding_obeys_the_task_s_zone_and_limits(base, tables):
    late = tables["payments"][0].with_columns(time=datetime(2026, 4, 1, 2))
    first, zone = tables | {"examples": tables["examples"][0]}, {"zone": "America/New_York"}
    more = first | {"payments": pl.concat([tables["payments"], late])}
    np.testing.assert_array_equal(vectors(base, more, examples=zone), vectors(base, first, examples=zone))
    last = tables["payments"].filter(pl.col("time") < date(2026, 4, 1), customer=0).sort("time")[-1]
    np.testing.assert_array_equal(
        vectors(base, first, payments={"max_events": 1}), vectors(base, first | {"payments": last})
    )
    with pytest.raises(lf.InputError, match="amount has other special codes"):
        vectors(base, first, payments={"special": {"amount": -1}})


def test_a_base_fits_its_own_task_with_a_stream_of_another_key(tables):
    shop = (pl.col("customer") % 9).alias("shop")
    keys = keys_of(
        tables | {name: tables[name].with_columns(shop) for name in ("payments", "examples")}, pretrain=SHORT
    )
    shops = pl.DataFrame({"shop": range(9), "time": date(2026, 1, 1), "size": range(9)})
    keys["streams"]["shops"] = {"path": shops, "key": "shop", "time": "time"}
    task = lf.Task(**keys)
    assert lf.train(task, base=lf.pretrain(task)).predictor.networks.design.side.tables[-1] == "shops"
    with pytest.raises(lf.InputError, match=r"several keys \(customer, shop\)"):
        lf.pretrain(lf.Task(streams=keys["streams"]))


def test_pretraining_takes_padded_keys_and_empty_labels(tables):
    payments = tables["payments"].with_columns(pl.col("customer").cast(pl.String).str.zfill(5))
    task = task_of(
        tables | {"payments": payments, "examples": tables["examples"].with_columns(label=None)},
        pretrain=SHORT,
    )
    base = lf.pretrain(task)
    assert base.record["until"] == "2026-10-27"
    assert len(base.embed(lf.Task(streams=task.streams))) == 240


def test_a_base_with_newer_events_than_the_labels_is_reported(base, tables):
    examples = tables["examples"].filter(pl.col("as_of") != date(2026, 7, 1))
    assert "newer data than the trees" in str(
        lf.train(task_of(tables | {"examples": examples}), base=base).report
    )


def test_mistaken_arguments_are_named(model, tables):
    with pytest.raises(lf.InputError, match="not Model"):
        lf.train(task_of(tables), base=model)
    with pytest.raises(lf.InputError, match="window is at most 128"):
        lf.pretrain(task_of(tables, model={"context": 2_048}))
