"""The `pragma` encoder: three bidirectional encoders, for the profile, for each event, and for the history.

- A token is its key's embedding, plus its value's, plus a sinusoid of its place within the field.
- An event is encoded without its time, so identical events are encoded once, for all examples that see them.
- Time is a rotary position: the logarithm of the age at the cut-off.
- An example's vector is the history's output at the profile and at the newest event.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ledgerformer.nn.batch import Group, PragmaBatch, Rows
from ledgerformer.nn.blocks import Packing, Stack, turns_of
from ledgerformer.nn.dense import TILE_STEP, Dense, Noise, chance, suits_tiles, tile_rows
from ledgerformer.nn.design import MASK, PADDING, UNKNOWN, Shape
from ledgerformer.nn.encoder import Encoder

SCALE = 0.3  # of embeddings at the start, and of the sinusoid
MASKED_TOKENS, MASKED_EVENTS, MASKED_KEYS, UNKNOWN_SHARE = 0.15, 0.1, 0.1, 0.05


class Pragma(Encoder):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = shape.width
        self.table = nn.Parameter(torch.randn(shape.tokens, width) * SCALE)
        self.profile, self.event, self.history = (Stack(width, layers) for layers in shape.layers)
        self.calendar = nn.Sequential(Dense(6, width, "gelu"), Dense(width, width))
        self.size, self.context_size = 2 * width, 3 * width

    def tokens(self) -> Tensor:
        return self.table

    def forward(self, batch: PragmaBatch, noise: Noise = None) -> Tensor:
        wanted = torch.stack([batch.leads, batch.leads + 1], 1)
        outputs = self._history(batch, self.events(batch.records, noise), noise, wanted)
        return outputs.view(-1, self.size).index_select(0, batch.order).float()

    def events(self, events: Sequence[Rows], noise: Noise = None) -> Tensor:
        return torch.cat([self._event(tile, noise, None) for rows in events for tile in self._tiles(rows)])

    def masked(self, batch: PragmaBatch, masks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        """The batch lists each example's events apart, so a record has one place in one history."""
        examples, packed = len(batch.order), torch.arange(len(batch.source), device=batch.source.device)
        is_event = (batch.source >= examples) & (batch.source < examples + len(batch.record))
        place = torch.empty_like(batch.record)
        place[batch.record[batch.source[is_event] - examples]] = packed[is_event]
        sequence = torch.bucketize(place, batch.leads, right=True) - 1
        records, guessed = [], []
        for rows, own in zip(
            batch.records, torch.split(sequence, [len(r.values) for r in batch.records]), strict=True
        ):
            count, length = rows.values.shape
            by_key = chance((examples, length), MASKED_KEYS, masks)[own][
                :, rows.keys.unique(return_inverse=True)[1]
            ]
            hidden = (
                chance((count, length), MASKED_TOKENS, masks)
                | chance((count, 1), MASKED_EVENTS, masks)
                | by_key
            )
            hidden &= rows.values != PADDING
            hidden[:, 0] = False
            unknown = hidden & chance((count, length), UNKNOWN_SHARE, masks)
            records.append(
                rows._replace(values=rows.values.masked_fill(hidden, MASK).masked_fill(unknown, UNKNOWN))
            )
            guessed.append(hidden & ~unknown)
        events, tokens, record, targets, done = [], [], [], [], 0
        for rows, original, own in zip(records, batch.records, guessed, strict=True):
            tiles = self._tiles(rows)
            for tile, wanted in zip(tiles, torch.split(own, [len(t.values) for t in tiles]), strict=True):
                at = wanted.flatten().nonzero()[:, 0]
                leads, inner = torch.split(self._event(tile, noise, at), [len(wanted), len(at)])
                events.append(leads)
                tokens.append(inner)
                record.append(done + at // wanted.shape[1])
                done += len(wanted)
            targets.append(original.values[own])
        history, owner = self._history(batch, torch.cat(events), noise, None), torch.cat(record)
        around = [history.index_select(0, rows[owner]) for rows in (place, batch.leads[sequence])]
        return torch.cat([torch.cat(tokens), *around], 1), torch.cat(targets)

    def _tiles(self, rows: Rows) -> list[Rows]:
        """On a CPU, a tile of records goes through all layers while it is in the cache."""
        if not suits_tiles(rows.values):
            return [rows]
        size = max(tile_rows(self.shape.width) // len(rows.keys) // TILE_STEP, 2) * TILE_STEP
        return [rows._replace(values=part) for part in torch.split(rows.values, size)]

    def _event(self, rows: Rows, noise: Noise, also: Tensor | None) -> Tensor:
        """The output of each record's LEAD, then those of the tokens at `also`."""
        x, groups, leads = self._packed(rows)
        wanted = leads[:, None] if also is None else torch.cat([leads, also])
        return self.event(x, Packing(groups), noise, wanted)  # type: ignore[no-any-return]

    def _history(self, batch: PragmaBatch, records: Tensor, noise: Noise, wanted: Tensor | None) -> Tensor:
        x, groups, leads = self._packed(batch.profile)
        profiles = self.profile(
            x, Packing(groups, turns_of(batch.profile_times.flatten())), noise, leads[:, None]
        )
        events = records.index_select(0, batch.record) + self.calendar(batch.calendar)
        events = events if batch.gates is None else events * batch.gates[:, None]
        x = torch.cat([profiles, events, events.new_zeros(1, events.shape[1])]).index_select(0, batch.source)
        return self.history(x, Packing(batch.groups, turns_of(batch.times)), noise, wanted)  # type: ignore[no-any-return]

    def _packed(self, rows: Rows) -> tuple[Tensor, tuple[Group], Tensor]:
        """The tokens of these records, their group, and where each record starts."""
        count, length = rows.values.shape
        waves = turns_of(rows.places, self.shape.width).flatten(1)
        shared = F.embedding(rows.keys, self.table) + SCALE * waves
        x = self.table.index_select(0, rows.values.flatten()).view(count, *shared.shape) + shared
        group = Group(count, length, rows.values != PADDING if rows.padded else None)
        return x.flatten(0, 1), (group,), length * torch.arange(count, device=x.device)
