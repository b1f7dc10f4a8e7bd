"""The training loop: Muon and AdamW, averaged weights, mixed precision, and checks that can stop it."""

import copy
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ledgerformer.errors import InputError
from ledgerformer.training.muon import Muon

WARM_UP = 20  # steps
MUON_RATE = 5 / 3  # as a multiple of the recipe's


class Objective(Protocol):
    def loss(self, network: nn.Module, batch: Any, noise: torch.Generator) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int  # at most
    check_every: int
    rate: float
    decay: float
    averaging: int  # the weights that are judged and kept are an average over about this many steps
    seed: int


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, and torch finds no CUDA device. Set it to auto.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def gains_from_bf16(network: nn.Module) -> bool:
    device = next(network.parameters()).device
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # On a CPU, casting costs more than narrow products save.
    widths = [min(m.weight.shape) for m in network.modules() if isinstance(m, nn.Linear)]
    return bool(torch.cpu._is_avx512_bf16_supported()) and statistics.median(widths) >= 128


def to_device(value: Any, device: torch.device) -> Any:
    """Turn the arrays of a nested tuple into tensors."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value).to(device, non_blocking=True)
    if isinstance(value, tuple):
        parts = [to_device(part, device) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return value


def fit(
    network: nn.Module,
    objective: Objective,
    batches: Iterable[Any],
    recipe: Recipe,
    check: Callable[[nn.Module, int], bool],
    *,
    mixed: bool | None = None,
) -> None:
    """`check` gets the averaged network and the step, and says whether to go on."""
    device = next(network.parameters()).device
    mixed = gains_from_bf16(network) if mixed is None else mixed
    average = copy.deepcopy(network).requires_grad_(False)
    weights: list[Tensor] = list(network.parameters())
    averages: list[Tensor] = list(average.parameters())
    hidden = {
        m.weight: None for m in network.modules() if isinstance(m, nn.Linear) and min(m.weight.shape) > 1
    }
    muon = Muon(hidden, recipe.decay, torch.bfloat16 if mixed else torch.float32)
    groups = [
        {"params": [p for p in weights if p.ndim > 1 and p not in hidden], "weight_decay": recipe.decay},
        {"params": [p for p in weights if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, recipe.rate, betas=(0.9, 0.98), fused=True)
    noise = torch.Generator(device).manual_seed(recipe.seed)
    for step, batch in zip(range(1, recipe.steps + 1), batches, strict=False):
        rate = recipe.rate * min(1.0, step / WARM_UP)
        for group in optimiser.param_groups:
            group["lr"] = rate
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            loss = objective.loss(network, to_device(batch, device), noise)
        network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        norm = nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        muon.step(MUON_RATE * rate)
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, max(1 / recipe.averaging, 3 / (step + 2)))
        if step % recipe.check_every == 0 or step == recipe.steps:
            if not math.isfinite(norm.item()):
                raise FloatingPointError(f"The network's gradients are not finite at step {step}.")
            if not check(average, step):
                return
