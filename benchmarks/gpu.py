"""PRAGMA's masked pretraining through the real loop, on random tokens. It needs only torch and NumPy.

PYTHONPATH=src python benchmarks/gpu.py S M L --peak 989
"""

import argparse
import time

import numpy as np
import torch
from measure import header, row

from ledgerformer.nn.batch import Group, PragmaBatch, Rows
from ledgerformer.nn.design import LEAD, SPECIAL_TOKENS, Shape
from ledgerformer.nn.network import encoder_of
from ledgerformer.training.loop import Recipe, fit
from ledgerformer.training.objectives import Masked

# Width, layers, and the events of a batch, as `pretrain` sets them on a GPU.
SIZES = {
    "tiny": (64, [1, 2, 1], 16_000),
    "S": (192, [1, 5, 2], 10_000),
    "M": (512, [3, 16, 6], 4_000),
    "L": (1_024, [9, 45, 18], 2_000),
}
FIELDS, VALUES = 13, 2_000  # an event is LEAD and its fields; the vocabulary is about the published one
PROFILE, HISTORY = 32, 500  # tokens, and the events of a mean history
FIRSTS = SPECIAL_TOKENS + VALUES * np.arange(FIELDS + 1)


def records(count, length, rng):
    keys = np.append(LEAD, np.resize(FIRSTS[:-1], length - 1))
    values = np.where(keys == LEAD, LEAD, keys + rng.integers(1, VALUES, size=(count, length)))
    return Rows(values, keys, np.zeros(length, np.float32), False)


def batch_of(events, rng):
    """Histories of unequal lengths, each in a group of its own, so that none is padded."""
    examples = max(events // HISTORY, 1)
    counts = np.sort(1 + rng.multinomial(events - examples, rng.dirichlet(np.full(examples, 4.0))))
    leads = np.cumsum(counts + 1) - counts - 1
    source = np.insert(examples + np.arange(events), leads - np.arange(examples), np.arange(examples))
    return PragmaBatch(
        records=(records(events, 1 + FIELDS, rng),),
        record=np.arange(events),
        calendar=rng.random((events, 6), np.float32),
        profile=records(examples, PROFILE, rng),
        profile_times=np.zeros((examples, PROFILE), np.float32),
        source=source,
        times=100 * rng.random(len(source), np.float32),
        groups=tuple(Group(1, int(count) + 1, None) for count in counts),
        leads=leads,
        order=np.arange(examples),
    )


def operations(batch, width, layers):
    """Of the layers' products and attention, forward and backward. Recomputing and Muon do not count."""
    profiles, events = ([own.shape[1]] * len(own) for own in (batch.profile.values, batch.records[0].values))
    sequences = profiles, events, [group.length for group in batch.groups]
    # A stack's last layer skips the tokens that nothing reads, so it counts as half.
    return sum(
        3 * (depth - 0.5) * sum(24 * width**2 * length + 4 * width * length**2 for length in lengths)
        for depth, lengths in zip(layers, sequences, strict=True)
    )


def measured(size, device, events, steps, **settings):
    """Weights, tokens/s, FLOP/s and peak gigabytes, over `steps` that follow as many for warming up."""
    (width, layers, usual), rng, marks = SIZES[size], np.random.default_rng(0), []
    batches = [batch_of(events or usual, rng) for _ in range(steps)]
    shape = Shape(encoder="pragma", tables=[], width=width, layers=layers, fields=[0, *FIRSTS.tolist()])
    with torch.device(device):
        objective = Masked(encoder_of(shape))
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()

    def check(average, step, loss, state):
        marks.append(time.perf_counter())  # reading the loss has waited for the device
        return True

    recipe = Recipe(
        steps=2 * steps, check_every=steps, rate=1e-3, decay=0.05, averaging=20, seed=0, **settings
    )
    fit(objective, lambda done: [(batch,) for batch in batches] * 2, recipe, check)
    seconds = marks[1] - marks[0]
    return (
        sum(weight.numel() for weight in objective.parameters()),
        sum(len(batch.record) for batch in batches) * FIELDS / seconds,
        sum(operations(batch, width, layers) for batch in batches) / seconds,
        torch.cuda.max_memory_allocated() / 1e9 if device == "cuda" else float("nan"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", choices=SIZES)
    parser.add_argument("--peak", type=float, required=True, help="the device's dense bf16 TFLOP/s")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--events", type=int, help="in a batch, instead of the default")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--compile", action="store_true", help="also time compiled layers")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("Skipped: torch finds no CUDA device. `--device cpu` runs the same code.")
    print(
        torch.cuda.get_device_name() if options.device == "cuda" else "CPU", "with torch", torch.__version__
    )
    header("Size", "Weights", "Recompute", "Compile", "Tokens/s", "TFLOP/s", "Of peak", "Peak GB")
    for size in options.sizes:
        for recompute in (True, False):
            for compile in (False, True)[: 1 + options.compile]:
                try:
                    weights, tokens, flops, memory = measured(
                        size,
                        options.device,
                        options.events,
                        options.steps,
                        recompute=recompute,
                        compile=compile,
                    )
                except torch.OutOfMemoryError:
                    row(size, "", recompute, compile, "out of memory", "", "", "")
                    continue
                share = f"{flops / 1e12 / options.peak:.1%}"
                figures = f"{tokens:,.0f}", f"{flops / 1e12:.3g}", share, f"{memory:.1f}"
                row(size, f"{weights:,}", recompute, compile, *figures)
