"""One step: the gradient over all of its parts, and the update by Muon and AdamW."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ledgerformer.training.muon import Muon
from ledgerformer.training.team import Team, views_of

ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.98,
    "eps": 1e-8,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
MUON_RATE = 5 / 3  # as a multiple of AdamW's
UNEVEN = 0.7  # if one of two parts has more of a step, they go in turn on all cores


class Optimiser:
    """Each of the team keeps the momenta of some matrices, and works out their updates for all."""

    def __init__(self, objective: nn.Module, decay: float, mixed: bool, team: Team, in_parts: bool) -> None:
        self.team, self.weights = team, trained(objective)
        layers = [
            m.weight for m in objective.modules() if isinstance(m, nn.Linear) and m.weight.requires_grad
        ]
        hidden = dict.fromkeys(weight for weight in layers if min(weight.shape) > 8)
        self.hidden: list[Tensor] = sorted(hidden, key=Tensor.numel)  # so that they are dealt out evenly
        self.muon = Muon(team.own(self.hidden), decay, torch.bfloat16 if mixed else torch.float32)
        self.decay, self.others = decay, [p for p in self.weights if p not in hidden]
        # AdamW's count of steps and its two moments, for each of the others in turn.
        self.moments = [
            part for p in self.others for part in (p.new_zeros(()), torch.zeros_like(p), torch.zeros_like(p))
        ]
        # Parts add into one buffer, which workers then sum at once, whichever weights their parts reached.
        self.gradient = self.weights[0].new_zeros(sum(map(Tensor.numel, self.weights))) if in_parts else None
        for weight, view in zip(
            self.weights, [] if self.gradient is None else views_of(self.gradient, self.weights), strict=False
        ):
            weight.grad = view

    @property
    def momenta(self) -> Sequence[Tensor]:
        """Of this worker's matrices."""
        return [self.muon.momentum[matrix] for matrix in self.team.own(self.hidden)]

    def clear(self) -> None:
        if self.gradient is None:
            for weight in self.weights:
                weight.grad = None
        else:
            self.gradient.zero_()

    def step(self, rate: float) -> None:
        if self.gradient is not None:
            self.team.add_up(self.gradient)
        nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        self._adam(rate)
        self.muon.step(MUON_RATE * rate)
        self.team.share(self.hidden)

    @torch.no_grad()
    def _adam(self, rate: float) -> None:
        """By torch's function, as its class imports the compiler, which takes seconds."""
        for decay, decays in ((self.decay, True), (0.0, False)):
            own = [
                (p, p.grad, *self.moments[3 * at : 3 * at + 3])
                for at, p in enumerate(self.others)
                if p.grad is not None and (p.ndim > 1) == decays
            ]
            if own:
                weights, gradients, steps, means, squares = map(list, zip(*own, strict=True))
                adamw(weights, gradients, means, squares, [], steps, lr=rate, weight_decay=decay, **ADAM)


def trained(module: nn.Module) -> list[Tensor]:
    return [weight for weight in module.parameters() if weight.requires_grad]


@contextmanager
def in_pairs() -> Iterator[Callable[..., list[Tensor]]]:
    """A map over two parts that gives each half of the cores, as small layers gain little from more.

    Two gradients add up to the same bits in either order, so the result does not depend on which ends first.
    """
    cores = torch.get_num_threads()

    def prepare() -> None:
        torch.set_num_threads(cores // 2)
        torch.set_flush_denormal(True)

    def each(job: Callable[[Any], Tensor], parts: list[Any]) -> list[Tensor]:
        shares = [part.share for part in parts]  # all 1, where the rows carry the weights
        uneven = max(shares, default=0) > UNEVEN * sum(shares)
        torch.set_num_threads(cores if uneven else cores // 2)
        if uneven:
            return list(map(job, parts))
        others = helper.map(job, parts[1:])
        return [*map(job, parts[:1]), *others]

    try:
        with ThreadPoolExecutor(1, initializer=prepare) as helper:
            yield each
    finally:
        torch.set_num_threads(cores)
