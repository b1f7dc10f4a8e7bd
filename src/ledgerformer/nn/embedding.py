"""From tokens to vectors, and back."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Bags
from ledgerformer.nn.dense import Noise, chance, dropped
from ledgerformer.nn.design import Shape

EMBEDDING_SCALE = 0.15
MASKED_FIELDS = 0.25
MAX_TARGETS = 8_192  # tokens to guess in one batch


def _sum_bags(table: Tensor, tokens: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return F.embedding_bag(
        tokens, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _SumBags(torch.autograd.Function):
    """The gradient of a bag sum is the transposed bag sum, which is several times faster than torch's own."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, tokens: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(tokens, weights, offsets)
        ctx.rows = len(table)
        return _sum_bags(table.detach(), tokens, weights, offsets)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        tokens, weights, offsets = ctx.saved_tensors
        if tokens.is_cpu and ctx.rows < 2**15:
            order = torch.from_numpy(tokens.short().numpy().argsort(kind="stable"))  # a radix sort
        else:
            order = tokens.argsort(stable=True)
        bags = torch.repeat_interleave(offsets.diff(), output_size=len(tokens)).index_select(0, order)
        starts = F.pad(tokens.bincount(minlength=ctx.rows).cumsum(0), (1, 0)).to(bags.dtype)
        return (
            _sum_bags(gradient.contiguous(), bags, weights.index_select(0, order), starts),
            None,
            None,
            None,
        )


def embedded(table: Tensor, bags: Bags) -> Tensor:
    """A row's vector is the weighted sum of its fields' tokens."""
    if isinstance(bags, Tensor):
        return bags
    if torch.compiler.is_exporting():  # ONNX would get a loop over the bags
        ends = torch.ones_like(bags.offsets[1:])
        bag = ends.new_zeros(bags.tokens.shape[0] + 1).scatter_add(0, bags.offsets[1:], ends).cumsum(0)[:-1]
        entries = table[bags.tokens] * bags.weights[:, None]
        return table.new_zeros(ends.shape[0], table.shape[1]).index_add(0, bag, entries)
    if table.requires_grad and torch.is_grad_enabled() and not bags.weights.requires_grad:
        return _SumBags.apply(table, *bags)  # type: ignore[no-untyped-call, no-any-return]
    return _sum_bags(table if torch.is_grad_enabled() else table.detach(), *bags)


class FieldEmbedding(nn.Module):
    """The table of tokens. Those on a scale are blurred together, so that their effect is smooth."""

    blur: Tensor
    scales: Tensor
    inside: Tensor
    settled: Tensor | None = None  # the blurred table, of a network that will learn no more

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        table = torch.randn(shape.tokens, shape.width) * EMBEDDING_SCALE
        table[slice(*shape.blank)] = 0
        self.table = nn.Parameter(table)
        ordered = shape.ordered or [(0, 1, 1.0)]
        first, end, reach = (torch.tensor(column)[:, None] for column in zip(*ordered, strict=True))
        steps = torch.arange(int((end - first).max()))
        inside = first + steps < end  # [scales, steps]
        blur = torch.exp(-(((steps[:, None] - steps) / reach[:, None]) ** 2) / 2) * inside[:, None]
        self.register_buffer("blur", F.normalize(blur * (blur > 1e-3), dim=2), persistent=False)
        self.register_buffer("scales", (first + steps).flatten() * inside.flatten(), persistent=False)
        self.register_buffer("inside", inside.flatten().nonzero()[:, 0], persistent=False)

    def forward(self) -> Tensor:
        if self.settled is not None and not torch.compiler.is_exporting():  # one export serves all folds
            return self.settled
        blurred = self.blur @ self.table.index_select(0, self.scales).view(*self.blur.shape[:2], -1)
        blurred = blurred.flatten(0, 1).index_select(0, self.inside).float()
        return self.table.index_copy(0, self.scales[self.inside], blurred)


def owners(bags: Bags) -> Tensor:
    """The bag of each entry."""
    return torch.repeat_interleave(bags.offsets.diff().long(), output_size=len(bags.tokens))


def thinned(bags: Bags, noise: Noise) -> Bags:
    """Drop tokens at random: the more a row has, the more it can spare."""
    if noise is None:
        return bags
    share = min(max(0.025 * len(bags.tokens) / max(len(bags.offsets) - 1, 1), 0.1), 0.3)
    return bags._replace(weights=dropped(bags.weights, share, noise))


def hidden_fields(bags: Bags, shape: Shape, masks: torch.Generator) -> Tensor:
    """For each entry, whether its field is among those of its bag that are masked."""
    bounds = bags.tokens.new_tensor(shape.fields)
    field = torch.bucketize(bags.tokens, bounds, right=True)
    return chance((len(bags.offsets) - 1, len(bounds)), MASKED_FIELDS, masks)[owners(bags), field]


def some(bags: Bags, among: Tensor, picks: torch.Generator) -> Tensor:
    """Entries to guess. Of the two tokens around a number, only the nearer one counts."""
    at: Tensor = (among & (bags.weights >= 0.5)).nonzero()[:, 0]
    return at[torch.randperm(len(at), generator=picks, device=at.device)[:MAX_TARGETS]]


def token_losses(
    guesses: Tensor, targets: Tensor, table: Tensor, fields: list[int], smoothing: float = 0.0
) -> Tensor:
    """The cross-entropy of each of `targets` among the tokens of its own field, by the tied table."""
    targets, order = targets.long().sort(stable=True)
    counts = torch.searchsorted(targets, targets.new_tensor(fields)).diff().tolist()
    sizes = [end - first for first, end in pairwise(fields)]
    parts = (
        torch.split(guesses.index_select(0, order).float(), counts),
        torch.split(targets, counts),
        torch.split(table, sizes),
    )
    losses = [guesses[:0].float().flatten()]  # a batch without targets still has a gradient
    for first, own, wanted, tokens in zip(fields, *parts, strict=False):
        if len(own):
            with torch.autocast("cpu", enabled=False):  # bf16 would compile a kernel for each new shape
                logits = own @ tokens.T
            losses.append(
                F.cross_entropy(logits, wanted - first, reduction="none", label_smoothing=smoothing)
            )
    return torch.cat(losses)[order.argsort()]


def token_loss(
    guesses: Tensor, targets: Tensor, table: Tensor, fields: list[int], smoothing: float
) -> Tensor:
    return token_losses(guesses, targets, table, fields, smoothing).sum() / max(len(targets), 1)
