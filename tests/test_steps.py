"""Accumulating, recomputing, compiling and prefetching change how a step is done, and not what it gives."""

import threading

import numpy as np
import pytest
import torch
from tables import inputs_of, task_of

import ledgerformer as lf
from ledgerformer.model.crews import Seat
from ledgerformer.model.designs import design_of
from ledgerformer.model.inference import Feeder, seeded
from ledgerformer.nn.blocks import PackedBlock
from ledgerformer.nn.network import Network
from ledgerformer.spec import ModelOptions
from ledgerformer.training.feeding import Part, prefetched
from ledgerformer.training.loop import Recipe, fit
from ledgerformer.training.objectives import Supervised
from ledgerformer.training.team import ALONE

CPU = torch.device("cpu")
UNEVEN = np.append(np.arange(0, 120, 2), [1, 3, 241])  # 60 examples for one worker and 3 for the other


class WithoutDropout(Supervised):
    def forward(self, batch, noise, average):
        return super().forward(batch, None, average)


def feeder_of(tables, encoder="timeline"):
    inputs = inputs_of(task_of(tables))
    return Feeder(inputs.data, design_of(inputs, ModelOptions(encoder=encoder), None), [], None)


def gradient(feeder, seat, steps, kind=Supervised, prefetch=None, mixed=False, **recipe):
    """Of the last of these steps. Each is a list of examples."""
    objective = kind(seeded(lambda: Network(feeder.design), 0))

    def part(number, rows):
        answers = rows[:, None] % 3 == 0, np.zeros((len(rows), 0)), np.full(len(rows), 0.005)
        return Part(number, (feeder.build(seat.places(rows)), *(own.astype(np.float32) for own in answers)))

    def feed(done):
        return ([part(*own) for own in seat.parts(rows)] for rows in steps)

    settings = {"check_every": 9, "rate": 3e-3, "decay": 0.1, "averaging": 5, "seed": 0}
    recipe = Recipe(steps=len(steps), parts=int(seat.part.max()) + 1, **settings, **recipe)
    fit(objective, feed, recipe, lambda *_: True, mixed=mixed, team=seat.team, prefetch=prefetch)
    found = [torch.zeros_like(p) if p.grad is None else p.grad for p in objective.parameters()]
    flat = torch.cat([own.flatten() for own in found])
    assert 1e-3 < flat.norm() < 0.99  # clipping would hide a wrong scale
    return flat.numpy()


def seat_of(feeder, parts=1, team=ALONE):
    return Seat.of(feeder.data.customers, parts, team)


@pytest.fixture(scope="module")
def pragma(tables):
    return feeder_of(tables, "pragma")


def test_uneven_parts_add_up_to_the_gradient_of_the_whole_batch(pragma):
    whole, *parts = (
        gradient(pragma, seat_of(pragma, count), [UNEVEN], WithoutDropout) for count in (1, 2, 5)
    )
    for own in parts:
        np.testing.assert_allclose(own, whole, atol=1e-6)


def test_recomputed_layers_give_the_same_gradient_under_dropout(pragma, monkeypatch):
    forward, calls = PackedBlock.forward, []
    monkeypatch.setattr(PackedBlock, "forward", lambda *own: calls.append(1) or forward(*own))
    plain, once = gradient(pragma, seat_of(pragma), [UNEVEN] * 2), len(calls)
    np.testing.assert_array_equal(gradient(pragma, seat_of(pragma), [UNEVEN] * 2, recompute=True), plain)
    assert len(calls) == 3 * once


def test_a_step_in_bf16_keeps_no_cast_that_another_thread_could_clear(pragma):
    class Cleared(Supervised):
        def forward(self, batch, noise, average):
            first = super().forward(batch, noise, average)
            if clears:
                torch.clear_autocast_cache()
            return (first + super().forward(batch, noise, average)) / 2

    found = []
    for clears in (False, True):  # noqa: B007
        found.append(gradient(pragma, seat_of(pragma), [UNEVEN[:8]], Cleared, mixed=True))
    np.testing.assert_array_equal(*found)


def test_prefetching_changes_no_step(pragma):
    steps = [UNEVEN[at:] for at in range(7)]
    np.testing.assert_array_equal(
        *(gradient(pragma, seat_of(pragma), steps, prefetch=own) for own in (True, False))
    )


def test_prefetching_works_ahead_and_passes_errors_on():
    ahead = threading.Event()

    def batches():
        yield from (0, None, 2)
        ahead.set()
        raise lf.InputError("a bad batch")

    source = prefetched(batches(), CPU)
    assert next(source) == 0
    assert ahead.wait(30)
    assert [next(source), next(source)] == [None, 2]
    with pytest.raises(lf.InputError, match="a bad batch"):
        next(source)


@pytest.mark.parametrize("objective", ["future", "contrastive"])
def test_pretraining_in_parts_learns(tables, objective):
    task = task_of(tables, pretrain={"steps": 20, "objective": objective}, train={"accumulate": 3})
    log = lf.pretrain(task).record["logs"]["base"]
    assert log[-1]["held_out_loss"] < log[0]["held_out_loss"]


def test_more_parts_than_customers_are_refused(tables):
    with pytest.raises(lf.InputError, match="is 256, for 240 customers"):
        lf.pretrain(task_of(tables, train={"accumulate": 256}))
