"""The transformer layer, and its two ways of attending: in a sliding window, and within packed sequences."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Group
from ledgerformer.nn.dense import Activation, Dense, Noise, kept, suits_tiles, tiled

HEAD_SIZE, DROPOUT = 64, 0.1
SHORT = 32  # up to this length, plain products beat a CPU's fused attention
BARRED = -1e9


class Block(nn.Module):
    """A pre-norm layer, less the attention itself."""

    def __init__(self, width: int, heads: int, hidden: int, activation: Activation) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (Dense(width, width) for _ in range(4))
        self.up, self.down = Dense(width, hidden, activation), Dense(hidden, width)

    def project(self, x: Tensor, asking: bool = True) -> tuple[Tensor, ...]:
        """Keys, values and, if `asking`, queries."""

        def rows(x: Tensor) -> tuple[Tensor, ...]:
            normed = self.attention_norm(x)
            return tuple(layer(normed) for layer in (self.key, self.value, self.query)[: 2 + asking])

        return tiled(rows, x)

    def finish(self, x: Tensor, attended: Tensor, noise: Noise = None) -> Tensor:
        def rows(x: Tensor, attended: Tensor) -> tuple[Tensor]:
            x = _joined(x, self.out(attended), noise)
            return (_joined(x, self.down(self.up(self.mlp_norm(x))), noise),)

        return tiled(rows, x, attended)[0]


def _joined(x: Tensor, branch: Tensor, noise: Noise) -> Tensor:
    if noise is None:
        return branch.add_(x) if branch.dtype == x.dtype else branch + x
    return torch.addcmul(x, branch, kept(branch, DROPOUT, noise), value=1 / (1 - DROPOUT))


class WindowBlock(Block):
    """A causal layer in which a token attends to the last `window` tokens of its run.

    Tokens come in blocks of `window`, and each block attends to itself and the one before.
    """

    def __init__(self, width: int, window: int) -> None:
        super().__init__(width, max(width // 32, 2), 2 * width, "relu")
        self.window = window
        # A learnt preference for each distance, which starts out near-sighted to a different degree per head.
        slopes = 0.25 ** torch.arange(self.heads, dtype=torch.float32)
        self.preference = nn.Parameter(-slopes[:, None] * torch.arange(window))

    @staticmethod
    def mask(position: Tensor, window: int) -> tuple[Tensor, Tensor]:
        """The distance from query to key [window, 2 window], and which pairs are barred [blocks, ...]."""
        steps = torch.arange(2 * window, device=position.device)
        distance = steps[window:, None] - steps
        by_reach = torch.where((distance < 0) | (distance > steps[:window, None, None]), BARRED, 0.0)
        rows = position.clamp(max=window - 1).view(-1, window) * window + steps[:window]
        return distance.clamp(0, window - 1), F.embedding(rows, by_reach.flatten(0, 1))

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        """`position` is each token's within its run."""
        spare = -len(x) % self.window
        mask = self.mask(F.pad(position, (0, spare)), self.window)
        return self.blocked(F.pad(x, (0, 0, 0, spare)), *mask)[: len(x)]

    def blocked(self, x: Tensor, distance: Tensor, barred: Tensor, lead: bool = False) -> Tensor:
        """With `lead`, the first block is only attended to, and has no output."""
        size = x.shape[1] // self.heads
        # Each is [heads, blocks, window, size].
        k, v, q = (
            part.view(-1, self.window, self.heads, size).permute(2, 0, 1, 3) for part in self.project(x)
        )
        if lead:
            k, v = (torch.cat([part[:, :-1], part[:, 1:]], 2) for part in (k, v))
            q, x = q[:, 1:], x[self.window :]
        else:
            k, v = (torch.cat([part.roll(1, 1), part], 2) for part in (k, v))
        scores = (q @ k.mT).mul_(size**-0.5).add_(barred).add_(self.preference[:, None, distance])
        return self.finish(x, (scores.softmax(-1) @ v).permute(1, 2, 0, 3).reshape(-1, x.shape[1]))


class Ragged(NamedTuple):
    """Sequences end to end, without padding."""

    queries: Tensor  # [sequences + 1] where each one's start
    keys: Tensor  # [sequences + 1]
    present: Tensor  # [keys] which of the queries are keys
    longest: int


class Packing(NamedTuple):
    groups: tuple[Group, ...]
    turns: Tensor | None = None  # [packed, 1, size / 2, 2] the cosines and sines of rotary positions
    causal: bool = False
    ragged: Ragged | None = None  # in place of the groups


def turns_of(times: Tensor, size: int = HEAD_SIZE) -> Tensor:
    angles = times[:, None, None] * 10_000 ** -torch.linspace(0, 1 - 2 / size, size // 2, device=times.device)
    return torch.stack([angles.cos(), angles.sin()], -1)


class PackedBlock(Block):
    def __init__(self, width: int) -> None:
        super().__init__(width, width // HEAD_SIZE, 4 * width, "gelu")

    def forward(self, x: Tensor, packing: Packing, noise: Noise, wanted: Tensor | None = None) -> Tensor:
        """The outputs of all tokens, or only of those `wanted`.

        If that is [sequences, n], no other token has a query; when causal, each must be a last token.
        """
        turns, few = packing.turns, wanted if wanted is not None and wanted.ndim == 2 else None
        k, v, *queries = self.project(x, asking=few is None)
        x = x if wanted is None else x.index_select(0, wanted.flatten())
        q = queries[0] if few is None else self.query(self.attention_norm(x))
        q, k = _turned(q, turns if few is None or turns is None else turns[few.flatten()]), _turned(k, turns)
        if packing.ragged:
            attended = self._attend_ragged(packing.ragged, q, k, v, packing.causal)
        else:
            sizes = [group.sequences * group.length for group in packing.groups]
            asked = sizes if few is None else [group.sequences * few.shape[1] for group in packing.groups]
            parts = zip(
                packing.groups,
                torch.split(q, asked),
                torch.split(k, sizes),
                torch.split(v, sizes),
                strict=True,
            )
            each = [self._attend(*part, packing.causal and few is None) for part in parts]
            attended = each[0] if len(each) == 1 else torch.cat(each)
        if wanted is not None and few is None:
            attended = attended.index_select(0, wanted)
        return self.finish(x, attended, noise)

    def _attend_ragged(self, ragged: Ragged, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn  # it imports torch's compiler, which takes seconds

        if len(ragged.present) < len(q):
            k, v = k[ragged.present], v[ragged.present]
        q, k, v = (part.view(len(part), self.heads, HEAD_SIZE) for part in (q, k, v))
        sizes = ragged.queries, ragged.keys, ragged.longest, ragged.longest
        return cast(Tensor, varlen_attn(q, k, v, *sizes, window_size=(-1, 0 if causal else -1))).flatten(1)

    def _attend(self, group: Group, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        shape = q.shape
        if not torch.compiler.is_exporting() and not len(q):
            return q
        q, k, v = (
            part.view(group.sequences, -1, self.heads, HEAD_SIZE).transpose(1, 2) for part in (q, k, v)
        )
        mask = None if causal or group.present is None else group.present[:, None, None]
        # On a CPU, bf16 attention compiles a kernel for each shape, and its backward pass is slow.
        with torch.autocast("cpu", enabled=False):
            q, k, v = (part.float() if part.is_cpu else part for part in (q, k, v))
            if suits_tiles(q) and not causal and q.shape[2] <= SHORT:
                scores = (q @ k.mT).mul_(HEAD_SIZE**-0.5)
                attended = (scores if mask is None else scores.masked_fill_(~mask, BARRED)).softmax(-1) @ v
            else:
                attended = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)
        return attended.transpose(1, 2).reshape(shape)


def _turned(x: Tensor, turns: Tensor | None) -> Tensor:
    if turns is None:
        return x
    pairs = x.float().view(x.shape[0], x.shape[1] // HEAD_SIZE, HEAD_SIZE // 2, 2)
    if torch.compiler.is_compiling():  # neither ONNX nor the compiler has complex numbers
        (a, b), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(1).to(x.dtype)
    return (
        torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns)).flatten(1).to(x.dtype)
    )


def suits_flash(x: Tensor) -> bool:
    """FlashAttention takes sequences of any lengths in one call, in 16 bits, from Ampere on."""
    return (
        x.is_cuda and torch.is_autocast_enabled("cuda") and torch.cuda.get_device_capability(x.device)[0] >= 8
    )


def _unpadded(packing: Packing, wanted: Tensor | None, device: torch.device) -> tuple[Tensor, Packing]:
    """The tokens that are present or wanted, and their packing."""
    masks = [
        torch.ones(own.sequences, own.length, dtype=torch.bool, device=device)
        if own.present is None
        else own.present
        for own in packing.groups
    ]
    present = torch.cat([own.flatten() for own in masks])
    asks = present if wanted is None else present.index_fill(0, wanted.flatten(), True)
    ends = (
        torch.cat([own.new_full((len(own),), own.shape[1], dtype=torch.int64) for own in masks]).cumsum(0) - 1
    )
    queries, keys = (F.pad(own.cumsum(0)[ends], (1, 0)).int() for own in (asks, present))
    at, turns = asks.nonzero()[:, 0], packing.turns
    ragged = Ragged(queries, keys, present[at].nonzero()[:, 0], max(own.length for own in packing.groups))
    return at, packing._replace(turns=None if turns is None else turns[at], ragged=ragged)


class Stack(nn.Module):
    """Layers over packed sequences. The last works only on the tokens that are wanted."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(PackedBlock(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, packing: Packing, noise: Noise, wanted: Tensor | None = None) -> Tensor:
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            x = x.bfloat16()  # there, casting each layer's input would cost as much as its products
        if len(packing.groups) > 1 and suits_flash(x):
            at, ragged = _unpadded(packing, wanted, x.device)
            found = self._layers(
                x[at], ragged, noise, None if wanted is None else torch.searchsorted(at, wanted.flatten())
            )
            return found.new_zeros(x.shape).index_copy(0, at, found) if wanted is None else found
        return self._layers(x, packing, noise, wanted)

    def _layers(self, x: Tensor, packing: Packing, noise: Noise, wanted: Tensor | None) -> Tensor:
        for block in self.blocks:
            x = block(x, packing, noise, wanted if block is self.blocks[-1] else None)
        return self.norm(x)  # type: ignore[no-any-return]
