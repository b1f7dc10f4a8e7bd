"""What a task asks for: how its labels are put to a model, and how a model's margins become scores.

Every task has one margin for each of its outputs, and its loss is one of five families:

- binary and multilabel are logistic, and multiclass is a softmax;
- regression is Tweedie for amounts (skewed, many zeros, next to no negatives), and otherwise squared;
- uplift has an output for each arm, learnt from that arm's rows, and its score is their difference;
- survival is a log-logistic accelerated failure time, whose margin is the log-odds at the horizon.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import Outcomes
from ledgerformer.model.survival import event_chance, steps_of
from ledgerformer.nn.design import TWEEDIE_POWER, Family
from ledgerformer.spec.task import TaskName, counted

NEGATIVE_SHARE = 0.05  # of the total. Up to this, negative amounts are refunds, and are learnt as zero
FIRST_MOMENT = 1e-4  # of the horizon: an event at duration 0 fell within this


def expit(margins: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.clip(margins, -700, 700))))


def logit(chance: Array | float) -> Array:
    return np.asarray(np.log(chance) - np.log1p(-chance))


@dataclass(frozen=True)
class Target:
    task: TaskName = "binary"
    family: Family = "logistic"
    names: list[str] = field(default_factory=lambda: ["label"])  # of the outputs
    centre: float = 0.0
    scale: float = 1.0  # of a value; for survival, of the logarithm of time
    horizon: str = ""  # for survival, like `whole`
    whole: bool = False  # durations are whole units, so an event fell anywhere in its last one
    top_k: int = 0  # the labels to recommend

    @classmethod
    def learn(cls, outcomes: Outcomes, rows: Array, horizon: str | None, top_k: int) -> "Target":
        task, names, label = outcomes.task, outcomes.names, outcomes.label[rows]
        values = label[label == label]
        if task == "survival":
            return cls(
                task, "interval", names[:1], horizon=horizon or "", whole=bool((values % 1 == 0).all())
            )
        if task == "multiclass":
            return cls(task, "softmax", names)
        if task != "regression" and np.isin(values, (0, 1)).all():
            return cls(task, names=names, top_k=min(top_k, len(names)) * (task == "multilabel"))
        mean, spread = values.mean(), values.std()
        skewed = ((values - mean) ** 3).mean() > spread**3 or (values == 0).mean() > 0.1
        if (
            skewed
            and spread > 0.3 * mean
            and -values[values < 0].sum() < NEGATIVE_SHARE * values[values > 0].sum()
        ):
            return cls(task, "tweedie", names, scale=float(f"{mean:.3g}"))
        step = 10 ** np.floor(np.log10(spread) - 1)
        return cls(task, "squared", names, float(np.round(mean / step) * step), float(f"{spread:.3g}"))

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def steps(self) -> list[int]:
        """The durations of a default curve."""
        return steps_of(counted(self.horizon)[0]) if self.horizon else []

    def only(self, output: int) -> "Target":
        """One output, for a booster. A class is told from all the others."""
        family = "logistic" if self.family == "softmax" else self.family
        return replace(self, family=family, names=self.names[output : output + 1])

    def encoded(self, label: Array) -> Array:
        """Labels as the family's loss reads them."""
        if self.family != "interval":
            values = (label - self.centre) / self.scale
            return np.asarray(np.maximum(values, 0) if self.family == "tweedie" else values)
        (event, duration), horizon = label.T, counted(self.horizon)[0]
        high = np.maximum(duration, 0.5 if self.whole else FIRST_MOMENT * horizon)
        low = np.where(duration == 0, 0, np.maximum(duration - 1, 0) if self.whole else 0.95 * high)
        bounds = np.where(
            event[:, None] == 0, np.column_stack([high, high * np.inf]), np.column_stack([low, high])
        )
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(bounds / horizon) / self.scale)

    def prior(self, label: Array, weight: Array) -> Array:
        """The margins of a model that knows nothing, from encoded labels. Smoothed, to stay finite."""
        if self.family == "interval":
            event = np.isfinite(label[:, 1])
            chance = event_chance(event, np.where(event, label[:, 1], label[:, 0]), weight, np.zeros(1))
            return logit((chance * weight.sum() + 0.5) / (weight.sum() + 1))
        total, count = weight @ np.nan_to_num(label), weight @ (label == label)
        if self.family == "squared":
            return np.asarray(total / (count + 1))
        mean = (total + 0.5) / (count + 1)
        return logit(mean) if self.family == "logistic" else np.asarray(np.log(mean))

    def losses(self, label: Array, margins: Array) -> Array:
        """Of each row, from encoded labels. Only training asks, so scoring does not wait for torch."""
        import torch

        from ledgerformer.training.losses import LOSSES

        return LOSSES[self.family](torch.tensor(margins, dtype=torch.float64), torch.tensor(label)).numpy()

    def objective(self, prior: float) -> dict[str, Any]:
        """XGBoost's settings for one output."""
        if self.family == "interval":  # it predicts a time, and does not fit its own `base_score`
            return {
                "objective": "survival:aft",
                "aft_loss_distribution": "logistic",
                "aft_loss_distribution_scale": 1.0,  # as encoded times are already divided by the scale
                "base_score": np.exp(-prior),
            }
        if self.family == "tweedie":
            return {
                "objective": "reg:tweedie",
                "tweedie_variance_power": TWEEDIE_POWER,
                "base_score": np.exp(prior),
            }
        if self.family == "squared":
            return {"objective": "reg:squarederror", "base_score": prior}
        return {"objective": "binary:logistic", "base_score": float(expit(np.array(prior)))}

    def from_boosters(self, raw: Array) -> Array:
        """Margins from XGBoost's own."""
        if self.family == "softmax":
            return np.asarray(-np.logaddexp(0, -raw))
        return -raw if self.family == "interval" else raw

    def values(self, margins: Array) -> Array:
        """[rows, outputs] probabilities, or values in the label's unit."""
        if self.family == "softmax":
            return np.asarray(np.exp(margins - np.logaddexp.reduce(margins, 1, keepdims=True)))
        if self.family in ("logistic", "interval"):
            return expit(margins)
        inner = np.exp(np.clip(margins, -30, 30)) if self.family == "tweedie" else margins
        return np.asarray(self.centre + self.scale * inner)

    def headline(self, values: Array) -> Array:
        """One number for each row: its score or, of several, the highest."""
        return np.asarray(values[:, 1] - values[:, 0] if self.task == "uplift" else values.max(1))

    def columns(self, margins: Array, curve: list[float]) -> dict[str, Array]:
        """What `score` gives. `curve` is what each of a default curve's steps adds to the margin."""
        values = self.values(margins)
        if self.task == "uplift":
            return {
                "score": values[:, 1] - values[:, 0],
                "if_control": values[:, 0],
                "if_treated": values[:, 1],
            }
        if self.outputs == 1:
            unit = counted(self.horizon)[1] if self.horizon else ""
            steps = zip(self.steps, curve, strict=False)
            return {"score": values[:, 0]} | {
                f"within_{at}{unit}": expit(margins[:, 0] + by) for at, by in steps
            }
        columns = {f"score_{name}": own for name, own in zip(self.names, values.T, strict=True)}
        best = np.array(self.names)[np.argsort(-values, 1, kind="stable")[:, : self.top_k]]
        return columns | {f"top_{at}": own for at, own in enumerate(best.T, 1)}
