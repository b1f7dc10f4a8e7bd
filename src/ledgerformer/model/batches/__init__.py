"""From a dataset's stores to each encoder's batches."""

from collections.abc import Collection

from ledgerformer.data.dataset import Dataset
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.nuformer import NuFormerBatcher
from ledgerformer.model.batches.pragma import PragmaBatcher
from ledgerformer.model.batches.streams import StreamsBatcher
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.model.batches.tradeline import TradelineBatcher
from ledgerformer.nn.design import Shape

_BATCHERS = {
    "timeline": TimelineBatcher,
    "pragma": PragmaBatcher,
    "nuformer": NuFormerBatcher,
    "streams": StreamsBatcher,
    "tradeline": TradelineBatcher,
}


def batcher_of(data: Dataset, shape: Shape, hidden: Collection[str] = ()) -> Batcher:
    return _BATCHERS[shape.encoder](data, shape, hidden)
