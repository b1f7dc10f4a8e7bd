"""The command line."""

from ledgerformer.cli import forecast  # noqa: F401 (it adds its command)
from ledgerformer.cli.commands import main

__all__ = ["main"]
