"""From a model's torch modules to ONNX graphs, which are then checked against them."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
import torch
from torch import Tensor, nn

from ledgerformer.data.arrays import Array
from ledgerformer.data.views import ONLY
from ledgerformer.errors import InputError
from ledgerformer.model import inference
from ledgerformer.model.predictor import Predictor
from ledgerformer.nn.batch import Batch, Group
from ledgerformer.nn.design import TOKENWISE
from ledgerformer.nn.network import Network
from ledgerformer.nn.streams import Streams
from ledgerformer.serving.engine import TABLES, Engine, Stage
from ledgerformer.serving.feeds import ByFold, leaves
from ledgerformer.serving.samples import sample_of

TOLERANCE = 1e-3  # of a margin, on random inputs. A wrong graph is far beyond it
MAX_WEIGHTS = 120_000_000  # of one network: a Redis value holds 512 MB


def exported(predictor: Predictor) -> dict[str, bytes]:
    """The files of an `Engine`."""
    trained, schema, design = predictor.networks, predictor.schema, predictor.networks.design
    networks = [inference.restored(trained, fold, "cpu") for fold in range(len(trained.weights))]
    if sum(weight.numel() for weight in networks[0].parameters()) > MAX_WEIGHTS:
        raise InputError(f"A served network has at most {MAX_WEIGHTS:,} weights. Use a smaller size.")
    tables = {"side": _table([own.side for own in networks]), "backbone": np.zeros((0, 0, 0), np.float32)}
    if design.backbone.tables and design.backbone.encoder not in TOKENWISE:
        tables["backbone"] = _table([own.backbone for own in networks])
    files = {TABLES: safetensors.numpy.save(tables)}
    engine, long = Engine(trained, files), sample_of(schema, 300, 0)
    batchers = engine.batchers(long)
    streams = design.backbone.encoder == "streams"
    if streams or (design.adapt == "probe" and design.backbone.encoder != "timeline"):
        graphs = _graphs(
            networks if streams else networks[:1], _ahead, engine.earlier(batchers[0], ONLY), ["vectors"]
        )
        files |= {f"ahead-{fold}": own for fold, own in enumerate(graphs)}
        engine.ahead = Stage(graphs)
    graphs = _graphs(networks, _main, engine.batch(batchers, ONLY, None), ["margins", "vectors"])
    files |= {f"main-{fold}": own for fold, own in enumerate(graphs)}
    engine.main = Stage(graphs)
    for events in (0, 1, 23):
        data, rng = sample_of(schema, events, events), np.random.default_rng(events)
        table = (
            rng.normal(size=(1, len(trained.table.features))).astype(np.float32) if trained.table else None
        )
        ours, theirs = engine.margins(data, ONLY, table), inference.margins(trained, data, ONLY, "cpu", table)
        if not np.allclose(ours, theirs, TOLERANCE, TOLERANCE):
            raise InputError(
                f"The exported network differs from torch's by {np.abs(ours - theirs).max():.2g}. "
                "Install the versions of torch, onnxscript and onnxruntime in constraints.txt."
            )
    return files


def _table(encoders: list[Any]) -> Array:
    with torch.no_grad():
        return torch.stack([own.tokens() for own in encoders], 1).numpy()


def _ahead(network: Network, batch: Any) -> tuple[Tensor, ...]:
    encoder: Any = network.backbone
    return (encoder.pooled(encoder.tokens(), batch) if isinstance(encoder, Streams) else encoder(batch),)


def _main(network: Network, batch: Batch) -> tuple[Tensor, ...]:
    vectors = network.vectors(batch)
    return network(batch._replace(backbone=vectors) if network.backbone else batch), vectors.clone()


class _Call(nn.Module):
    def __init__(self, network: Network, call: Callable[[Network, Any], tuple[Tensor, ...]]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, batch: Any) -> tuple[Tensor, ...]:
        return self.call(self.network, batch)


class _Flat(nn.Module):
    """The weights are inputs too, so that one export serves all folds."""

    def __init__(self, call: _Call, batch: Any) -> None:
        super().__init__()
        names = list(call.state_dict())
        self.run: Callable[..., Any] = lambda inputs, weights: torch.func.functional_call(
            call, dict(zip(names, weights, strict=True)), (_rebuilt(batch, iter(inputs)),), tie_weights=False
        )

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> Any:
        return self.run(inputs, weights)


def _rebuilt(batch: Any, given: Iterator[Tensor]) -> Any:
    """The inverse of `leaves`."""
    if isinstance(batch, np.ndarray | ByFold):
        return next(given)
    if isinstance(batch, Group):
        present = next(given)
        return Group(1, present.shape[1], present)
    if isinstance(batch, tuple):
        parts = [_rebuilt(part, given) for part in batch]
        return batch._make(parts) if hasattr(batch, "_make") else tuple(parts)
    return batch


def _graphs(networks: list[Network], call: Any, batch: Any, outputs: list[str]) -> list[bytes]:
    inputs = [torch.tensor(own.values[0] if isinstance(own, ByFold) else own) for own in leaves(batch)]
    weights, free = list(networks[0].state_dict().values()), torch.export.Dim.AUTO
    shapes = [{1 if own.dtype == torch.bool else 0: free} for own in inputs], [None] * len(weights)
    names = [f"x{at}" for at in range(len(inputs))] + [f"w{at}" for at in range(len(weights))]
    with _quietly(), torch.no_grad():
        flat = _Flat(_Call(networks[0], call), batch).eval()
        program = torch.onnx.export(
            flat,
            (inputs, weights),
            input_names=names,
            output_names=outputs,
            dynamic_shapes=shapes,
            verbose=False,
        )
    assert program is not None
    model, found = program.model_proto, []
    del model.graph.input[len(inputs) :]
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces
    used, shared = {name for node in model.graph.node for name in node.input}, len(model.graph.initializer)
    for network in networks:
        del model.graph.initializer[shared:]
        for name, weight in zip(names[len(inputs) :], network.state_dict().values(), strict=True):
            if name in used:
                model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), name))
        found.append(model.SerializeToString())
    return found


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
