"""Running trained networks over a dataset. All of it is in fp32, so that batching cannot move a decision."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from ledgerformer.data.arrays import Array, on_disk
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.shards import shard_of
from ledgerformer.data.tokeniser import Block
from ledgerformer.kernels.lanes import LANES
from ledgerformer.kernels.modules import accelerated
from ledgerformer.model.batches import batcher_of
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.neighbours import NeighbourBatcher
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.model.predictor import Networks
from ledgerformer.nn.batch import Batch, Neighbours
from ledgerformer.nn.design import Design, Shape
from ledgerformer.nn.embedding import FieldEmbedding, token_losses
from ledgerformer.nn.encoder import Encoder
from ledgerformer.nn.network import Network, encoder_of
from ledgerformer.threads import threads
from ledgerformer.training.loop import pick_device, to_device
from ledgerformer.training.objectives import Next

Module = TypeVar("Module", bound=nn.Module)
GPU_WIDTH = 1_024  # a GPU takes one of a CPU's batches at this width, and more when narrower
KERNEL_WIDTH = 128  # the same, for the compiled `timeline`
_INITIALISING = threading.Lock()  # torch draws first weights from one global generator


class Feeder:
    """A whole network's batches."""

    def __init__(self, data: Dataset, design: Design, hidden: list[str], table: Array | None) -> None:
        self.backbone, self.side = (
            batcher_of(data, shape, hidden) for shape in (design.backbone, design.side)
        )
        self.data, self.design, self.hidden = data, design, hidden
        self.table = table  # [examples, columns]
        self.vectors: Array | None = None  # [examples, size] of a frozen backbone, once they are known
        self.graphs = [NeighbourBatcher(data, name, hidden) for name in design.graphs]

    @property
    def lead(self) -> Batcher:
        """The batcher whose costs decide how examples are grouped."""
        return self.backbone if self.backbone.plans and self.vectors is None else self.side

    def only(self, rows: Array) -> "Feeder":
        """A copy for a worker that has these examples alone."""
        own = Feeder(shard_of(self.data, rows), self.design, self.hidden, None)
        own.table, own.vectors = (None if a is None else a[rows] for a in (self.table, self.vectors))
        return own

    def freeze(self, encoder: Encoder, rows: Array) -> None:
        self.vectors = on_disk((len(self.backbone.data), encoder.size), np.float32)
        encode(encoder, self.backbone, rows, self.vectors)

    def build(self, rows: Array) -> Batch:
        backbone = None
        if self.backbone.plans:
            backbone = self.backbone.build(rows) if self.vectors is None else self.vectors[rows]
        return Batch(
            backbone,
            self.side.build(rows),
            None if self.table is None else self.table[rows],
            self.neighbours(rows),
        )

    def neighbours(self, rows: Array) -> tuple[Neighbours, ...]:
        return tuple(graph.build(rows) for graph in self.graphs)


def margins(trained: Networks, data: Dataset, rows: Array, device: str, table: Array | None = None) -> Array:
    """[folds, rows, outputs + auxiliary]. `table` gives the columns that joint fusion reads."""
    networks = [restored(trained, fold, device) for fold in range(len(trained.weights))]
    if table is not None:
        given, table = table, on_disk((len(data), table.shape[1]), np.float32)
        table[rows] = given
    feeder = Feeder(data, trained.design, trained.hidden, table)
    if trained.design.adapt == "probe" and networks[0].backbone:
        feeder.freeze(networks[0].backbone, rows)
    out = np.empty((len(networks), len(data), networks[0].last.out_features), np.float32)

    def score(chunk: Array) -> None:
        out[:, chunk] = predict(networks, feeder.build(chunk))

    _over_chunks(score, feeder.lead, rows, networks[0])
    return out[:, rows].astype(np.float64)


def vectors(trained: Networks, data: Dataset, rows: Array, device: str) -> Array:
    """[examples, size] from the first network, as folds do not share coordinates. Only `rows` are filled."""
    network = restored(trained, 0, device)
    encoder = network.backbone or network.side
    return encode(encoder, batcher_of(data, encoder.shape, trained.hidden), rows)


def every_vector(trained: Networks, device: str, data: Dataset) -> Array:
    return vectors(trained, data, np.arange(len(data)), device)


def base_vectors(shape: Shape, weights: Mapping[str, Array], data: Dataset, device: str) -> Array:
    encoder = seeded(lambda: encoder_of(shape), 0)
    load(encoder, weights)
    return encode(encoder.to(pick_device(device)), batcher_of(data, shape), np.arange(len(data)))


def guesser_of(shape: Shape, weights: Mapping[str, Array], device: str) -> Next:
    guesser = seeded(lambda: Next(encoder_of(shape)), 0)
    load(guesser, weights)
    return guesser.to(pick_device(device))


def surprises(
    guesser: Next,
    data: Dataset,
    rows: Array,
    stream: str,
    events: Callable[[Array], tuple[Block, Array]],
    device: str,
) -> Array:
    """[rows, 2]: the nats of the fields of `events`, and of their timing, under a `next` base."""
    encoder, shape = guesser.encoder, guesser.encoder.shape
    batcher, out = batcher_of(data, shape), np.zeros((len(data), 2))

    def run(chunk: Array) -> None:
        expected = batcher.expecting(chunk, stream, *events(chunk))
        with torch.inference_mode():
            batch, asked, tokens = to_device(expected[:3], pick_device(device))
            nats = token_losses(
                guesser.head(encoder.expecting(batch, asked)), tokens, encoder.tokens(), shape.fields
            )
        out[chunk] = np.bincount(expected.place, nats.cpu().numpy(), 2 * len(chunk)).reshape(-1, 2)

    _over_chunks(run, batcher, rows, guesser)
    return out[rows].astype(np.float32)


def encode(encoder: Encoder, batcher: Batcher, rows: Array, out: Array | None = None) -> Array:
    found = on_disk((len(batcher.data), encoder.size), np.float32) if out is None else out

    def run(chunk: Array) -> None:
        found[chunk] = predict([encoder], batcher.build(chunk))[0]

    _over_chunks(run, batcher, rows, encoder)
    return found


def predict(modules: Sequence[nn.Module], batch: Any) -> Array:
    with torch.inference_mode():
        batch = to_device(batch, next(modules[0].parameters()).device)
        return torch.stack([module(batch) for module in modules]).cpu().numpy()


def seeded(make: Callable[[], Module], seed: int) -> Module:
    with _INITIALISING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return accelerated(make())


def load(module: nn.Module, weights: Mapping[str, Array], strict: bool = True) -> None:
    module.load_state_dict({name: torch.tensor(values) for name, values in weights.items()}, strict)


def arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def restored(trained: Networks, fold: int, device: str) -> Network:
    """Built once, as that costs more than scoring a few examples."""
    if (fold, device) not in trained.ready:
        network = seeded(lambda: Network(trained.design), 0)
        load(
            network, {f"backbone.{name}": own for name, own in trained.frozen.items()} | trained.weights[fold]
        )
        network.merge_adapters()
        for module in network.requires_grad_(False).to(pick_device(device)).modules():
            if isinstance(module, FieldEmbedding):
                module.settled = module()
        trained.ready[fold, device] = network
    return cast(Network, trained.ready[fold, device])


def chunks_for(batcher: Batcher, rows: Array, module: nn.Module) -> list[Array]:
    chunks, shape = batcher.chunks(rows), batcher.shape
    if next(module.parameters()).is_cuda:
        count = min(max(GPU_WIDTH // shape.width, 1), 16)
    elif type(batcher) is TimelineBatcher:  # whose kernels go a tile at a time, and need little memory
        count = max(KERNEL_WIDTH // shape.width, 1) if shape.context == LANES else 1
    else:
        return chunks
    return [np.concatenate(chunks[at : at + count]) for at in range(0, len(chunks), count)]


def _over_chunks(job: Callable[[Array], None], batcher: Batcher, rows: Array, module: nn.Module) -> None:
    chunks = chunks_for(batcher, rows, module)
    # For a GPU, one thread builds a batch while the other's runs. More would only fill its memory.
    jobs = min(len(chunks), 2) if next(module.parameters()).is_cuda else len(chunks)
    with torch_threads(jobs, 1 if isinstance(batcher, TimelineBatcher) else None) as each:
        each(job, chunks)


@contextmanager
def torch_threads(
    jobs: int, most: int | None = None
) -> Iterator[Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]]:
    """A parallel map whose threads share the cores out, and leave the caller's torch settings alone.

    A job that gains nothing from more than `most` cores takes no more, as waking them has a cost.
    """

    def prepare(cores: int) -> None:
        torch.set_num_threads(min(cores, most or cores))
        torch.set_flush_denormal(True)  # faded sums reach denormals, which are many times slower

    before, flushed = torch.get_num_threads(), bool(torch.tensor(1e-37) / 1e3 == 0)
    try:
        with threads(jobs, prepare) as (pool, cores):
            if jobs == 1:
                prepare(cores)  # in this thread: a second OpenMP team on the same cores slows both
            yield lambda function, items: list((map if jobs == 1 else pool.map)(function, items))
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(flushed)
