"""Threads for work that computes or uses a database, so that the event loop stays free."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.limits import MAX_WAITING_BYTES

Result = TypeVar("Result")


@dataclass
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    calls: int = 0
    body_bytes: int = 0


class Workers:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="bitbandit")
        self._queues: dict[Hashable, _Queue] = {}
        self.busy = 0

    async def run(
        self, work: Callable[[], Result], queue: Hashable = None, body_bytes: int = 0
    ) -> Result:
        """Calls with the same `queue` take turns, and hold no thread while they wait.

        So however many calls wait for one bandit, there are threads left for the others.
        """
        if queue is None:
            return await self._in_thread(work)
        waiting = self._queues.setdefault(queue, _Queue())
        if waiting.calls and waiting.body_bytes + body_bytes > MAX_WAITING_BYTES:
            raise Unavailable(f"over {MAX_WAITING_BYTES} bytes of requests wait for this bandit")
        waiting.calls, waiting.body_bytes = waiting.calls + 1, waiting.body_bytes + body_bytes
        try:
            async with waiting.lock:
                return await self._in_thread(work)
        finally:
            waiting.calls, waiting.body_bytes = waiting.calls - 1, waiting.body_bytes - body_bytes
            if not waiting.calls:
                del self._queues[queue]

    def _in_thread(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """The work goes on if its caller has gone. This is half the cost of `run_in_executor`."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()

        def finish(settle: Callable[[Any], None], value: Any) -> None:
            self.busy -= 1
            if not future.cancelled():
                settle(value)

        def attempt() -> None:
            try:
                outcome: tuple[Callable[[Any], None], Any] = future.set_result, work()
            except BaseException as error:
                outcome = future.set_exception, error
            # The loop may have closed while an abandoned call went on.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(finish, *outcome)

        self._threads.submit(attempt)
        self.busy += 1
        return future

    def close(self) -> None:
        """It does not wait: a thread cannot be stopped, and its transaction is safe to abandon."""
        self._threads.shutdown(wait=False)
