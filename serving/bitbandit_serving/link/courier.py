"""Carries each lane of the outbox to its peer, in order, and tries again until it arrives."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from bitbandit_protocol.errors import MissingState, Refusal
from bitbandit_serving.link.delivery import DurableEndpoint, LinkDown, attempt
from bitbandit_serving.storage.outbox import Entry, Lane
from bitbandit_serving.workers import Workers

_log = logging.getLogger("bitbandit.link")
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_MOST_UNCLAIMED = 64
_CLAIM_SECONDS = 3.0
_CLAIM_POLL_SECONDS = 0.003


class Link(Protocol):
    def open(self) -> None:
        """Called once the event loop runs."""

    async def send(self, message: bytes) -> Refusal | None:
        """The other end's answer, None if it accepted. Raises LinkDown if there is none."""

    async def close(self) -> None: ...


@dataclass
class _Run:
    """A lane that is being emptied, and the requests that wait for its entries by id."""

    wake: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: list[tuple[int, asyncio.Future[bool]]] = field(default_factory=list)
    task: asyncio.Task[None] | None = None

    def answer(self, below_id: float, delivered: bool) -> None:
        for entry_id, future in self.waiters:
            if entry_id < below_id:
                _resolve(future, delivered)
        self.waiters = [waiter for waiter in self.waiters if not waiter[1].done()]


class Courier:
    def __init__(
        self, end: DurableEndpoint, links: Mapping[str, Link], workers: Workers, wait_seconds: float
    ) -> None:
        self._end, self._links, self._workers = end, links, workers
        self._wait_seconds = wait_seconds
        self._runs: dict[Lane, _Run] = {}
        # The latest refusals that found no caller: one may be on its way from a worker thread.
        self._unclaimed: deque[tuple[int, Refusal]] = deque(maxlen=_MOST_UNCLAIMED)
        # Why each peer's last attempt failed, or None if it went through.
        self.faults: dict[str, str | None] = {}

    def start(self, lane: Lane) -> _Run | None:
        if lane.peer not in self._links:
            return None
        if (run := self._runs.get(lane)) is None:
            run = self._runs[lane] = _Run()
            run.task = asyncio.create_task(self._empty(lane, run))
        return run

    async def deliver(self, lane: Lane, entry_id: int) -> bool:
        """Whether the entry left the queue in time. If not, it stays and goes later."""
        for refused_id, refusal in self._unclaimed:
            if refused_id == entry_id:
                raise refusal
        if (run := self.start(lane)) is None:
            return False
        loop = asyncio.get_running_loop()
        future: asyncio.Future[bool] = loop.create_future()
        run.waiters.append((entry_id, future))
        run.wake.set()
        timer = loop.call_later(self._wait_seconds, _resolve, future, False)
        try:
            return await future
        finally:
            timer.cancel()

    async def _empty(self, lane: Lane, run: _Run) -> None:
        pause = 0.0
        while True:
            run.wake.clear()
            try:
                # A read waits for no lock, so it need not leave the loop.
                entry = self._end.next_entry(lane)
                while entry:
                    run.answer(entry.id, delivered=True)
                    entry = await self._carry(entry, run)
                    pause = 0.0
                if not run.wake.is_set():
                    run.answer(math.inf, delivered=True)
                    del self._runs[lane]
                    return
            except Exception as error:
                self._note_fault(lane.peer, error)
                # One retry comes at once: the peer may just have closed an idle connection.
                if pause or not (isinstance(error, LinkDown) and error.sent):
                    run.answer(math.inf, delivered=False)
                    run.wake.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(pause):
                            await run.wake.wait()
                pause = min(_LONGEST_PAUSE_SECONDS, 2 * pause or _FIRST_PAUSE_SECONDS)

    async def _carry(self, entry: Entry, run: _Run) -> Entry | None:
        """Send one entry, and return the lane's next."""
        end, lane, workers = self._end, entry.lane, self._workers
        if end.database.shared and not await workers.run(
            partial(self._claim, entry, _CLAIM_SECONDS)
        ):
            await asyncio.sleep(_CLAIM_POLL_SECONDS)
            return await workers.run(partial(end.next_entry, lane))
        try:
            refusal = await self._run_attempt(entry)
        except LinkDown as error:
            if error.sent:
                await workers.run(
                    partial(end.count_resent, lane, len(entry.body) + end.link_key.tag_bytes)
                )
            if end.database.shared:
                await workers.run(partial(self._claim, entry, 0))
            raise
        self._note_fault(lane.peer, None)
        if refusal is None:
            if workers.runs_inline("removal"):
                # The caller's reply goes first. The removal is over before it can ask anything.
                run.answer(entry.id + 1, delivered=True)
                await asyncio.sleep(0)
            return await workers.run(
                partial(end.next_entry, lane, entry), "removal", len(entry.body)
            )
        # No await from here on: a caller who is to get the refusal must not time out meanwhile.
        callers = [f for entry_id, f in run.waiters if entry_id == entry.id and not f.done()]
        end.refused(entry, refusal, awaited=bool(callers))
        _log.warning("refused for good", extra={"peer": lane.peer, "reason": str(refusal)})
        if not callers:
            self._unclaimed.append((entry.id, refusal))
        for future in callers:
            future.set_exception(refusal)
        return end.next_entry(lane)

    async def _run_attempt(self, entry: Entry) -> Refusal | None:
        steps = attempt(self._end, entry)
        message = next(steps)
        while True:
            step = partial(_step, steps, answer := await self._links[entry.lane.peer].send(message))
            # Only a repair reads and writes the database.
            done, value = (
                await self._workers.run(step) if isinstance(answer, MissingState) else step()
            )
            if done:
                return value if isinstance(value, Refusal) else None
            message = value

    def _claim(self, entry: Entry, seconds: float) -> bool:
        now = time.time()
        with self._end.database.transaction(durable=False) as transaction:
            return self._end.outbox.claim(
                transaction, entry, now if seconds else math.inf, now + seconds
            )

    def _note_fault(self, peer: str, error: Exception | None) -> None:
        fault = None if error is None else str(error) or type(error).__name__
        if fault != self.faults.get(peer):
            unexpected = not isinstance(error, LinkDown | Refusal | None)
            _log.warning(
                "link down" if fault else "link up",
                extra={"peer": peer, "reason": fault},
                exc_info=error if unexpected else None,
            )
        self.faults[peer] = fault

    async def close(self) -> None:
        tasks = [run.task for run in self._runs.values() if run.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for link in self._links.values():
            await link.close()


def _resolve(future: asyncio.Future[bool], delivered: bool) -> None:
    if not future.done():
        future.set_result(delivered)


def _step(steps: Generator[bytes, Any, Any], answer: Refusal | None) -> tuple[bool, Any]:
    try:
        return False, steps.send(answer)
    except StopIteration as stop:
        return True, stop.value
