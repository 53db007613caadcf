"""Functions that run as they are written, or compiled where a compiler is at hand.

The decision maker has Numba, and hands it in. A controller does not, and gets the same results.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
_functions: list["_Compilable"] = []


class _Compilable:
    __slots__ = ("__call__", "source")

    def __init__(self, source: Callable[..., Any], uncompiled: Callable[..., Any]) -> None:
        self.source, self.__call__ = source, uncompiled
        _functions.append(self)


def compilable(function: Function) -> Function:
    """For NumPy code that calls no other function of ours."""
    return cast(Function, _Compilable(function, function))


def compilable_loop(loop: Function) -> Function:
    """For a loop over arrays. Uncompiled, it gets memoryviews, which Python indexes far quicker."""

    def uncompiled(*given: Any) -> Any:
        return loop(*(each.data if type(each) is np.ndarray else each for each in given))

    return cast(Function, _Compilable(loop, uncompiled))


def compile_all(compiler: Callable[[Any], Any]) -> None:
    for function in _functions:
        function.__call__ = compiler(function.source)
