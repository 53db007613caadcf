"""Functions that run as they are written, or compiled where a compiler is at hand.

The decision maker has Numba, and hands it in. A controller does not, and gets the same results.
"""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


class Compilable:
    """Calling it calls whatever is in the slot `__call__`, with no Python frame in between."""

    __slots__ = ("__call__", "_source")
    _made: ClassVar[list["Compilable"]] = []
    _compiler: ClassVar[Callable[[Any], Any] | None] = None

    def __init__(self, source: Callable[..., Any], uncompiled: Callable[..., Any]) -> None:
        compiler = Compilable._compiler
        self._source, self.__call__ = source, compiler(source) if compiler else uncompiled
        self._made.append(self)

    @classmethod
    def compile_with(cls, compiler: Callable[[Any], Any]) -> None:
        """For those that there are, and those to come."""
        cls._compiler = compiler
        for function in cls._made:
            function.__call__ = compiler(function._source)


def compilable(function: Function) -> Function:
    """For NumPy code. Of our functions, it may call only other compilable ones."""
    return cast(Function, Compilable(function, function))


def compilable_loop(loop: Function) -> Function:
    """For a loop over arrays. Uncompiled, it gets memoryviews, which Python indexes far quicker."""

    def uncompiled(*given: Any) -> Any:
        return loop(*(each.data if type(each) is np.ndarray else each for each in given))

    return cast(Function, Compilable(loop, uncompiled))
