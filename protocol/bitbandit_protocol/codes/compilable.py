"""Functions that run as they are written, or compiled where a compiler is at hand.

The decision maker has Numba, and hands it in. A controller does not, and gets the same results.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
_versions: dict[Callable[..., Any], Callable[..., Any]] = {}


def compilable(function: Function) -> Function:
    """For NumPy code that calls no other function of ours."""
    _versions[function] = function
    return cast(Function, lambda *given: _versions[function](*given))


def compilable_loop(loop: Function) -> Function:
    """For a loop over arrays. Uncompiled, it gets memoryviews, which Python indexes far quicker."""
    wrapped = compilable(loop)
    _versions[loop] = lambda *given: loop(*(g.data if type(g) is np.ndarray else g for g in given))
    return wrapped


def compile_all(compiler: Callable[[Any], Any]) -> None:
    _versions.update({function: compiler(function) for function in _versions})
