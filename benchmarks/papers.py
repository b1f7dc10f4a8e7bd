"""The papers' own comparisons, on subsamples. Scores are kept, so runs can stop and share the work."""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from measure import header, row

import ledgerformer as lf
from ledgerformer.data.decisions import TEST, TRAIN
from ledgerformer.data.tables import Tables
from ledgerformer.evaluate.metrics import Ranking
from ledgerformer.model.batches import batcher_of
from ledgerformer.model.designs import design_of
from ledgerformer.model.fitting import fit_predictor
from ledgerformer.model.folds import HELD_SHARE, Folds
from ledgerformer.model.inference import margins
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal
from ledgerformer.model.networks import Lesson, fit_networks
from ledgerformer.progress import silent
from ledgerformer.simulate import simulate
from ledgerformer.spec import ModelOptions, TrainOptions

TASKS, SEEDS = ("card_delinquency", "taiwan_default", "retail_churn", "simulated"), (0, 1, 2)
TRAIN_ROWS, TEST_ROWS = 8_000, 5_000
PRAGMA, NUFORMER = {"encoder": "pragma", "context": 32}, {"encoder": "nuformer", "context": 80}
OBJECTIVES, ENCODINGS = (
    ("masked", "next", "future", "contrastive"),
    ("absolute", "relative", "coarse", "both"),
)
EPOCHS = {1: 25, 10: 6, 100: 3}  # at most, for PRAGMA and nuFormer, by the percentage of labels


class Trials:
    """Each method gives test log-odds and, for one network, its held-out log loss."""

    def __init__(self, name, data, folder):
        self.folder = folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.task = (
            lf.Task(**simulate().task_keys())
            if name == "simulated"
            else lf.Task.load(data / name / "task.yaml")
        )
        self.tables = Tables(self.task)
        self.outcomes, self.customers = self.tables.outcomes, self.tables.customers.codes
        turn = np.random.default_rng(0).permutation(self.customers.max() + 1)[self.customers]
        self.train, self.test = (
            np.sort(rows[np.argsort(turn[rows], kind="stable")][:most])
            for rows, most in ((self.outcomes.rows(TRAIN), TRAIN_ROWS), (self.outcomes.rows(TEST), TEST_ROWS))
        )
        self.held = self.tables.customers.lots(0) < HELD_SHARE
        self.base, self.inputs = cache(self.base), cache(self.inputs)

    def base(self, encoder, objective):
        if not (path := self.folder / f"{encoder}-{objective}").exists():
            model = ModelOptions(**PRAGMA if encoder == "pragma" else {})
            options = self.task.pretrain.model_copy(update={"objective": objective, "steps": 200})
            lf.pretrain(self.task.model_copy(update={"model": model, "pretrain": options}), path)
        return lf.Base.load(path).backbone

    def inputs(self, base):
        return Inputs.learn(self.tables, self.train, base=base and self.base(*base))

    def network(self, seed, model, base=None, percent=100, change=lambda design: design, folds=None):
        inputs, rows, rng = self.inputs(base), self.inputs(base).rows, np.random.default_rng(seed)
        strata = 2 * self.outcomes.label[rows, 0] + self.held[rows]
        groups = (rng.permutation(rows[strata == stratum]) for stratum in range(4))
        rows = np.concatenate([own[: -(-len(own) * percent // 100)] for own in groups])
        cut = Folds.cut(rows, self.outcomes, inputs.target, self.customers, folds, seed)
        cut = cut if folds else replace(cut, count=1, fold=np.where(self.held, 0, 1))
        heavy = "encoder" in model and model.get("adapt") != "probe"
        backbone, journal = base and self.base(*base), Journal()
        design = change(design_of(inputs, ModelOptions(**model), backbone))
        options = TrainOptions(epochs=EPOCHS[percent] if heavy else None)
        networks, _ = fit_networks(Lesson(inputs, cut, design, backbone, options, journal), silent)
        loss = min(entry["held_out_loss"] for entry in journal.logs["network-0"])
        table = networks.table and inputs.columns(networks.table, self.test)
        return margins(networks, inputs.data, self.test, "cpu", table).mean(0)[:, 0], loss

    def whole(self, seed, fusion):
        """The test log-odds of the trees and the hybrid."""
        options = {"model": ModelOptions(fusion=fusion), "train": TrainOptions(seed=seed, folds=2)}
        tables, judges = Tables(self.task.model_copy(update=options)), (self.test[:0], self.test)
        scores = fit_predictor(tables, self.inputs(None), None, judges, Journal(), silent).scores(self.test)
        return np.stack([scores["trees"][:, 0], scores["hybrid"][:, 0]]), np.nan

    def runs(self):
        def without(design):
            tables = [name for name in design.backbone.tables if name != "profile"]
            own = replace(design.backbone, tables=tables)
            return replace(design, backbone=batcher_of(self.inputs(None).data, own).shape)

        def tabular(design):
            return replace(design, backbone=replace(design.backbone, tables=[], scales=[]))

        runs = {}
        for percent in EPOCHS:
            runs[f"scratch {percent}"] = self.network, PRAGMA, None, percent
            for adapt in ("probe", "lora"):
                runs[f"{adapt} {percent}"] = (
                    self.network,
                    PRAGMA | {"adapt": adapt},
                    ("pragma", "masked"),
                    percent,
                )
        runs["timeline"] = self.network, {}
        for objective in OBJECTIVES:
            for adapt in ("probe", "full"):
                runs[f"{objective} {adapt}"] = self.network, {"adapt": adapt}, ("timeline", objective)
        runs |= {"stack": (self.whole, "stack"), "late": (self.whole, "late")}
        runs["joint"] = self.network, {"fusion": "joint"}, None, 100, lambda design: design, 2
        runs["dcn"] = self.network, {"fusion": "joint"}, None, 100, tabular, 2
        runs["no profile"] = self.network, PRAGMA | {"milestones": False}, None, 100, without
        return runs | {time: (self.network, NUFORMER | {"time_encoding": time}) for time in ENCODINGS}

    def result(self, name, seed):
        if not (path := self.folder / f"{name}-{seed}.npz").exists():
            method, *arguments = self.runs()[name]
            np.savez(path, *method(seed, *arguments))
        return list(np.load(path).values())

    def scores(self, name):
        """For each seed. `trees` are those of the stack."""
        found = [self.result("stack" if name == "trees" else name, seed)[0] for seed in SEEDS]
        return [own if own.ndim == 1 else own[int(name != "trees")] for own in found]

    def row(self, title, names, claim):
        """Mean ROC-AUCs, and the published claim's difference, resampled over customers and seeds."""
        label, rng = self.outcomes.label[self.test, 0], np.random.default_rng(0)
        rankings = {name: [Ranking(label, score) for score in self.scores(name)] for name in names}
        own, customer = np.unique(self.customers[self.test], return_inverse=True)

        def auc(name, weight, seeds):
            return np.mean([rankings[name][seed].metrics(weight)[0] for seed in seeds])

        gaps = []
        for _ in range(200):
            weight = np.bincount(rng.integers(len(own), size=len(own)), minlength=len(own))[customer]
            gaps.append(np.subtract(*(auc(name, weight, rng.choice(SEEDS, len(SEEDS))) for name in claim)))
        means, (low, high) = (
            {name: auc(name, np.ones(len(label)), SEEDS) for name in names},
            np.quantile(gaps, [0.025, 0.975]),
        )
        losses = {
            n: np.mean([self.result(n, seed)[1] for seed in SEEDS]) for n in names if "trees" not in names
        }
        row(
            title,
            *(
                f"**{value:.3f}**" if losses and name == min(losses, key=losses.get) else f"{value:.3f}"
                for name, value in means.items()
            ),
            f"{means[claim[0]] - means[claim[1]]:+.3f} ({low:+.3f} to {high:+.3f})",
            "holds" if low > 0 else "reversed" if high < 0 else "inconclusive",
        )


def tables(trials):
    header("Task, labels", "Scratch", "Probe", "LoRA", "LoRA over scratch", "Finding")
    for task, percent in ((task, percent) for task in trials for percent in EPOCHS):
        names = [f"{adapt} {percent}" for adapt in ("scratch", "probe", "lora")]
        trials[task].row(f"{task}, {percent}%", names, (names[2], names[0]))
    header("Task, adaptation", "Scratch", *OBJECTIVES, "`future` over `next`", "Finding")
    for task, adapt in ((task, adapt) for task in trials for adapt in ("probe", "full")):
        names = ["timeline", *(f"{objective} {adapt}" for objective in OBJECTIVES)]
        trials[task].row(f"{task}, {adapt}", names, (names[3], names[2]))
    for columns, names, claim in (
        (
            ["Trees", "DCNv2", "Late", "Joint", "Stack", "Joint over trees"],
            ["trees", "dcn", "late", "joint", "stack"],
            ("joint", "trees"),
        ),
        ([*ENCODINGS, "Relative over absolute"], ENCODINGS, ("relative", "absolute")),
        (
            ["With", "Without", "With over without"],
            ["scratch 100", "no profile"],
            ("scratch 100", "no profile"),
        ),
    ):
        header("Task", *columns, "Finding")
        for task, own in trials.items():
            own.row(task, names, claim)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    parser.add_argument("work", type=Path, help="a folder for bases and scores")
    parser.add_argument("tasks", nargs="*", help="run only these, and print nothing")
    options = parser.parse_args()
    for name in options.tasks:
        trials = Trials(name, options.data, options.work)
        for seed, run in ((seed, run) for seed in SEEDS for run in trials.runs()):
            trials.result(run, seed)
    if not options.tasks:
        tables({name: Trials(name, options.data, options.work) for name in TASKS})
