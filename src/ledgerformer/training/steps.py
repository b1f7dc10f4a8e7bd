"""One step: the gradient over all of its parts, and the update by Muon and AdamW."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from ledgerformer.training.muon import Muon
from ledgerformer.training.team import Team, views_of

MUON_RATE = 5 / 3  # as a multiple of AdamW's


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
        others = [p for p in self.weights if p not in hidden]
        groups = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        # AdamW would make its state at a weight's first gradient. Made now, it is always there to save.
        for weight in others:
            moments = {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
            self.adam.state[weight] = {"step": weight.new_zeros(()), **moments}
        self.moments = [part for weight in others for part in self.adam.state[weight].values()]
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

    def step(self, losses: Iterable[Tensor], rate: float) -> Tensor:
        """Each of `losses` is let go before the next is worked out. Returns their sum on this worker."""
        if self.gradient is None:
            for weight in self.weights:
                weight.grad = None
        else:
            self.gradient.zero_()
        total = self.weights[0].new_zeros(())
        for loss in losses:
            loss.backward()  # type: ignore[no-untyped-call]
            total += loss.detach()
        if self.gradient is not None:
            self.team.add_up(self.gradient)
        nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.adam.step()
        self.muon.step(MUON_RATE * rate)
        self.team.share(self.hidden)
        return total


def trained(module: nn.Module) -> list[Tensor]:
    return [weight for weight in module.parameters() if weight.requires_grad]
