"""The command line."""

from ledgerformer.cli import serving
from ledgerformer.cli.commands import main

__all__ = ["main", "serving"]
