"""The networks' fast paths, against plain ones."""

import numpy as np
import pytest
import torch
from tables import inputs_of, task_of
from torch.nn import functional as F

from ledgerformer.model.batches import Batches
from ledgerformer.model.networks import SIZES, choose_shape
from ledgerformer.nn.batch import Bags
from ledgerformer.nn.parts import Block, embedded
from ledgerformer.nn.timeline import Network
from ledgerformer.training.loop import Recipe, fit, to_device
from ledgerformer.training.objectives import Supervised

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(scope="module")
def inputs(tables):
    return inputs_of(task_of(tables))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_embedding_gradient_matches_torch():
    table = torch.randn(30, 8, requires_grad=True)
    bags = Bags(torch.randint(30, (50,)).int(), torch.rand(50), torch.tensor([0, 7, 7, 20, 50]).int())
    plain = F.embedding_bag(
        bags.tokens, table, bags.offsets[:-1], mode="sum", per_sample_weights=bags.weights
    )
    ours, theirs = (
        torch.autograd.grad(out.square().sum(), table)[0] for out in (embedded(table, bags), plain)
    )
    torch.testing.assert_close(ours, theirs)


def test_blocked_attention_matches_a_dense_mask():
    block, position = Block(16, 2, 4), torch.cat([torch.arange(length) for length in (1, 11, 3, 5)])
    x = torch.randn(20, 16)
    q, k, v = block.qkv(block.attention_norm(x)).view(20, 3, 2, 8).permute(1, 2, 0, 3)
    distance = torch.arange(20)[:, None] - torch.arange(20)
    allowed = (distance >= 0) & (distance < 4) & (distance <= position[:, None])
    bias = torch.where(allowed, block.preference[:, distance.clamp(0, 3)], -torch.inf)
    y = x + block.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(0, 1).reshape(20, 16))
    torch.testing.assert_close(
        block(x, *Block.mask(position, 4)), y + block.down(F.relu(block.up(block.mlp_norm(y))))
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", SIZES)
def test_one_pass_for_a_customer_equals_one_pass_for_each_example(inputs, size, device):
    network, batches = Network(choose_shape(inputs, size)).to(device), Batches(inputs.data, [])
    rows = np.array([480, 1, 0, 241, 240, 481, 7])
    together = network(to_device(batches.build(rows), torch.device(device)))
    alone = [
        network(to_device(batches.build(rows[at : at + 1]), torch.device(device))) for at in range(len(rows))
    ]
    torch.testing.assert_close(together, torch.cat(alone))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mixed", [False, True])
def test_the_loop_fits_a_batch_and_stops_when_told(inputs, tables, device, mixed):
    network, rows = Network(choose_shape(inputs, "tiny")).to(device), np.arange(16)
    label = tables["examples"]["label"].to_numpy()[rows].astype(np.float32)
    batch, losses = (Batches(inputs.data, []).build(rows), label, np.full(16, 1 / 16, np.float32)), []

    def check(average, step):
        losses.append(Supervised().loss(average, to_device(batch, torch.device(device)), None).item())
        return step < 40

    recipe = Recipe(steps=99, check_every=10, rate=3e-3, decay=0.1, averaging=5, seed=0)
    fit(network, Supervised(), [batch] * 99, recipe, check, mixed=mixed)
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2
