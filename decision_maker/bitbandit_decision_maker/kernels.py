"""The one way that this package compiles a loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with Numba, cache on disk, and release the GIL so that other requests go on."""
    jit = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy")
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:
        # Numba found no folder that it can write to, so each process compiles for itself.
        return cast(Function, jit(cache=False)(function))


def inlined(function: Function) -> Function:
    """A part of a kernel, compiled into its caller."""
    return cast(Function, numba.njit(inline="always")(function))
