"""Linear layers that can take a LoRA adapter, and dropout."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["none", "relu", "gelu"]
Noise = torch.Generator | None  # dropout is on when there is one
LORA_RANK = 8  # alpha equals it, so an adapter's product is not scaled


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

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if self.down is None else torch.addmm(self.weight, self.up, self.down)
        y = F.linear(x, weight, self.bias)
        return y if self.activation == "none" else F.gelu(y) if self.activation == "gelu" else y.relu_()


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
