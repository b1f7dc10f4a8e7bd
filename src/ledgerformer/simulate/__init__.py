"""A simulated bank, for the demo and the tests. It produces plain tables."""

from ledgerformer.simulate.bank import SIGNALS, Bank, simulate

__all__ = ["SIGNALS", "Bank", "simulate"]
