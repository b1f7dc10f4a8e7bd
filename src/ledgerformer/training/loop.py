"""The training loop: Muon and AdamW, averaged weights, mixed precision, and checks that can stop it."""

import copy
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ledgerformer.errors import InputError
from ledgerformer.training.muon import Muon

WARM_UP = 20  # steps
MUON_RATE = 5 / 3  # as a multiple of the recipe's


State = dict[str, Any]  # NumPy arrays by name


class Diverged(ArithmeticError):
    """The loss or the weights stopped being finite, or are about to."""


def require_sane(loss: float, untrained: float, step: int) -> None:
    """A state that fails this must not become a checkpoint."""
    if not loss < 20 * untrained + 1:
        raise Diverged(f"The loss {'turned NaN' if loss != loss else 'exploded'} by step {step}.")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int  # at most
    check_every: int
    rate: float
    decay: float
    averaging: int  # the weights that are judged and kept are an average over about this many steps
    seed: int


def default_rate(width: int) -> float:
    return float(3e-3 * (32 / width) ** 0.5)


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
    objective: nn.Module,
    batches: Callable[[int], Iterable[Any]],
    recipe: Recipe,
    check: Callable[[Any, int, float, Callable[[], State]], bool],
    resume: State | None = None,
    *,
    mixed: bool | None = None,
) -> None:
    """Train the unfrozen weights of `objective`, on their device.

    `batches(n)` gives the batches after step n; None is a draw with nothing to learn from.
    `check` gets the averaged objective, the step, the mean loss
    and a call that returns the state, and says whether to go on. Training can `resume` from such a state.
    """
    device = next(objective.parameters()).device
    mixed = gains_from_bf16(objective) if mixed is None else mixed
    frozen = {id(weight): weight for weight in objective.parameters() if not weight.requires_grad}
    average = copy.deepcopy(objective, dict(frozen)).requires_grad_(False).eval()
    weights: list[Tensor] = [p for p in objective.parameters() if id(p) not in frozen]
    averages: list[Tensor] = [p for p in average.parameters() if id(p) not in frozen]
    layers = [m.weight for m in objective.modules() if isinstance(m, nn.Linear) and m.weight.requires_grad]
    hidden = dict.fromkeys(weight for weight in layers if min(weight.shape) > 8)
    muon = Muon(hidden, recipe.decay, torch.bfloat16 if mixed else torch.float32)
    others = [p for p in weights if p not in hidden]
    groups = [
        {"params": [p for p in others if p.ndim > 1], "weight_decay": recipe.decay},
        {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, recipe.rate, betas=(0.9, 0.98), fused=True)
    # AdamW would make its state at a weight's first gradient. Made now, it is always there to save.
    for weight in others:
        moments = {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
        adam.state[weight] = {"step": weight.new_zeros(()), **moments}
    moving = [*weights, *averages, *muon.momenta, *(part for p in others for part in adam.state[p].values())]
    noise, step = torch.Generator(device).manual_seed(recipe.seed), 0

    def state() -> State:
        arrays = {str(at): tensor.detach().cpu().numpy() for at, tensor in enumerate(moving)}
        return arrays | {"noise": noise.get_state().numpy(), "step": np.array([step])}

    if resume:
        for at, tensor in enumerate(moving):
            tensor.detach().copy_(torch.tensor(resume[str(at)]).view_as(tensor))
        noise.set_state(torch.tensor(resume["noise"]))
        step = int(resume["step"][0])
    losses = []
    for step, batch in zip(range(step + 1, recipe.steps + 1), batches(step), strict=False):  # noqa: B020
        rate = recipe.rate * min(1.0, step / WARM_UP)
        for group in adam.param_groups:
            group["lr"] = rate
        if batch is not None:
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                loss = objective(to_device(batch, device), noise, average)
            objective.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            adam.step()
            muon.step(MUON_RATE * rate)
            losses.append(loss.detach())
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, max(1 / recipe.averaging, 3 / (step + 2)))
        if step % recipe.check_every == 0 or step == recipe.steps:
            mean, losses = torch.stack(losses or [weights[0].new_zeros(())]).mean(), []
            if not (mean + nn.utils.get_total_norm(weights)).isfinite():
                raise Diverged(f"The loss turned NaN by step {step}.")
            if not check(average, step, mean.item(), state):
                return
