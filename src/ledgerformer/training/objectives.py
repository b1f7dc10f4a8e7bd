"""What a network is trained to do."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Batch


class Supervised:
    """Weighted log loss on a binary label."""

    def loss(self, network: nn.Module, batch: tuple[Batch, Tensor, Tensor], noise: torch.Generator) -> Tensor:
        inputs, label, weight = batch
        margins = network(inputs, noise).float()
        return F.binary_cross_entropy_with_logits(margins, label, weight, reduction="sum")
