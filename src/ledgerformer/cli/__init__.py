"""The command line."""

from ledgerformer.cli.commands import main

__all__ = ["main"]
