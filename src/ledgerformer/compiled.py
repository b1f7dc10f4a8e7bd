"""Loops that NumPy cannot express, compiled once and kept on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function))


def inner(function: F) -> F:
    """For a loop's helper that allocates nothing. Counting references would cost more than its work, and
    a way to call it from Python more than its compiling.
    """
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(error_model="numpy", **options)(function))


def shared(function: F) -> F:
    """For plain Python that compiled loops call too."""
    return register_jitable(function)
