"""The networks in ONNX Runtime, one example at a time, with checkpoints that spare most of a history."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnxruntime
import safetensors.numpy

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.views import ONLY
from ledgerformer.model.batches import batcher_of
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.neighbours import NeighbourBatcher
from ledgerformer.model.batches.streams import StreamsBatcher
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.model.predictor import Networks
from ledgerformer.nn.batch import Batch, TimelineBatch
from ledgerformer.serving.feeds import ByFold, Carried, Feed, leaves
from ledgerformer.serving.ledger import digest

Memory = dict[str, Array]
TABLES = "tables"
ROOM = 4  # instants that a request can bring before its tail needs another block


@dataclass(frozen=True)
class Resumed(Dataset):
    """One example, with what was worked out from its history earlier. Whatever no longer holds is ignored."""

    memory: Memory = field(default_factory=dict)

    def only(self, rows: Array) -> Dataset:
        return replace(super().only(rows), walker=self.walker)  # as its stores hold no graph to walk


class Stage:
    """One graph, with each fold's weights."""

    def __init__(self, graphs: list[bytes]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_pattern = options.enable_cpu_mem_arena = False  # they grow with each new shape
        self.sessions = [
            onnxruntime.InferenceSession(own, options, ["CPUExecutionProvider"]) for own in graphs
        ]

    def __call__(self, batch: Any, output: str) -> Array:
        """[folds, size]"""
        given, found = list(leaves(batch)), []
        inputs = {f"x{at}": own for at, own in enumerate(given)}
        varying = [(name, own.values) for name, own in inputs.items() if isinstance(own, ByFold)]
        for fold, session in enumerate(self.sessions):
            for name, values in varying:
                inputs[name] = values[fold]
            found += session.run([output], inputs)
        return np.concatenate(found)


class Engine:
    """The `main` stage gives margins. Where there is an `ahead` stage, it first reads the history: for
    `streams`, as that can be cached, and for a frozen backbone, as the folds share it.
    """

    def __init__(self, networks: Networks, files: Mapping[str, bytes]) -> None:
        onnxruntime.disable_telemetry_events()
        self.networks, self.design = networks, networks.design
        tables = {name: np.array(own) for name, own in safetensors.numpy.load(files[TABLES]).items()}
        self.backbone, self.side = (
            Feed(getattr(self.design, name), tables[name]) for name in ("backbone", "side")
        )
        self.ahead, self.main = (
            Stage([files[name] for name in files if name.startswith(stage)]) for stage in ("ahead", "main")
        )
        self._batchers: list[Batcher] = []

    def margins(self, data: Dataset, rows: Array, table: Array | None) -> Array:
        batchers = self.batchers(data)
        each = [
            self.main(
                self.batch(batchers, rows[at : at + 1], None if table is None else table[at]), "margins"
            )
            for at in range(len(rows))
        ]
        return np.array(each, np.float64).swapaxes(0, 1)

    def vectors(self, data: Dataset, rows: Array) -> Array:
        assert len(rows) == len(data)
        batchers = self.batchers(data)
        return np.array([self.main(self.batch(batchers, row, None), "vectors")[0] for row in rows[:, None]])

    def batchers(self, data: Dataset) -> list[Any]:
        """Of the backbone, of the side, and of each graph."""
        design, hidden = self.design, self.networks.hidden
        self._batchers = self._batchers or [
            batcher_of(data, own, hidden) for own in (design.backbone, design.side)
        ]
        return [
            *(own.on(data) for own in self._batchers),
            *(NeighbourBatcher(data, own, hidden) for own in design.graphs),
        ]

    def batch(self, batchers: list[Any], row: Array, table: Array | None, backbone: Any = None) -> Batch:
        own, side, *graphs = batchers
        if own.plans and backbone is None:
            backbone = self._backbone(own, row)
        columns = len(self.networks.table.features) if self.networks.table else 0
        table = np.array([np.zeros(columns) if table is None else table], np.float32) if columns else None
        return Batch(backbone, self.side.lines(side, row), table, tuple(graph.build(row) for graph in graphs))

    def earlier(self, batcher: Batcher, row: Array) -> Any:
        """What the `ahead` stage reads."""
        if isinstance(batcher, StreamsBatcher):
            return self.backbone.lines(batcher.lagged, row)
        return self.backbone.of(batcher, row)

    def _backbone(self, batcher: Batcher, row: Array) -> Any:
        memory = batcher.data.memory if isinstance(batcher.data, Resumed) else {}
        if isinstance(batcher, StreamsBatcher):
            pooled = None
            for (day, mark), own in zip(memory.get("days", ()), memory.get("pooled", ()), strict=True):
                pooled = own if day == batcher.cached[0] and mark == _digest(batcher.lagged, day) else pooled
            pooled = self.ahead(self.earlier(batcher, row), "vectors") if pooled is None else pooled
            return self.backbone.of(batcher, row)._replace(pooled=ByFold(pooled[:, None]))
        if isinstance(batcher, TimelineBatcher):
            carried = _carried(batcher, memory)
            histories, times = batcher.histories(*batcher.lines[0], row, carried.since if carried else None)
            return TimelineBatch(
                (self.backbone.tail(0, histories, times, batcher.data.as_of[row[0]], carried),), None
            )
        batch = self.backbone.of(batcher, row)
        return self.ahead(batch, "vectors") if self.ahead.sessions else batch

    def keeps(self, events: int) -> bool:
        """Whether anything may be worked out ahead for a history so long."""
        shape = self.design.backbone
        return shape.encoder == "streams" or (shape.encoder == "timeline" and events > shape.context - ROOM)

    def checkpoint(self, data: Resumed) -> Memory:
        """For `timeline`: move the checkpoint up to the latest instant, if requests would gain from that."""
        shape = self.design.backbone
        if shape.encoder != "timeline" or not shape.tables:
            return {}
        batchers = self.batchers(data)
        batcher, carried = batchers[0], _carried(batchers[0], data.memory)
        fresh = 0
        for plan in batcher.plans.values():
            times = plan.instants(plan.view(ONLY, ONLY)).times
            fresh += len(times) - (times.searchsorted(carried.cut) if carried else 0)
        if fresh <= shape.context - ROOM:
            return {}
        histories, times = batcher.histories(*batcher.lines[0], ONLY, carried.since if carried else None)
        cut = int(times[-1])
        tail = self.backbone.tail(0, histories, times, cut, carried)
        vectors = self.main(self.batch(batchers, ONLY, None, TimelineBatch((tail,), None)), "vectors")
        # The read-out gave each scale's sum over its count plus one, and the logarithm of that.
        scales, width = len(shape.scales[0]), shape.width
        means, logs = np.hsplit(vectors[:, width:-width].astype(np.float64), [scales * width])
        sums = np.dstack([means.reshape(-1, scales, width) * np.exp(logs)[..., None], np.expm1(logs)])
        since = times[max(times.searchsorted(cut) - shape.layers[0] * shape.context, 0)]
        return {"line": np.array([cut, since, _digest(batcher, cut)]), "sums": sums.astype(np.float32)}

    def daily(self, days: list[Resumed]) -> Memory:
        """For `streams`: the pooled vectors that requests at these cut-offs will ask for."""
        batchers = [self.batchers(data)[0] for data in days]
        if not isinstance(batchers[0], StreamsBatcher):
            return {}
        return {
            "days": np.array([(own.cached[0], _digest(own.lagged, own.cached[0])) for own in batchers]),
            "pooled": np.array([self.ahead(self.earlier(own, ONLY), "vectors") for own in batchers]),
        }


def _digest(batcher: Batcher, cut: int) -> int:
    return sum(digest(plan, cut) * (2 * at + 1) for at, plan in enumerate(batcher.plans.values())) % 2**63


def _carried(batcher: Batcher, memory: Memory) -> Carried | None:
    if "line" not in memory:
        return None
    cut, since, mark = memory["line"].tolist()
    reaches = any(plan.newest[0] >= cut for plan in batcher.plans.values())
    return Carried(cut, since, memory["sums"]) if reaches and mark == _digest(batcher, cut) else None
