"""Muon: momentum, made orthogonal.

Torch's own works in bf16 on one matrix at a time. Many processors only emulate bf16, so this one picks the
precision, and takes all matrices of one shape together.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, ITERATIONS = 0.9, 4
A, B, C = 3.4445, -4.775, 2.0315  # of the Newton-Schulz polynomial


class Muon:
    def __init__(self, matrices: Iterable[Tensor], decay: float, precision: torch.dtype) -> None:
        groups = defaultdict(list)
        for matrix in matrices:
            groups[matrix.shape].append(matrix)
        self.groups, self.decay, self.precision = list(groups.values()), decay, precision
        self.momenta = [group[0].new_zeros(len(group), *group[0].shape) for group in self.groups]
        pairs = (zip(group, own, strict=True) for group, own in zip(self.groups, self.momenta, strict=True))
        self.momentum = {matrix: view for own in pairs for matrix, view in own}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradient = torch.stack([torch.zeros_like(m) if m.grad is None else m.grad for m in group])
            momentum.lerp_(gradient, 1 - MOMENTUM)
            update = _orthogonal(gradient.lerp_(momentum, MOMENTUM).to(self.precision)).float()
            # Scaled to the size of an AdamW update, so that one range of rates suits both.
            torch._foreach_mul_(group, 1 - rate * self.decay)
            torch._foreach_sub_(group, update.unbind(), alpha=rate * 0.2 * max(group[0].shape) ** 0.5)


def _orthogonal(x: Tensor) -> Tensor:
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x
