"""How the timeline encoder reads a history at a cut-off."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Histories, Tail

CHUNK = 16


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

    def sums(self, states: Tensor, fades: Tensor, histories: Histories) -> tuple[Tensor, ...]:
        """[examples, scales, width] and their counts: what each is the first to see, scanned along runs."""
        faded = fades[:, :, None] * F.pad(states, (0, 1), value=1.0)[:, None]
        sums = faded.new_zeros(len(histories.last), *faded.shape[1:]).index_add_(0, histories.reader, faded)
        return torch.split(_scan(sums, histories.elapsed, self.scales, histories.depth), states.shape[1], 2)

    def forward(self, states: Tensor, histories: Histories | Tail) -> Tensor:
        fades = torch.exp(-histories.age.view(-1, 1) / self.scales)
        if isinstance(histories, Tail):
            both = histories.carried + fades.T @ F.pad(states, (0, 1), value=1.0)
            sums, counts = torch.split(both[None], [states.shape[1], 1], 2)
        else:
            sums, counts = self.sums(states, fades, histories)
        last = F.pad(states, (0, 0, 1, 0)).index_select(0, histories.last)
        return torch.cat([last, (sums / (counts + 1)).flatten(1), counts.log1p().flatten(1)], 1)


def _scan(sums: Tensor, elapsed: Tensor, scales: Tensor, depth: int) -> Tensor:
    """Add to each of `sums` [n, scales, width] the `depth` before it, faded by the time between them."""
    if depth <= CHUNK // 2:
        carry = torch.exp(-elapsed[:, None] / scales)[:, :, None]
        for level in range((depth - 1).bit_length()):
            sums = torch.addcmul(sums, carry, sums.roll(2**level, 0))
            carry = carry * carry.roll(2**level, 0)
        return sums
    # Long runs go in chunks: one product within each, then a scan over the chunks' last sums.
    count, spare = len(sums), -len(sums) % CHUNK
    steps, later = F.pad(elapsed, (0, spare)).view(-1, CHUNK), elapsed.new_ones(CHUNK, CHUNK).tril(-1) > 0
    between = torch.where(later, steps[:, :, None], 0.0).cumsum(1).masked_fill_(later.T, torch.inf)
    chunks = F.pad(sums, (0, 0, 0, 0, 0, spare)).view(-1, CHUNK, *sums.shape[1:]).transpose(1, 2)
    with torch.autocast(sums.device.type, enabled=False):
        chunks = (
            torch.exp(between[:, None] / -scales[:, None, None]) @ chunks
        )  # [chunks, scales, CHUNK, width]
    since = steps.cumsum(1)
    before = _scan(chunks[:, :, -1], since[:, -1], scales, depth // CHUNK + 2).roll(1, 0)
    carry = torch.exp(since[:, :, None, None] / -scales[:, None])
    return torch.addcmul(chunks.transpose(1, 2), carry, before[:, None]).flatten(0, 1)[:count]
