"""The training loop: Muon and AdamW, averaged weights, mixed precision, and checks that can stop it."""

import copy
import statistics
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ledgerformer.errors import InputError
from ledgerformer.training.feeding import Part, prefetched
from ledgerformer.training.feeding import to_device as to_device
from ledgerformer.training.layers import adapted
from ledgerformer.training.steps import Optimiser, in_pairs
from ledgerformer.training.team import ALONE, Team

WARM_UP = 20  # steps
RECOMPUTED_WEIGHTS = 50_000_000  # by default, a network of so many recomputes its layers on a GPU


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
    parts: int = 1  # of a step, over all workers
    recompute: bool | None = None
    compile: bool = False  # on a GPU; a CPU has kernels of its own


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


def fit(
    objective: nn.Module,
    batches: Callable[[int], Iterable[Any]],
    recipe: Recipe,
    check: Callable[[Any, int, float, Callable[[], State]], bool],
    resume: State | None = None,
    *,
    mixed: bool | None = None,
    team: Team = ALONE,
    prefetch: bool | None = None,
) -> None:
    """Train the unfrozen weights of `objective`, on their device.

    `batches(n)` gives the batches after step n, each whole or as a list of this worker's parts. None is a
    draw with nothing to learn from. `check` gets the averaged objective, the step, the mean loss
    and a call that returns the state, and says whether to go on. Training can `resume` from such a state.
    """
    device, in_parts = next(objective.parameters()).device, recipe.parts > 1
    mixed, on_gpu = gains_from_bf16(objective) if mixed is None else mixed, device.type == "cuda"
    frozen = {id(weight): weight for weight in objective.parameters() if not weight.requires_grad}
    average = copy.deepcopy(objective, dict(frozen)).requires_grad_(False).eval()
    averages: list[Tensor] = [p for p in average.parameters() if id(p) not in frozen]
    optimiser = Optimiser(objective, recipe.decay, mixed, team, in_parts)
    moving = [*optimiser.weights, *averages, *optimiser.moments]
    momenta = [f"momentum.{at}" for at in range(len(optimiser.hidden))]
    noise, step = torch.Generator(device).manual_seed(recipe.seed), 0

    def state() -> State:
        arrays = {str(at): team.kept(tensor) for at, tensor in enumerate(moving)}
        arrays |= zip(momenta, team.collected(optimiser.momenta, optimiser.hidden), strict=True)
        return arrays | {"noise": noise.get_state().numpy(), "step": np.array([step])}

    def loss_of(part: Part) -> Tensor:
        own = noise
        if in_parts:  # so that it does not matter which worker or thread has a part
            seed = np.random.SeedSequence([recipe.seed, step, part.number]).generate_state(1)[0]
            own = torch.Generator(device).manual_seed(int(seed))
        # Threads share autocast's cache and clear it for each other, which would move the rounding.
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            loss: Tensor = objective(to_device(part.batch, device), own, average) * part.share
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    if resume:
        names = [*map(str, range(len(moving))), *team.own(momenta)]
        for name, tensor in zip(names, [*moving, *optimiser.momenta], strict=True):
            tensor.detach().copy_(torch.tensor(resume[name]).view_as(tensor))
        if len(resume["noise"]) == len(noise.get_state()):  # or it is from another kind of device
            noise.set_state(torch.tensor(resume["noise"]))
        step = int(resume["step"][0])
    large = sum(map(Tensor.numel, objective.parameters())) >= RECOMPUTED_WEIGHTS
    with ExitStack() as stack:
        recompute = on_gpu and large if recipe.recompute is None else recipe.recompute
        stack.enter_context(adapted(objective, recompute, recipe.compile and on_gpu))
        source, found = batches(step), []
        paired = recipe.parts == 2 and team.size == 1 and not on_gpu and torch.get_num_threads() > 1
        each = stack.enter_context(in_pairs()) if paired else map
        if on_gpu if prefetch is None else prefetch:  # on a CPU, the thread would take a core from the step
            source = stack.enter_context(closing(prefetched(source, device)))
        for step, batch in zip(range(step + 1, recipe.steps + 1), source, strict=False):  # noqa: B020
            parts = [
                own
                for own in (batch if isinstance(batch, list) else [Part(0, batch)])
                if own.batch is not None
            ]
            if parts or in_parts:
                optimiser.clear()
                found.append(sum(each(loss_of, parts), averages[0].new_zeros(())))
                optimiser.step(recipe.rate * min(1.0, step / WARM_UP))
            with torch.no_grad():
                torch._foreach_lerp_(averages, optimiser.weights, max(1 / recipe.averaging, 3 / (step + 2)))
            if step % recipe.check_every == 0 or step == recipe.steps:
                mean, found = team.add_up(torch.stack(found or [averages[0].new_zeros(())]).mean()), []
                if not (mean + nn.utils.get_total_norm(optimiser.weights)).isfinite():
                    raise Diverged(f"The loss turned NaN by step {step}.")
                if not check(average, step, mean.item(), state):
                    return
