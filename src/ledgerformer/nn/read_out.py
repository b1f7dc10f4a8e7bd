"""How the timeline encoder reads a history at a cut-off."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Histories


class ReadOut(nn.Module):
    """A history at a cut-off: its last state, and its states faded at several time scales, with their counts.

    Only here does the cut-off enter, so one pass over a run serves all of its examples.
    """

    scales: Tensor

    def __init__(self, scales: list[float]) -> None:
        super().__init__()
        self.register_buffer("scales", torch.tensor(scales), persistent=False)

    @staticmethod
    def size(width: int, scales: list[float]) -> int:
        return width + len(scales) * (width + 1)

    def forward(self, states: Tensor, histories: Histories) -> Tensor:
        counted = F.pad(states, (0, 1), value=1.0)
        faded = torch.exp(-histories.age[:, None] / self.scales)[:, :, None] * counted[:, None]
        # [examples, scales, width + 1]: first what each example is the first to see, then a scan along runs.
        sums = faded.new_zeros(len(histories.last), *faded.shape[1:]).index_add_(0, histories.reader, faded)
        carry = torch.exp(-histories.elapsed[:, None] / self.scales)[:, :, None]
        for level in range((histories.depth - 1).bit_length()):
            sums = torch.addcmul(sums, carry, sums.roll(2**level, 0))
            carry = carry * carry.roll(2**level, 0)
        sums, counts = torch.split(sums, [states.shape[1], 1], 2)
        last = F.pad(states, (0, 0, 1, 0)).index_select(0, histories.last)
        return torch.cat([last, (sums / (counts + 1)).flatten(1), counts.log1p().flatten(1)], 1)
