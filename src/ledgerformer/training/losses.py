"""Each family's loss for a row, from `margins` [rows, outputs]. A NaN label adds nothing."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from ledgerformer.nn.design import TWEEDIE_POWER, Family

Loss = Callable[[Tensor, Tensor], Tensor]


def _each(loss: Loss) -> Loss:
    return lambda margins, label: (loss(margins, label.nan_to_num()) * ~label.isnan()).sum(1)


def _tweedie(margins: Tensor, label: Tensor) -> Tensor:
    """Half the deviance, with margins as the logarithm of the mean."""
    a, b, margins = 1 - TWEEDIE_POWER, 2 - TWEEDIE_POWER, margins.clamp(-30, 30)
    return label**b / (a * b) - label * torch.exp(a * margins) / a + torch.exp(b * margins) / b


def _interval(margins: Tensor, label: Tensor) -> Tensor:
    """The event fell between two times. `label` has what each adds to the log-odds of the horizon."""
    (low, high), margins = label.nan_to_num(0.0, 1e4, -1e4).T, margins[:, 0]
    narrow = -torch.log(-torch.expm1((low - high).clamp(max=-1e-6)))
    return (F.softplus(margins + low) + F.softplus(-margins - high) + narrow) * ~label[:, 0].isnan()


LOSSES: dict[Family, Loss] = {
    "logistic": _each(lambda margins, label: F.softplus(margins) - label * margins),
    "softmax": _each(lambda margins, label: -label * margins.log_softmax(1)),
    "squared": _each(lambda margins, label: (margins - label).square() / 2),
    "tweedie": _each(_tweedie),
    "interval": _interval,
}
