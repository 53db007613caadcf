"""The one way that this package compiles a loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.extending import typeof_impl

from bitbandit_protocol.codes.compilable import Compilable

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, fastmath: bool = True) -> Function:
    """Compile with Numba, cache on disk, and release the GIL so that other requests go on.

    With `fastmath`, sums may be reordered, and no value may be NaN.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    jit = partial(numba.njit, fastmath=fastmath, **options)
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:
        # Numba found no folder that it can write to, so each process compiles for itself.
        return cast(Function, jit(cache=False)(function))


exact_kernel = partial(kernel, fastmath=False)


def inlined(function: Function) -> Function:
    """A part of a kernel, compiled into its caller."""
    return cast(Function, numba.njit(inline="always")(function))


# The protocol's functions are compiled too, and a kernel may call them.
Compilable.compile_with(exact_kernel)
typeof_impl.register(Compilable)(lambda function, context: typeof_impl(function.__call__, context))
