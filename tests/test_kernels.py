"""The compiled kernels, against the torch modules that they stand in for."""

import copy

import numpy as np
import pytest
import torch
from tables import inputs_of, task_of

from ledgerformer.compiled import compiled
from ledgerformer.kernels.lanes import LANES, exp, load, store
from ledgerformer.kernels.modules import CompiledBlock, CompiledPackedBlock, accelerated
from ledgerformer.model.designs import design_of
from ledgerformer.model.inference import Feeder
from ledgerformer.nn.batch import Group
from ledgerformer.nn.blocks import PackedBlock, Packing, WindowBlock, turns_of
from ledgerformer.nn.network import Network
from ledgerformer.spec import ModelOptions
from ledgerformer.training.loop import to_device


def shaken(module):
    """No weight stays at zero or one, where it could hide a mistake."""
    torch.manual_seed(0)
    for weight in module.parameters():
        weight.detach().add_(0.05 * torch.randn_like(weight))
    return module


def assert_alike(module, *inputs):
    found = []
    for own in (module, accelerated(copy.deepcopy(module))):
        out = own(*inputs)
        leaves = [x for x in (*inputs, *own.parameters()) if getattr(x, "requires_grad", False)]
        found.append([out, *torch.autograd.grad((out * out.detach().sin()).sum(), leaves)])
    assert any(isinstance(part, CompiledBlock | CompiledPackedBlock) for part in own.modules())
    for plain, ours in zip(*found, strict=True):
        torch.testing.assert_close(ours, plain, rtol=0, atol=1e-4 * (plain.abs().max().item() + 1))


@compiled
def exponentials(x):
    for row in range(len(x)):
        store(x, row, 0, exp(load(x, row, 0)))


def test_the_exponential_is_exact_to_rounding_and_zero_for_a_barred_score():
    x = np.linspace(-80, 20, 1_000 * LANES, dtype=np.float32).reshape(-1, LANES)
    x[0, 0] = -1e9
    wanted = np.exp(x.astype(np.float64))
    exponentials(x)
    np.testing.assert_allclose(x, wanted, rtol=3e-7)


@pytest.mark.parametrize("width", [32, 96])
@pytest.mark.parametrize("lengths", [[1], [3, 15, 16, 17, 141], [193], [5, 380, 1, 40]])
def test_a_compiled_layer_has_torchs_outputs_and_gradients(width, lengths):
    torch.manual_seed(0)
    block, position = WindowBlock(width, 16), torch.cat([torch.arange(length) for length in lengths])
    block.up.add_adapter()
    assert_alike(shaken(block), torch.randn(len(position), width, requires_grad=True), position)


@pytest.mark.parametrize("width", [64, 192])
@pytest.mark.parametrize("leads_only", [False, True])
def test_compiled_attention_in_short_sequences_has_torchs_outputs_and_gradients(width, leads_only):
    torch.manual_seed(0)
    groups = [Group(3, length, None) for length in (1, 10, 16, 17, 32, 33)]
    groups += [
        Group(5, n, (torch.rand(5, n) < 0.6).index_fill(1, torch.tensor(0), True)) for n in (2, 24, 32)
    ]
    lengths = torch.tensor([group.length for group in groups for _ in range(group.sequences)])
    x, leads = torch.randn(lengths.sum(), width, requires_grad=True), (lengths.cumsum(0) - lengths)[:, None]
    packing = Packing(tuple(groups), turns_of(torch.rand(len(x)) * 50))
    assert_alike(shaken(PackedBlock(width)), x, packing, None, leads if leads_only else None)


def test_a_compiled_layer_gives_a_run_the_same_bits_wherever_it_lies():
    block, x = accelerated(shaken(WindowBlock(32, 16))), torch.randn(500, 32)
    together = block(x, torch.cat([torch.arange(185), torch.arange(315)]))
    assert torch.equal(together[185:], block(x[185:], torch.arange(315)))


@pytest.mark.parametrize("encoder", ["timeline", "streams"])
def test_a_compiled_network_has_torchs_outputs_and_gradients(tables, encoder):
    inputs = inputs_of(task_of(tables))
    design = design_of(inputs, ModelOptions(encoder=encoder), None)
    batch = Feeder(inputs.data, design, [], None).build(np.arange(0, 300))
    assert_alike(shaken(Network(design)), to_device(batch, torch.device("cpu")))
