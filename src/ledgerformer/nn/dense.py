"""Linear layers that can take a LoRA adapter, and dropout."""

import platform
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["none", "relu", "gelu"]
Noise = torch.Generator | None  # dropout is on when there is one
LORA_RANK = 8  # alpha equals it, so an adapter's product is not scaled
TILE_VALUES, TILE_STEP, TRAINING_TILE = 2**17, 64, 4_096
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")  # type: ignore[no-untyped-call]


class Dense(nn.Linear):
    down: nn.Parameter | None
    up: nn.Parameter

    def __init__(self, inputs: int, outputs: int, activation: Activation = "none") -> None:
        super().__init__(inputs, outputs)
        self.activation = activation
        self.register_parameter("down", None)

    def add_adapter(self) -> None:
        self.down = nn.Parameter(torch.randn(LORA_RANK, self.in_features) * self.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(self.out_features, LORA_RANK))

    def merge_adapter(self) -> None:
        if self.down is not None:
            self.weight, self.down = (
                nn.Parameter(self.weight + self.up @ self.down, requires_grad=False),
                None,
            )
            del self.up

    @property
    def matrix(self) -> Tensor:
        """The weight, with its adapter."""
        return self.weight if self.down is None else torch.addmm(self.weight, self.up, self.down)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.matrix
        if not _suits_onednn(x):
            y = F.linear(x, weight, self.bias)
        elif torch.is_grad_enabled():
            y = _Product.apply(x, weight, self.bias)  # type: ignore[no-untyped-call]
        else:
            return _onednn(x, weight, self.bias, self.activation)
        return self.activated(y)

    def activated(self, y: Tensor) -> Tensor:
        return y if self.activation == "none" else F.gelu(y) if self.activation == "gelu" else y.relu_()


def _suits_onednn(x: Tensor) -> bool:
    """Its fp32 layer is up to three times as fast as BLAS on a shape that it has seen, but it keeps all."""
    plain = _ONEDNN and suits_tiles(x) and not torch.is_autocast_enabled("cpu")
    return plain and x.ndim == 2 and TILE_STEP < len(x) <= 2 * TRAINING_TILE and len(x) % TILE_STEP == 0


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none") -> Tensor:
    algorithm = "none" if activation == "gelu" else ""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], algorithm)  # type: ignore[no-any-return]


class _Product(torch.autograd.Function):
    """oneDNN's layer has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        (x, weight), (_, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        gradient = gradient.contiguous()
        of_weight = None
        if for_weight:  # the first factor is copied, so it is the narrower one
            wide = gradient.shape[1] > x.shape[1]
            of_weight = _onednn(x.T, gradient.T).T if wide else _onednn(gradient.T, x.T)
        return _onednn(gradient, weight.T.contiguous()), of_weight, gradient.sum(0) if for_bias else None


def suits_tiles(x: Tensor) -> bool:
    """Tuning for a CPU's cache goes by shape, which an exported graph must leave open."""
    return x.is_cpu and not torch.compiler.is_exporting()


def tile_rows(width: int) -> int:
    """Training takes larger tiles, as each costs a pass over the weights' gradients."""
    rows = max(TILE_VALUES // width // TILE_STEP, 16) * TILE_STEP
    return max(rows, TRAINING_TILE) if torch.is_grad_enabled() else rows


def tiled(function: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
    """Apply a row-wise function. On a CPU that goes in tiles of a few sizes, which stay in the cache and
    spare oneDNN from compiling a kernel for each new shape.
    """
    rows, width = inputs[0].shape
    if not suits_tiles(inputs[0]) or rows < TILE_STEP or (width < 64 and torch.is_grad_enabled()):
        return function(*inputs)
    size = tile_rows(width)
    if rows <= 2 * size and rows % TILE_STEP == 0:
        return function(*inputs)
    tiles = list(zip(*(torch.split(x, size) for x in inputs), strict=True))
    spare = -rows % TILE_STEP
    tiles[-1] = tuple(F.pad(x, (0, 0, 0, spare)) for x in tiles[-1])
    outputs = zip(*(function(*tile) for tile in tiles), strict=True)
    return tuple(torch.cat([*own[:-1], own[-1][: len(own[-1]) - spare]]) for own in outputs)


def chance(shape: tuple[int, ...], share: float, noise: torch.Generator) -> Tensor:
    """True with this probability, to the nearest 256th. One draw gives eight of them, as draws are slow."""
    count = torch.Size(shape).numel()
    draws = torch.empty(count // 8 + 1, dtype=torch.int64, device=noise.device).random_(
        -(2**63), None, generator=noise
    )
    return draws.view(torch.uint8)[:count].view(shape) < round(256 * share)


def kept(x: Tensor, share: float, noise: torch.Generator) -> Tensor:
    """Ones for the entries of `x` that dropout keeps, and zeros for this share of them."""
    return chance(x.shape, 1 - share, noise).view(torch.uint8).to(x.dtype)


def dropped(x: Tensor, share: float, noise: Noise) -> Tensor:
    """Dropout from a generator of its own, so that networks which train side by side reproduce."""
    return x if noise is None else x * kept(x, share, noise).div_(1 - share)
