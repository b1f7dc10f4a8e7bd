"""The parts that encoders are made of."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Bags, Histories, Shape

EMBEDDING_SCALE = 0.15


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
    if table.requires_grad and torch.is_grad_enabled():
        return _SumBags.apply(table, *bags)  # type: ignore[no-untyped-call, no-any-return]
    return _sum_bags(table.detach(), *bags)


class FieldEmbedding(nn.Module):
    """The table of tokens. Those on a scale are blurred together, so that their effect is smooth."""

    blur: Tensor
    scales: Tensor
    inside: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        table = torch.randn(shape.tokens, shape.width) * EMBEDDING_SCALE
        table[slice(*shape.blank)] = 0
        self.table = nn.Parameter(table)
        first, end, reach = (torch.tensor(column)[:, None] for column in zip(*shape.ordered, strict=True))
        steps = torch.arange(int((end - first).max()))
        inside = first + steps < end  # [scales, steps]
        blur = torch.exp(-(((steps[:, None] - steps) / reach[:, None]) ** 2) / 2) * inside[:, None]
        self.register_buffer("blur", F.normalize(blur * (blur > 1e-3), dim=2), persistent=False)
        self.register_buffer("scales", (first + steps).flatten() * inside.flatten(), persistent=False)
        self.register_buffer("inside", inside.flatten().nonzero()[:, 0], persistent=False)

    def forward(self) -> Tensor:
        blurred = self.blur @ self.table.index_select(0, self.scales).view(*self.blur.shape[:2], -1)
        blurred = blurred.flatten(0, 1).index_select(0, self.inside).float()
        return self.table.index_copy(0, self.scales[self.inside], blurred)


def dropped(x: Tensor, share: float, noise: torch.Generator | None) -> Tensor:
    """Dropout from a generator of its own, so that networks which train side by side reproduce."""
    if noise is None:
        return x
    return x * ((torch.rand(x.shape, generator=noise, device=x.device) >= share) / (1 - share))


class Block(nn.Module):
    """A causal pre-norm transformer layer in which a token attends to the last `window` tokens of its run.

    Tokens come in blocks of `window`, and each block attends to itself and the one before by plain matrix
    products: on a CPU, fused attention is far slower on many short sequences.
    """

    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        # A learnt preference for each distance, which starts out near-sighted to a different degree per head.
        slopes = 0.25 ** torch.arange(heads, dtype=torch.float32)
        self.preference = nn.Parameter(-slopes[:, None] * torch.arange(window))

    @staticmethod
    def mask(position: Tensor, window: int) -> tuple[Tensor, Tensor]:
        """The distance from query to key [window, 2 window], and which pairs are barred [blocks, ...]."""
        steps = torch.arange(2 * window, device=position.device)
        distance = steps[window:, None] - steps
        barred = (distance < 0) | (distance > position.view(-1, window, 1).clamp(max=window - 1))
        return distance.clamp(0, window - 1), torch.where(barred, -1e9, 0.0)

    def forward(self, x: Tensor, distance: Tensor, barred: Tensor) -> Tensor:
        size = x.shape[1] // self.heads
        qkv = self.qkv(self.attention_norm(x)).view(-1, self.window, 3, self.heads, size)
        q, k, v = qkv.permute(2, 3, 0, 1, 4).unbind()  # each [heads, blocks, window, size]
        k, v = (torch.cat([part.roll(1, 1), part], 2) for part in (k, v))
        scores = (q * size**-0.5) @ k.mT + (barred + self.preference[:, None, distance])
        x = x + self.out((scores.softmax(-1) @ v).permute(1, 2, 0, 3).reshape(x.shape))
        return x + self.down(F.relu(self.up(self.mlp_norm(x))))  # type: ignore[no-any-return]


class ReadOut(nn.Module):
    """A history at a cut-off: its last state, and its states faded at several time scales, with their counts.

    Only here does the cut-off enter, so one pass over a run serves all of its examples.
    """

    scales: Tensor

    def __init__(self, width: int, scales: list[float]) -> None:
        super().__init__()
        self.register_buffer("scales", torch.tensor(scales), persistent=False)

    @staticmethod
    def size(width: int, scales: list[float]) -> int:
        return width + len(scales) * (width + 1)

    def forward(self, states: Tensor, histories: Histories) -> Tensor:
        counted = F.pad(states, (0, 1), value=1.0)
        faded = torch.exp(-histories.age[:, None] / self.scales)[:, :, None] * counted[:, None]
        # [examples, scales, width + 1]: first what each example is the first to see, then a scan along runs.
        sums = faded.new_zeros(len(histories.last), *faded.shape[1:]).index_add_(0, histories.reader, faded)
        carry = torch.exp(-histories.elapsed[:, None] / self.scales)[:, :, None]
        for level in range((histories.depth - 1).bit_length()):
            sums = torch.addcmul(sums, carry, sums.roll(2**level, 0))
            carry = carry * carry.roll(2**level, 0)
        sums, counts = torch.split(sums, [states.shape[1], 1], 2)
        last = F.pad(states, (0, 0, 1, 0)).index_select(0, histories.last)
        return torch.cat([last, (sums / (counts + 1)).flatten(1), counts.log1p().flatten(1)], 1)
