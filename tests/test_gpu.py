"""Every encoder and objective on a GPU, against the CPU.

It needs only torch and NumPy: `PYTHONPATH=src pytest --noconftest tests/test_gpu.py`. Without CUDA, the cases
that use a GPU are skipped, and the others keep the recorded batches in step with the networks.
"""

import os

import pytest
import torch
from recorded import cases

from ledgerformer.nn import dense
from ledgerformer.nn.network import Network, encoder_of
from ledgerformer.training.feeding import Part, to_device
from ledgerformer.training.layers import adapted
from ledgerformer.training.loop import Recipe, fit
from ledgerformer.training.objectives import PRETEXTS, Supervised

CASES = cases()
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = pytest.param("cuda", marks=gpu)


def objective_of(case, device):
    torch.manual_seed(0)
    name, (design, _) = case.partition("-")[2], CASES[case]
    return (Supervised(Network(design)) if name == "supervised" else PRETEXTS[name](encoder_of(design))).to(
        device
    )


@pytest.fixture
def same_masks(monkeypatch):
    """Each device's generator draws other numbers, so all masks are drawn on the CPU."""
    chance = dense.chance

    def drawn(shape, share, noise):
        return chance(shape, share, torch.Generator().manual_seed(round(1_000 * share))).to(noise.device)

    for module in ("dense", "embedding", "pragma"):
        monkeypatch.setattr(f"ledgerformer.nn.{module}.chance", drawn)


def loss_and_gradient(case, device, mixed=False):
    objective = objective_of(case, device)
    with torch.autocast(device, torch.bfloat16, enabled=mixed):
        loss = objective(to_device(CASES[case][1], torch.device(device)), torch.Generator(device), objective)
    parts = torch.autograd.grad(loss, list(objective.parameters()), materialize_grads=True)
    return loss.item(), torch.cat([part.flatten() for part in parts]).cpu()


@gpu
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_agrees_with_the_cpu(case, same_masks):
    (loss, gradient), (wanted, theirs) = (loss_and_gradient(case, device) for device in ("cuda", "cpu"))
    assert loss == pytest.approx(wanted, rel=1e-3)
    assert (gradient - theirs).norm() < 1e-2 * theirs.norm()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("case", CASES)
def test_bf16_stays_near_the_cpus_fp32(case, device, same_masks):
    (loss, gradient), (wanted, theirs) = loss_and_gradient(case, device, True), loss_and_gradient(case, "cpu")
    assert loss == pytest.approx(wanted, rel=0.05)
    assert torch.cosine_similarity(gradient, theirs, 0) > 0.95


def trained(case, device, resume=None, **settings):
    """The loss and the state after each step, of two parts each."""
    found, parts = [], [Part(number, CASES[case][1], 0.5) for number in range(2)]

    def check(average, step, loss, state):
        found.append((loss, {name: own.copy() for name, own in state().items()}))
        return True

    recipe = Recipe(steps=4, check_every=1, rate=0.01, decay=0.1, averaging=5, seed=0, parts=2, **settings)
    fit(objective_of(case, device), lambda done: [parts] * 4, recipe, check, resume, prefetch=True)
    return [loss for loss, _ in found], [state for _, state in found]


@pytest.mark.parametrize(
    ("case", "device"),
    [("nuformer-next", "cpu"), *(pytest.param(case, "cuda", marks=gpu) for case in CASES)],
)
def test_recomputing_and_resuming_leave_the_losses_as_they_are(case, device):
    losses, states = trained(case, device)
    assert trained(case, device, recompute=True)[0] == pytest.approx(losses, rel=0.01)
    assert trained(case, device, states[1])[0] == pytest.approx(losses[2:], rel=0.01)


@gpu
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("case", ["timeline-supervised", "pragma-masked", "nuformer-next"])
def test_compiled_layers_train_alike(case, recompute):
    losses, _ = trained(case, "cuda", compile=True, recompute=recompute)
    assert losses == pytest.approx(trained(case, "cuda")[0], rel=0.02)


@pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="compiles C++")
def test_a_gpus_layers_compile_on_a_cpu_to_the_same_gradient(monkeypatch):
    monkeypatch.setattr(dense, "suits_tiles", lambda x: False)
    objective, found = objective_of("nuformer-next", "cpu"), []
    batch = to_device(CASES["nuformer-next"][1], torch.device("cpu"))
    for change in (False, True):
        with adapted(objective, recompute=change, compile=change):
            loss = objective(batch, torch.Generator().manual_seed(0), objective)
            found.append(torch.autograd.grad(loss, list(objective.parameters())))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)
