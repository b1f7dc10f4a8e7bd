"""A simulated bank, for the demo and the tests. It produces plain tables."""

from ledgerformer.simulate.bank import Bank, simulate
from ledgerformer.simulate.months import SIGNALS
from ledgerformer.simulate.tasks import TASKS

__all__ = ["SIGNALS", "TASKS", "Bank", "simulate"]
