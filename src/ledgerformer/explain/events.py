"""Integrated Gradients: how much each of an example's events adds to the networks' margin.

Each event has a gate that scales its embedding. The path opens all gates together, from shut to whole.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.views import Plan
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.nuformer import NuFormerBatcher
from ledgerformer.model.batches.pragma import PragmaBatcher
from ledgerformer.model.batches.sequences import Merged
from ledgerformer.model.batches.streams import StreamsBatcher
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.model.inference import Feeder, restored
from ledgerformer.model.predictor import Predictor
from ledgerformer.nn.batch import Bags
from ledgerformer.nn.design import PADDING
from ledgerformer.nn.embedding import owners
from ledgerformer.training.loop import to_device

STEPS = 64
ROW = np.zeros(1, np.int64)
Gates = Callable[[Iterable[tuple[str, Array]]], Tensor]  # of these rows of streams' stores, end to end


class Attribution(NamedTuple):
    rows: dict[str, Array]  # of each stream's store: the events that the example sees, in time order
    shares: dict[str, Array]
    change: float  # of the margin from shut gates to open ones, which the shares add up to


def attribution(predictor: Predictor, data: Dataset, output: int) -> Attribution:
    """`data` has one example. An event beyond the networks' reach gets 0."""
    trained, rows = predictor.networks, {name: _seen(plan) for name, plan in data.plans.items()}
    starts = offsets_of(np.array([len(own) for own in rows.values()], np.int64))
    if not starts[-1]:
        return Attribution(rows, {name: np.zeros(0) for name in rows}, 0.0)
    networks = [restored(trained, fold, "cpu") for fold in range(len(trained.weights))]
    table = np.array(predictor.matrix(trained.table, data, ROW, "cpu")) if trained.table else None
    feeder, first = Feeder(data, trained.design, trained.hidden, table), dict(zip(rows, starts, strict=False))
    batch = to_device(feeder.build(ROW), torch.device("cpu"))

    def margin(gates: Tensor) -> Tensor:
        def of(parts: Iterable[tuple[str, Array]]) -> Tensor:
            # A lagged history may hold a row that has since been corrected. The last gate stays open for it.
            at = [
                np.where(np.isin(own, rows[n]), first[n] + np.searchsorted(rows[n], own), -1)
                for n, own in parts
            ]
            return torch.cat([gates[0], gates.new_ones(1)])[np.concatenate(at)]

        backbone = batch.backbone and _gated(feeder.backbone, batch.backbone, of)
        gated = batch._replace(backbone=backbone, side=_gated(feeder.side, batch.side, of))
        margins = torch.stack([network(gated) for network in networks]).mean(0)
        return margins[:, 1] - margins[:, 0] if predictor.target.task == "uplift" else margins[:, output]

    gates = torch.ones(1, int(starts[-1]), requires_grad=True)
    found = IntegratedGradients(margin).attribute(gates, n_steps=STEPS, internal_batch_size=1)
    shares = np.split(found[0].detach().numpy().astype(np.float64), starts[1:-1])
    return Attribution(rows, dict(zip(rows, shares, strict=True)), (margin(gates) - margin(0 * gates)).item())


def _seen(plan: Plan) -> Array:
    return plan.view(ROW, np.ones(1, bool)).rows


def _scaled(bags: Bags, gates: Tensor) -> Bags:
    return bags._replace(weights=bags.weights * gates[owners(bags)])


def _gated(batcher: Batcher, batch: Any, of: Gates) -> Any:
    if isinstance(batcher, StreamsBatcher):
        merged, seen, _ = batcher.newest(ROW)
        newest = merged.by_stream(seen)
        events = _scaled(batch.newest.events, of((name, rows) for name, (_, rows) in newest.items()))
        return _gated(batcher.lagged, batch, of)._replace(newest=batch.newest._replace(events=events))
    if isinstance(batcher, TimelineBatcher):
        histories = []
        for (names, _), own in zip(batcher.lines, batch.histories, strict=True):
            gates = of((name, _seen(batcher.plans[name])) for name in names)
            instants = torch.zeros_like(own.size).index_add(0, own.instant, gates) / own.size
            histories.append(
                own._replace(events=_scaled(own.events, gates), timing=_scaled(own.timing, instants))
            )
        return batch._replace(histories=tuple(histories))
    gates = of((name, _seen(plan)) for name, plan in batcher.plans.items())
    if not isinstance(batcher, PragmaBatcher | NuFormerBatcher):
        return batch._replace(rows=_scaled(batch.rows, gates))
    latest = Merged.of(batcher.data, batcher.plans, batcher.runs, ROW).latest(batcher.capacity)[0]
    if isinstance(batcher, PragmaBatcher):
        return batch._replace(gates=gates[np.sort(latest)])
    event = np.repeat(latest, (batcher.history(ROW)[0] != PADDING).sum(1))
    return batch._replace(
        gates=torch.cat([gates.new_ones(1), gates[event[len(event) + 1 - len(batch.tokens) :]]])
    )
