"""The `tradeline` encoder: a credit report as a set of accounts and inquiries.

- An account is one token. Its rows are pooled by how many months before the cut-off they fall, and each
  span has its own weights, so two late months long ago differ from one late month now.
- A row without an account, such as an inquiry, is a token of its own.
- Attention runs across the tokens, which have no order. A leading token gathers the report.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ledgerformer.nn.batch import Bags, ReportBatch
from ledgerformer.nn.blocks import Packing, Stack
from ledgerformer.nn.dense import Dense, Noise, tiled
from ledgerformer.nn.design import LEAD, SPANS, Shape
from ledgerformer.nn.embedding import FieldEmbedding, embedded, hidden_fields, owners, some, thinned
from ledgerformer.nn.encoder import Encoder


class Tradeline(Encoder):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.embed, self.narrow = FieldEmbedding(shape), Dense(shape.width, shape.width // 2, "relu")
        self.fold = Dense(SPANS * shape.width // 2, shape.width)
        self.report = Stack(shape.width, shape.layers[0])
        self.size, self.context_size = 2 * shape.width, 2 * shape.width

    def tokens(self) -> Tensor:
        return self.embed()  # type: ignore[no-any-return]

    def events(self, events: Bags) -> Tensor:
        return embedded(self.tokens(), events).relu_()

    def forward(self, batch: ReportBatch, noise: Noise = None) -> Tensor:
        table = self.tokens()
        x = self._accounts(table, batch, embedded(table, thinned(batch.rows, noise)))
        leads = self.report(self._packed(table, x, batch), Packing(batch.groups), noise, batch.leads[:, None])
        # Attention takes means, so the sum tells how many accounts there are of each sort.
        sums = x.new_zeros(leads.shape[0], x.shape[1]).index_add(0, batch.owner, x.relu())
        return torch.cat([leads.index_select(0, batch.order).float(), sums.float().log1p()], 1)

    def masked(self, batch: ReportBatch, masks: torch.Generator, noise: Noise) -> tuple[Tensor, Tensor]:
        """Fields of rows are hidden, and guessed from the rest of the row, its age and its account."""
        table, hidden = self.tokens(), hidden_fields(batch.rows, self.shape, masks)
        rows = embedded(table, batch.rows._replace(weights=batch.rows.weights * ~hidden))
        x = self._packed(table, self._accounts(table, batch, rows), batch)
        outputs = self.report(x, Packing(batch.groups), noise)
        # A row that several examples see is guessed for one of them.
        span = owners(batch.months)
        span = span.new_full((len(rows),), -1).scatter_reduce(0, batch.months.tokens.long(), span, "amax")
        row = owners(batch.rows)
        at = some(batch.rows, hidden & (span[row] >= 0), masks)
        place, span = batch.source.argsort(stable=True)[span[row[at]] // SPANS], span[row[at]] % SPANS
        return torch.cat(
            [rows[row[at]] + table[self.shape.blank[0] + span], outputs[place]], 1
        ), batch.rows.tokens[at]

    def _accounts(self, table: Tensor, batch: ReportBatch, rows: Tensor) -> Tensor:
        """[tokens, width]"""
        rows = tiled(lambda x: (self.narrow(F.layer_norm(x, x.shape[1:])),), rows)[0].float()
        months = embedded(rows, batch.months).view(-1, self.fold.in_features)
        return tiled(lambda x: (self.fold(x),), months)[0] + embedded(table, batch.timing)

    def _packed(self, table: Tensor, x: Tensor, batch: ReportBatch) -> Tensor:
        return torch.cat([x, F.pad(table[LEAD : LEAD + 1], (0, 0, 0, 1))]).index_select(0, batch.source)
