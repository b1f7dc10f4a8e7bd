"""Work on Ray. Without `train.workers`, nothing here imports it."""

from ledgerformer.cluster.jobs import each
from ledgerformer.cluster.session import joined

__all__ = ["each", "joined"]
