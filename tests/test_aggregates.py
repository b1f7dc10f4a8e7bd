"""The compiled aggregates, against plain Python on each example's own rows."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tables import inputs_of, lender, task_of

from ledgerformer.data.fields import FIRST, NULL, ZERO
from ledgerformer.features import aggregates
from ledgerformer.features.history import span


def slowly(rows, as_of, windows):
    rows = [row for row in rows if row["time"] < as_of]
    ages = [(as_of - row["time"]) / timedelta(1) for row in rows]
    found = {"days_since_last": min(ages, default=np.nan), "days_since_first": max(ages, default=np.nan)}
    cash = [age for age, row in zip(ages, rows, strict=True) if row["type"] == "cash"]
    found["type=cash.days_since"] = min(cash, default=np.nan)
    for name, days in [*((span(hours), hours / 24) for hours in windows), ("all", np.inf)]:
        inside = [row for age, row in zip(ages, rows, strict=True) if age <= days]
        amounts = [row["amount"] for row in inside if row["amount"] is not None]
        found[f"count.{name}"], found[f"amount.sum.{name}"] = len(inside), sum(amounts)
        found[f"instants.{name}"] = len({row["time"] for row in inside})
        found[f"type.distinct.{name}"] = len({row["type"] for row in inside})
        found[f"type=cash.count.{name}"] = sum(row["type"] == "cash" for row in inside)
        found[f"count.faded.{name}"] = sum(np.exp(-age / days) for age in ages)
        for stat in (np.mean, np.std, np.min, np.max):
            found[f"amount.{stat.__name__}.{name}"] = stat(amounts) if amounts else np.nan
    return found


@pytest.mark.parametrize("seed", range(3))
def test_aggregates_match_a_slow_reference(seed, monkeypatch):
    monkeypatch.setattr(aggregates, "CHUNK_EVENTS", 300)
    tables = lender(60, seed)
    inputs = inputs_of(task_of(tables))
    place = {feature.name: at for at, feature in enumerate(inputs.aggregates.features)}
    by_customer = tables["payments"].rows_by_key("customer", named=True)
    for row, example in enumerate(tables["examples"].to_dicts()):
        as_of = datetime.combine(example["as_of"], datetime.min.time())
        expected = slowly(by_customer[example["customer"]], as_of, inputs.aggregates.windows["payments"])
        names = [name for name in expected if f"payments.{name}" in place]
        assert len(names) > 25
        found = {name: inputs.matrix[row, place[f"payments.{name}"]] for name in names}
        assert found == pytest.approx(
            {name: expected[name] for name in names}, rel=1e-4, abs=1e-3, nan_ok=True
        )


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_special_codes_are_distinct_and_stay_out_of_quantiles_and_sums(tables, dtype):
    codes = [-99, -999, 999_999_999]
    odd = pl.DataFrame({"customer": 0, "time": datetime(2025, 12, 1, 5), "amount": [*codes, None, 0]})
    odd = odd.with_columns(pl.col("time") + pl.duration(hours=pl.int_range(5)))
    payments = pl.concat([odd, tables["payments"]], how="diagonal_relaxed").cast({"amount": dtype})
    inputs = inputs_of(task_of(tables | {"payments": payments}, payments={"special": {"amount": codes}}))
    store, (amount,) = inputs.data.plans["payments"].store, inputs.data.schema.tokenisers["payments"].numbers
    first = store.offsets[inputs.data.customers[0]]
    assert store.block.codes[first : first + 5, 0].tolist() == [FIRST, FIRST + 1, FIRST + 2, NULL, ZERO]
    assert amount.edges[0] > 0
    assert amount.edges[-1] < 1e5
    column = [feature.name for feature in inputs.aggregates.features].index("payments.amount.sum.all")
    own = tables["payments"].filter(pl.col("customer") == 0, pl.col("time") < datetime(2026, 4, 1))
    assert inputs.matrix[0, column] == pytest.approx(own["amount"].sum())
