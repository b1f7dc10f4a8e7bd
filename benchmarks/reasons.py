"""How faithful the reasons are, beside what TreeSHAP on the trees alone would say, and how fast."""

import argparse
from datetime import date, datetime
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import polars as pl
import xgboost as xgb
from measure import header, row, seconds

import ledgerformer as lf
from ledgerformer.data.decisions import TEST
from ledgerformer.data.tables import Tables
from ledgerformer.explain.reasons import MOST, SLIGHT
from ledgerformer.explain.shares import margins_of, shares_of
from ledgerformer.explain.variants import TIMING, Player

PUBLIC, DECLINES = ("card_delinquency", "taiwan_default", "retail_churn"), 100
CAUSES = {
    "a category of the application": [("examples", "home")],
    "two late months": [("statements", "status")],
    "no deposit for 60 days": [("deposits", TIMING)],
    "cash within hours of each deposit, in order": [("deposits", TIMING), ("cash", TIMING)],
}


def planted(count=6_000):
    """Each customer has at most one cause. Those without the last draw their cash just before pay day."""
    rng = np.random.default_rng(0)
    cause, (own, turn) = rng.integers(0, 14, count), np.divmod(np.arange(count * 12), 12)
    days = (
        np.where(cause[own] == 2, 10, 15) * turn + rng.uniform(0, 3, count)[own] + rng.uniform(0, 3, len(own))
    )
    cash = 15 * turn + rng.uniform(0, 6, len(own))
    cash = np.where(
        cause[own] == 2, cash, days + np.where(cause[own] == 3, 1, -1) * rng.uniform(0.02, 0.3, len(own))
    )

    def stream(days, **columns):
        time = datetime(2026, 1, 1) + pl.duration(seconds=pl.Series((days * 86_400).astype(int)))
        rows = pl.DataFrame({"customer": own, "amount": rng.lognormal(5, 0.5, len(own)), **columns})
        return lf.Stream(rows.with_columns(time=time), key="customer", time="time")

    late = (cause[own] == 1) & np.isin((turn - rng.integers(0, 11, count)[own]), (0, 1))
    examples = pl.DataFrame(
        {"customer": np.arange(count), "as_of": date(2026, 6, 22), "asked": rng.random(count)}
    )
    examples = examples.with_columns(
        home=np.where(cause == 0, "hostel", rng.choice(["owns", "rents"], count)),
        label=rng.random(count) < np.where(cause < 4, 0.7, 0.05),
    )
    streams = {"deposits": stream(days), "cash": stream(cash)}
    streams["statements"] = stream(14.0 * turn + 9, status=np.where(late, "late", "paid"))
    roles = {"key": "customer", "time": "as_of", "label": "label", "features": ["home", "asked"]}
    return lf.Task(streams=streams, examples=lf.Examples(examples, **roles), simulated=True), cause


def trained(name, task):
    return lf.Model.load(path) if (path := options.work / name).exists() else lf.train(task, path)


def explained(model, data, rows):
    (shares,) = shares_of(model.predictor, model._reference, data.only(rows), "cpu")
    return shares


def tree_shap(model, variants):
    """Each aggregate's value goes to the fields that it reads or, without one, to its stream's timing."""
    trees, players = model.predictor.trees, variants.players
    owners = np.zeros((len(trees.aggregates.features), len(players)))
    for at, feature in enumerate(trees.aggregates.features):
        for field in feature.fields or [f"{feature.name.partition('.')[0]}.{TIMING}"]:
            if (player := Player(*field.split(".", 1))) in players:
                owners[at, players.index(player)] = 1 / max(len(feature.fields), 1)
    matrix = trees.aggregates.compute(variants.data, np.arange(len(variants.data)))
    parts = zip(trees.boosters, trees.columns, strict=True)
    return sum(
        own.predict(xgb.DMatrix(matrix[:, at]), pred_contribs=True)[:, :-1] @ owners[at] for own, at in parts
    )


def exact(model, variants):
    """Shapley values from every set of players, and the margin of each set."""
    count = len(variants.players)
    sets = np.array(list(product([False, True], repeat=count)))
    margins, sizes = margins_of(model.predictor, variants, sets, "cpu")[..., 0], sets.sum(1)
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])
    signs = np.where(sets, weights[sizes - 1][:, None], -weights[sizes][:, None])
    return margins @ signs, margins[:, -1:] - margins[:, [-1 - 2 ** (count - 1 - at) for at in range(count)]]


def principal(shares):
    return [[at for at in np.argsort(-own)[:MOST] if own[at] > SLIGHT * own.max() > 0] for own in shares]


def causes():
    task, cause = planted()
    model, test = trained("planted", task), Tables(task).outcomes.rows(TEST)
    header("Planted cause (simulated)", "Cases", "Top reason", "By TreeSHAP alone")
    for at, (name, right) in enumerate(CAUSES.items()):
        shares = explained(model, model._encoded(task), test[cause[test] == at])
        tops = (own.argmax(1) for own in (shares.contributions, tree_shap(model, shares.variants)))
        row(
            name,
            len(shares.score),
            *(f"{np.mean([shares.variants.players[at] in right for at in top]):.0%}" for top in tops),
        )


def overlap():
    header(
        "Task",
        "Inputs",
        "Overlap with exact",
        "By TreeSHAP alone",
        "Top reason is the best repair",
        "Margin repaired: top / other reasons",
    )
    for name in PUBLIC:
        task = lf.Task.load(options.data / name / "task.yaml")
        model, test = trained(name, task), Tables(task).outcomes.rows(TEST)
        scores = model.score(task)["score"].to_numpy()[test]
        rows = np.random.default_rng(0).choice(
            test[scores > np.quantile(scores, 0.7)], DECLINES, replace=False
        )
        shares = explained(model, model._encoded(task), rows)
        (slow, repairs), ours = exact(model, shares.variants), principal(shares.contributions)
        shared = [
            np.mean(
                [
                    len({*a} & {*b}) / max(len(a), len(b), 1)
                    for a, b in zip(found, principal(slow), strict=True)
                ]
            )
            for found in (ours, principal(tree_shap(model, shares.variants)))
        ]
        several = [repair[own] for repair, own in zip(repairs, ours, strict=True) if len(own) > 1]
        best = np.mean([own.argmax() == 0 for own in several])
        moved = (
            f"{np.mean([own[0] for own in several]):.2f} / {np.mean([own[1:].mean() for own in several]):.2f}"
        )
        row(f"`{name}`", slow.shape[1], *(f"{share:.0%}" for share in (*shared, best)), moved)


def speed():
    header("Task", "Shipped", "Median events", "Examples a second", "One example, ms", "Its score alone, ms")
    for name in (*PUBLIC, "grocery_lapse"):
        task = lf.Task.load(options.data / name / "task.yaml")
        model, examples = trained(name, task), pl.read_parquet(task.examples.path).filter(split="test")

        def on(rows, task=task):
            def own(table):
                found = pl.read_parquet(table.path).join(rows, on="customer", how="semi")
                return table.model_copy(update={"path": found})

            tables = {"streams": {name: own(stream) for name, stream in task.streams.items()}}
            tables |= {"profile": task.profile and own(task.profile)}
            return task.model_copy(
                update=tables | {"examples": task.examples.model_copy(update={"path": rows})}
            )

        many = examples.sample(300 if name == "grocery_lapse" else 2_000, seed=0)
        batch = on(many)
        sizes = sum(plan.count for plan in model._encoded(batch).plans.values())
        one = on(many[[int(np.argsort(sizes)[len(many) // 2])]])
        rate = len(many) / seconds(lambda model=model, batch=batch: model.explain(batch), 1)
        alone = (
            f"{1_000 * seconds(lambda call=call, one=one: call(one), 9):.0f}"
            for call in (model.explain, model.score)
        )
        row(f"`{name}`", model.shipped, int(np.median(sizes)), f"{rate:,.0f}", *alone)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (causes, overlap, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    parser.add_argument("work", type=Path, help="a folder for the models")
    parser.add_argument("tables", nargs="*", help=f"only these of {', '.join(tables)}")
    options = parser.parse_args()
    for name in options.tables or tables:
        tables[name]()
