"""Every task, and the comparisons of Affirm and Chime. Results are kept, so a run can stop and go on."""

import argparse
import json
from pathlib import Path
from statistics import mean

import numpy as np
import polars as pl
from measure import header, row
from sklearn.metrics import roc_auc_score

import ledgerformer as lf
from ledgerformer.data.decisions import TEST
from ledgerformer.data.tables import Tables
from ledgerformer.simulate import TASKS, simulate

SEEDS, ARMS = (0, 1, 2), ("trees", "network", "hybrid")
NO_GRAPH = ["streams.transfers.counterparty=null", "streams.transfers.ignore=counterparty"]
PUBLIC = {
    "`card_fraud`": ("card_fraud/task.yaml", [], ["pr_auc", "recall_at_precision", "recall_at_alert_rate"]),
    "`aml_accounts`": ("aml_accounts/task.yaml", [], ["roc_auc", "pr_auc"]),
    "`aml_accounts`, no graph": ("aml_accounts/task.yaml", NO_GRAPH, ["roc_auc", "pr_auc"]),
    "`email_uplift`": ("email_uplift/task.yaml", [], ["uplift_at_30", "qini"]),
    "`spend.yaml`": ("retail_churn/spend.yaml", [], ["mae", "spearman"]),
    "`survival.yaml`": ("card_delinquency/survival.yaml", [], ["roc_auc", "concordance"]),
    "`categories.yaml`": ("grocery_lapse/categories.yaml", [], ["map"]),
}


def kept(name, compute):
    if not (path := options.work / f"{name.replace('`', '')}.json").exists():
        path.write_text(json.dumps(dict(compute())))
    return json.loads(path.read_text())


def load(file, *settings):
    return lf.Task.load(options.data / file, settings)


def value(reports, arm, metric):
    figure = mean(report["arms"][arm or report["shipped"]][metric]["value"] for report in reports)
    return f"{figure:.{4 if figure < 10 else 1}f}"


def public():
    header("Task", "Metric", "Trees", "Network", "Hybrid", "Shipped")
    for name, (file, settings, metrics) in PUBLIC.items():
        tasks = {seed: load(file, *settings, f"train.seed={seed}") for seed in SEEDS}
        reports = [
            kept(f"{name}-{seed}", lambda own=own: lf.train(own).report) for seed, own in tasks.items()
        ]
        for metric in metrics:
            row(name, reports[0]["metrics"][metric], *(value(reports, arm, metric) for arm in (*ARMS, None)))


def thin_files():
    def run(task):
        model, tables = lf.train(task), Tables(task)
        test, data = tables.outcomes.rows(TEST), tables.encode(model.predictor.schema)
        sizes, label = data.plans["statuses"].count[test], tables.outcomes.label[test, 0]
        groups = {"all": sizes >= 0, "thin": sizes <= np.quantile(sizes, 0.2)}
        scores = {arm: model.score(task, arm=arm)["score"].to_numpy()[test] for arm in ARMS}
        return {
            f"{a} {g}": roc_auc_score(label[own], scores[a][own]) for a in ARMS for g, own in groups.items()
        }

    header("Encoder", "Files", "Trees", "Network", "Hybrid")
    for encoder in ("timeline", "tradeline"):
        tasks = [
            load("card_delinquency/task.yaml", f"model.encoder={encoder}", f"train.seed={s}") for s in SEEDS
        ]
        found = [kept(f"{encoder}-{seed}", lambda own=own: run(own)) for seed, own in enumerate(tasks)]
        for group in ("all", "thin"):
            row(
                f"`{encoder}`",
                group,
                *(f"{mean(own[f'{arm} {group}'] for own in found):.4f}" for arm in ARMS),
            )


def affirm():
    def run(masked, *settings):
        task = load(
            "card_delinquency/survival.yaml", "model.encoder=tradeline", "model.fusion=late", *settings
        )
        return lf.train(task, base=lf.pretrain(task) if masked else None).report

    header("The embedding comes from", "Network", "AFT trees with it", "Over AFT trees alone (95%)")
    for name, arguments in {
        "Both heads": [False],
        "One head": [False, "examples.auxiliary=null"],
        "Masked pretraining, frozen": [True, "model.adapt=probe"],
    }.items():
        report = kept(name, lambda own=arguments: run(*own))
        lift = "{value:+.4f} ({low:+.4f} to {high:+.4f})".format(**report["lift"]["hybrid"]["roc_auc"])
        row(name, *(value([report], arm, "roc_auc") for arm in ARMS[1:]), lift)


def chime():
    order = ["tradelines", "logins", "payments", "repayments", "deposits", "transfers", "disputes"]

    def run(streams=7, share=1.0, lookback=None, size="tiny"):
        keys = simulate(2_000).task_keys()
        keys["streams"] = {name: keys["streams"][name] | {"lookback": lookback} for name in order[:streams]}
        examples = keys["examples"]["path"]
        is_test = pl.col("as_of") == examples["as_of"].max()
        keys["examples"]["path"] = examples.filter(
            is_test | (pl.col("customer") < 2_000 * share)
        ).with_columns(split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train")))
        keys["examples"]["split"] = "split"
        return lf.train(
            lf.Task(**keys, model={"encoder": "streams", "size": size}, train={"folds": 2})
        ).report

    header("Change", "Trees", "Network", "Network over trees (95%)")
    for name, change in {
        "None": {},
        **{f"{count} of 7 streams": {"streams": count} for count in (1, 2, 4)},
        **{f"{share:.0%} of the rows": {"share": share} for share in (0.25, 0.5)},
        **{f"Look-back of {time}": {"lookback": time} for time in ("1mo", "3mo")},
        "Size `S`": {"size": "S"},
    }.items():
        report = kept(f"chime {name}", lambda own=change: run(**own))
        lift = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**report["lift"]["network"]["pr_auc"])
        row(name, *(value([report], arm, "pr_auc") for arm in ARMS[:2]), lift)


def frozen():
    bank = simulate(2_000, every_task=True)
    if not (base := options.work / "base").exists():
        lf.pretrain(lf.Task(**bank.task_keys(), pretrain={"objective": "next", "steps": 200}), base)
    header("Simulated task", "Metric", "Trees", "Probe", "Hybrid")
    for name in TASKS:
        task = lf.Task(**bank.task_keys(name), model={"adapt": "probe"}, train={"folds": 2, "epochs": 15})
        report = kept(f"frozen {name}", lambda own=task: lf.train(own, base=base).report)
        metric = "pr_auc" if task.task == "binary" else next(iter(report["metrics"]))
        row(f"`{name}`", report["metrics"][metric], *(value([report], arm, metric) for arm in ARMS))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (public, thin_files, affirm, chime, frozen)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    parser.add_argument("work", type=Path, help="a folder for the results")
    parser.add_argument("tables", nargs="*", help=f"only these of {', '.join(tables)}")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.tables or tables:
        tables[name]()
