"""The one error that users are meant to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names the source, the cause and the mend."""


def suggest(name: str, options: Iterable[str]) -> str:
    """A sentence that offers the option nearest to `name`, or lists them."""
    known = list(options)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the `{extra}` extra, as {error.name} is not installed. "
            f"In Ledgerformer's folder, run: pip install '.[{extra}]'"
        ) from None
