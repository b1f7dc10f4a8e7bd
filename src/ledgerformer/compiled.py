"""Loops that NumPy cannot express, compiled once and kept on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
ZERO: Any = np.int64(0)  # a literal would compile each helper twice
_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inner(function: F) -> F:
    """For a loop's helper that allocates nothing. Counting references would cost more than its work, and
    a way to call it from Python more than its compiling.
    """
    return cast(F, numba.njit(**_OPTIONS | {"_nrt": False, "no_cpython_wrapper": True})(function))


def shared(function: F) -> F:
    """For plain Python that compiled loops call too."""
    return register_jitable(function)
