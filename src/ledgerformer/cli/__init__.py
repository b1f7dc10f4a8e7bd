"""The command line."""

from ledgerformer.cli import forecast, serving
from ledgerformer.cli.commands import main

__all__ = ["forecast", "main", "serving"]
