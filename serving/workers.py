"""Work that computes or waits for a disk runs here, so that the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_THREADS = ThreadPoolExecutor(32, thread_name_prefix="bitbandit")


def in_thread(
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> asyncio.Future[Result]:
    return asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)
