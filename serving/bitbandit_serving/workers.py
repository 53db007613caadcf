"""Where work that computes or waits for a disk runs, so that the event loop stays free."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

_QUICK_SECONDS = 0.004
_SMALL_BODY_BYTES = 16_384
_MOST_REMEMBERED = 50_000


class Workers:
    """Work goes to a thread, unless its like was quick last time and it cannot have to wait.

    Waking a thread on another core costs more than a small round does. While no thread is at
    work no lock is held, so quick work is safe on the loop. A shared database can always block.
    """

    def __init__(self, may_run_inline: bool) -> None:
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="bitbandit")
        self._may_run_inline = may_run_inline
        self._in_threads = 0
        self._quick: set[Hashable] = set()

    def runs_inline(self, like: Hashable) -> bool:
        return self._may_run_inline and not self._in_threads and like in self._quick

    async def run(
        self, work: Callable[[], Result], like: Hashable = None, body_bytes: int = 0
    ) -> Result:
        """Work with the same `like`, and a small body, is expected to take about as long."""
        like = like if body_bytes <= _SMALL_BODY_BYTES else None

        def timed() -> Result:
            start = time.perf_counter()
            result = work()
            if like is None or time.perf_counter() - start > _QUICK_SECONDS:
                self._quick.discard(like)
            elif len(self._quick) < _MOST_REMEMBERED:
                self._quick.add(like)
            return result

        if self.runs_inline(like):
            return timed()
        self._in_threads += 1
        future = asyncio.get_running_loop().run_in_executor(self._threads, timed)
        future.add_done_callback(self._left_thread)
        return await asyncio.shield(future)

    def _left_thread(self, _: object) -> None:
        self._in_threads -= 1

    def close(self) -> None:
        self._threads.shutdown()
