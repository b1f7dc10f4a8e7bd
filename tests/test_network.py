"""The networks' fast paths, against plain ones."""

from datetime import datetime

import numpy as np
import pytest
import torch
from tables import inputs_of, task_of
from torch.nn import functional as F

from ledgerformer.model.batches import batcher_of
from ledgerformer.model.batches.sequences import packed
from ledgerformer.model.designs import SIZES, design_of
from ledgerformer.model.inference import Feeder
from ledgerformer.nn import blocks
from ledgerformer.nn.batch import Bags
from ledgerformer.nn.blocks import PackedBlock, Packing, WindowBlock, turns_of
from ledgerformer.nn.dense import Dense, tiled
from ledgerformer.nn.design import Shape
from ledgerformer.nn.embedding import embedded, token_loss
from ledgerformer.nn.network import Network, encoder_of
from ledgerformer.spec import ModelOptions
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


def plainly(block, x, bias, turn=lambda part: part):
    normed = block.attention_norm(x)
    q, k, v = (
        part(normed).view(len(x), block.heads, -1).transpose(0, 1)
        for part in (block.query, block.key, block.value)
    )
    y = x + block.out(F.scaled_dot_product_attention(turn(q), turn(k), v, bias).transpose(0, 1).flatten(1))
    return y + block.down(block.up(block.mlp_norm(y)))


def test_window_attention_matches_a_dense_mask():
    block, position = WindowBlock(16, 4), torch.cat([torch.arange(length) for length in (1, 11, 3, 5)])
    x, distance = torch.randn(20, 16), torch.arange(20)[:, None] - torch.arange(20)
    allowed = (distance >= 0) & (distance < 4) & (distance <= position[:, None])
    bias = torch.where(allowed, block.preference[:, distance.clamp(0, 3)], -torch.inf)
    torch.testing.assert_close(block(x, position), plainly(block, x, bias))


@pytest.mark.parametrize("causal", [False, True])
def test_packed_attention_matches_each_sequence_alone(causal):
    block, lengths = PackedBlock(128), np.array([40, 3, 1, 45, 20, 4])
    layout = to_device(packed(lengths), torch.device("cpu"))
    x, times = torch.randn(layout.size, 128), torch.rand(layout.size) * 100
    packing, lasts = (
        Packing(layout.groups, turns_of(times), causal),
        layout.starts + torch.tensor(lengths) - 1,
    )
    found = block(x, packing, None)
    for start, length in zip(layout.starts, lengths, strict=True):
        own = slice(start, start + length)
        angles = times[own, None] * 10_000 ** (-torch.arange(32) / 32)

        def turn(part, cos=angles.cos(), sin=angles.sin()):  # noqa: B008
            even, odd = part[..., ::2], part[..., 1::2]
            return torch.cat([even * cos - odd * sin, even * sin + odd * cos], -1)

        mask = torch.ones(length, length, dtype=bool).tril() if causal else None
        torch.testing.assert_close(found[own], plainly(block, x[own], mask, turn), atol=1e-4, rtol=0)
    lasts = lasts[layout.by_length]
    for wanted in (lasts, lasts[:, None]):
        torch.testing.assert_close(block(x, packing, None, wanted), found[lasts])


@pytest.mark.parametrize("activation", ["none", "relu", "gelu"])
def test_tiled_layers_match_plain_ones_with_their_gradients(activation):
    layer, x = Dense(64, 96, activation), torch.randn(9_001, 64, requires_grad=True)
    plain = getattr(F, activation, lambda y: y)(F.linear(x, layer.weight, layer.bias))
    (found,) = tiled(lambda rows: (layer(rows),), x)
    ours, theirs = (torch.autograd.grad(y.square().mean(), [x, *layer.parameters()]) for y in (found, plain))
    torch.testing.assert_close(ours, theirs)
    with torch.no_grad():
        torch.testing.assert_close(tiled(lambda rows: (layer(rows),), x)[0], plain)


def test_the_token_loss_is_a_softmax_within_each_field():
    guesses, table, targets = torch.randn(9, 4), torch.randn(12, 4), torch.randint(12, (9,))
    logits = (guesses @ table.T).masked_fill((targets[:, None] < 5) != (torch.arange(12) < 5), -torch.inf)
    torch.testing.assert_close(
        token_loss(guesses, targets, table, [0, 5, 12], 0.0), F.cross_entropy(logits, targets)
    )


@pytest.mark.parametrize(
    ("encoder", "size", "published"),
    [("pragma", "S", 1e7), ("pragma", "M", 1e8), ("pragma", "L", 1e9), ("nuformer", "L", 3.3e8)],
)
def test_sizes_have_about_the_published_weights(encoder, size, published):
    width, layers, _ = SIZES[encoder][size]
    with torch.device("meta"):
        module = encoder_of(Shape(encoder=encoder, tables=[], width=width, layers=layers, fields=[0, 28_000]))
    assert sum(weight.numel() for weight in module.parameters()) == pytest.approx(published, rel=0.11)


def network_of(inputs, device, **options):
    design = design_of(inputs, ModelOptions(**options), None)
    feeder = Feeder(inputs.data, design, [], None)
    return Network(design).to(device), lambda rows: to_device(feeder.build(rows), torch.device(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        *({"size": size} for size in SIZES["timeline"]),
        {"encoder": "pragma", "size": "S"},
        {"encoder": "pragma", "context": 5, "milestones": False},
        *(
            {"encoder": "nuformer", "time_encoding": time}
            for time in ("relative", "absolute", "coarse", "both")
        ),
        {"encoder": "nuformer", "context": 20},
        {"encoder": "streams", "lag": "2w"},
        {"encoder": "tradeline"},
        {"encoder": "tradeline", "context": 3},
    ],
    ids=str,
)
def test_a_batch_equals_one_pass_for_each_example(inputs, options, device):
    (network, build), rows = network_of(inputs, device, **options), np.array([480, 1, 0, 241, 240, 481, 7])
    alone = [network.vectors(build(rows[at : at + 1])) for at in range(len(rows))]
    torch.testing.assert_close(network.vectors(build(rows)), torch.cat(alone), atol=1e-4, rtol=0)


def test_pragma_encodes_identical_events_once_to_the_same_effect(inputs):
    shape = design_of(inputs, ModelOptions(encoder="pragma"), None).backbone
    encoder, batcher = encoder_of(shape), batcher_of(inputs.data, shape)
    once, apart = (
        to_device(batcher.build(np.arange(720), apart), torch.device("cpu")) for apart in (False, True)
    )
    assert len(once.records[1].values) < 40 < 2_000 < len(apart.records[1].values)
    torch.testing.assert_close(encoder(once), encoder(apart))
    _, targets = encoder.masked(apart, torch.Generator().manual_seed(0), None)
    tokens = sum((rows.values[:, 1:] > 0).sum() for rows in apart.records)
    assert len(targets) / tokens == pytest.approx((1 - 0.85 * 0.9 * 0.9) * 0.95, abs=0.02)


def test_pragma_keeps_tenure_beyond_its_context(inputs, tables):
    batcher = batcher_of(
        inputs.data, design_of(inputs, ModelOptions(encoder="pragma", context=2), None).backbone
    )
    first = tables["payments"].filter(customer=0)["time"].min()
    age = (datetime(2026, 10, 1) - first).total_seconds()
    assert np.isclose(batcher.build(np.array([480])).profile_times, 8 * np.log1p(age / 8)).any()


def test_time_deltas_replace_three_date_tokens_with_one(inputs):
    def tokens(time):
        shape = design_of(inputs, ModelOptions(encoder="nuformer", time_encoding=time), None).backbone
        return len(batcher_of(inputs.data, shape).build(np.array([0])).tokens)

    events = sum(plan.count[0] for plan in inputs.data.plans.values())
    assert [tokens(time) - tokens("relative") for time in ("coarse", "absolute", "both")] == [
        0,
        2 * events,
        3 * events,
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("encoder", SIZES)
def test_the_loop_fits_a_batch_and_stops_when_told(inputs, tables, encoder, device, mixed):
    (network, build), rows = network_of(inputs, device, encoder=encoder), np.arange(16)
    label, losses = tables["examples"]["label"].to_numpy()[rows].astype(np.float32), []
    batch = to_device(
        (build(rows), label[:, None], np.zeros((16, 0), np.float32), np.full(16, 1 / 16, np.float32)),
        torch.device(device),
    )

    def check(average, step, loss, state):
        losses.append(average(batch, None, average).item())
        return step < 40

    recipe = Recipe(steps=99, check_every=10, rate=3e-3, decay=0.1, averaging=5, seed=0)
    fit(Supervised(network), lambda done: [batch] * 99, recipe, check, mixed=mixed)
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2


def one_by_one(q, k, v, queries, keys, *longest, window_size):
    """What FlashAttention's documentation says that it does."""
    parts = zip(
        q.split(queries.diff().tolist()), *(own.split(keys.diff().tolist()) for own in (k, v)), strict=True
    )
    each = (
        F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in own), is_causal=window_size[1] == 0)
        for own in parts
    )
    return torch.cat([own.transpose(0, 1) for own in each])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("causal", [False, True])
def test_unpadded_attention_matches_padded_groups(causal, device, monkeypatch):
    stack, lengths = blocks.Stack(128, 2).to(device), np.array([40, 3, 1, 45, 20, 4])
    layout = to_device(packed(lengths, shortest=2), torch.device(device))
    x, times = torch.randn(layout.size, 128, device=device), torch.rand(layout.size, device=device) * 100
    starts, lasts = (
        own[layout.by_length] for own in (layout.starts, layout.starts + torch.tensor(lengths).to(device) - 1)
    )
    packing, few = (
        Packing(layout.groups, turns_of(times), causal),
        lasts[:, None] if causal else torch.stack([starts, starts + 1], 1),
    )
    padded = stack(x, packing, None, few), stack(x, packing, None)[lasts]
    if device == "cpu":
        monkeypatch.setattr(blocks, "suits_flash", lambda x: True)
        monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", one_by_one)
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        unpadded = stack(x, packing, None, few), stack(x, packing, None)[lasts]
    torch.testing.assert_close(unpadded, padded, rtol=0, atol=1e-4 if device == "cpu" else 0.1)
