"""The `timeline` encoder.

- An event is the sum of its fields' embeddings. Events of one stream that share an instant (a basket, a month
  of statements) are pooled into one token: they have no order, and real tables are mostly such ties.
- Causal layers with a sliding window read the tokens, so cost is linear in history.
- The cut-off enters only in the read-out, so a customer's examples share one pass.
"""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Bags, Histories, Tail, TimelineBatch
from ledgerformer.nn.blocks import WindowBlock
from ledgerformer.nn.dense import Dense, Noise
from ledgerformer.nn.design import Shape
from ledgerformer.nn.embedding import FieldEmbedding, embedded, hidden_fields, owners, some, thinned
from ledgerformer.nn.encoder import Encoder
from ledgerformer.nn.read_out import ReadOut

STATIC_SCALE = 0.3  # a profile tells customers apart, so at full strength it is learnt by heart


class Line(nn.Module):
    """The histories of one key column, as one vector for each example."""

    def __init__(self, shape: Shape, scales: list[float]) -> None:
        super().__init__()
        self.window = shape.context
        self.pooled = Dense(shape.width, shape.width)
        self.blocks = nn.ModuleList(WindowBlock(shape.width, self.window) for _ in range(shape.layers[0]))
        self.norm = nn.LayerNorm(shape.width)
        self.read_out = ReadOut(scales)

    def instants(self, table: Tensor, histories: Histories) -> tuple[Tensor, Tensor]:
        """[instants, width] for their timing, and for their events' sum over the root of their number."""
        timing, events = embedded(table, histories.timing), _events(table, histories.events)
        sums = torch.zeros_like(timing).index_add_(0, histories.instant, events)
        return timing, sums * histories.size.rsqrt()[:, None]

    def states(self, table: Tensor, histories: Histories, noise: Noise = None) -> Tensor:
        """[instants, width]"""
        x, events = self.instants(table, histories._replace(events=thinned(histories.events, noise)))
        x = x + self.pooled(events)
        for block in self.blocks:
            x = block(x, histories.position)
        return self.norm(x).float()  # type: ignore[no-any-return]

    def forward(self, table: Tensor, histories: Histories | Tail, noise: Noise) -> Tensor:
        if isinstance(histories, Tail):
            x = histories.timing.flatten(0, 1) + self.pooled(histories.events.flatten(0, 1))
            distance, barred = WindowBlock.mask(histories.position.flatten(), self.window)
            for at, block in enumerate(self.blocks, 1):
                x = cast(WindowBlock, block).blocked(x, distance, barred[at:], lead=True)
            return torch.cat([self.read_out(self.norm(x), histories), histories.idle], 1)
        read = [
            self.read_out(self.states(table, histories, noise), histories),
            embedded(table, histories.idle),
        ]
        return torch.cat(read, 1).index_select(0, histories.order)


class Timeline(Encoder):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.embed = FieldEmbedding(shape)
        self.lines = nn.ModuleList(Line(shape, scales) for scales in shape.scales)
        self.size = sum(ReadOut.size(shape.width, scales) + shape.width for scales in shape.scales)
        self.size += shape.width * ("examples" in shape.tables)
        self.context_size = shape.width

    def tokens(self) -> Tensor:
        return self.embed()  # type: ignore[no-any-return]

    def forward(self, batch: TimelineBatch, noise: Noise = None) -> Tensor:
        table = self.tokens()
        parts = [line(table, own, noise) for line, own in zip(self.lines, batch.histories, strict=True)]
        if batch.static is not None:
            parts.append(STATIC_SCALE * embedded(table, thinned(batch.static, noise)))
        return torch.cat(parts, 1)

    def events(self, events: Bags) -> Tensor:
        return _events(self.tokens(), events)

    def masked(self, batch: TimelineBatch, masks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        """Whole fields of events are hidden, and guessed from the rest of the event and from its past."""
        table, contexts, targets = self.tokens(), [], []
        for line, histories in self._each_line(batch):
            bags, timing = histories.events, histories.timing
            event, hidden = owners(bags), hidden_fields(bags, self.shape, masks)
            # A step from one kind of event to the next would give the kind away.
            timing = timing._replace(weights=timing.weights * (timing.tokens < self.shape.blank[0]))
            shown = bags._replace(weights=bags.weights * ~hidden)
            events, states = (
                _events(table, shown),
                line.states(table, histories._replace(timing=timing, events=shown)),
            )
            at = some(bags, hidden, masks)
            contexts.append(events[event[at]] + states[histories.instant[event[at]]])
            targets.append(bags.tokens[at])
        return torch.cat(contexts), torch.cat(targets)

    def following(self, batch: TimelineBatch, picks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        """Each state guesses the fields and the timing of the next instant."""
        table, contexts, targets = self.tokens(), [], []
        for line, histories in self._each_line(batch):
            events, timing = histories.events, histories.timing
            states = line.states(table, histories, noise)
            for bags, instant in ((events, histories.instant[owners(events)]), (timing, owners(timing))):
                at = some(bags, histories.position[instant] > 0, picks)
                contexts.append(states.index_select(0, instant[at] - 1))
                targets.append(bags.tokens[at])
        return torch.cat(contexts), torch.cat(targets)

    def expecting(self, batch: TimelineBatch, asked: Tensor) -> Tensor:
        table, line, histories = self.tokens(), cast(Line, self.lines[0]), batch.histories[0]
        states = F.pad(line.states(table, histories), (0, 0, 1, 0))
        return states.index_select(0, histories.last[histories.order][asked])

    def _each_line(self, batch: TimelineBatch) -> list[tuple[Line, Histories]]:
        return list(zip(cast(Iterable[Line], self.lines), batch.histories, strict=True))


def _events(table: Tensor, bags: Bags) -> Tensor:
    return embedded(table, bags).relu_()
