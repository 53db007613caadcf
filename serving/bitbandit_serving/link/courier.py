"""Carries each lane of the outbox to its peer, in order, and tries again until it arrives."""

import asyncio
import logging
import math
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from bitbandit_protocol import backoff
from bitbandit_protocol.errors import MissingState, Refusal
from bitbandit_serving.link.delivery import DurableEndpoint, LinkDown, attempt
from bitbandit_serving.link.waiters import Outcome, Waiter, Waiters
from bitbandit_serving.storage.outbox import Entry, Lane
from bitbandit_serving.workers import Workers

_log = logging.getLogger("bitbandit.link")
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
    """A lane that is being emptied."""

    wake: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Courier:
    def __init__(
        self, end: DurableEndpoint, links: Mapping[str, Link], workers: Workers, wait_seconds: float
    ) -> None:
        self._end, self._links, self._workers = end, links, workers
        self._wait_seconds = wait_seconds
        self._runs: dict[Lane, _Run] = {}
        self._waiters = Waiters()
        # Why each peer's last attempt failed, or None if it went through.
        self.faults: dict[str, str | None] = {}

    def start(self, lane: Lane) -> _Run | None:
        if lane.peer not in self._links:
            return None
        if (run := self._runs.get(lane)) is None:
            run = self._runs[lane] = _Run()
            run.task = asyncio.create_task(self._empty(lane, run))
        return run

    async def deliver(self, lane: Lane, entry_id: int, first_id: int | None = None) -> bool:
        """Whether the entries left the queue in time. If not, they stay and go later."""
        if (run := self.start(lane)) is None:
            return False
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Outcome] = loop.create_future()
        waiter = Waiter(lane, first_id or entry_id, entry_id, partial(_resolve, future))
        self._waiters.add(waiter)
        run.wake.set()
        timer = loop.call_later(self._wait_seconds, self._waiters.time_out, waiter)
        try:
            if isinstance(outcome := await future, Refusal):
                raise outcome
            return outcome
        finally:
            timer.cancel()

    async def _empty(self, lane: Lane, run: _Run) -> None:
        pauses = None
        while True:
            run.wake.clear()
            try:
                # A read waits for no lock, so it need not leave the loop.
                entry = self._end.next_entry(lane)
                while entry:
                    self._waiters.arrived_below(lane, entry.id)
                    entry = await self._carry(entry)
                    pauses = None
                if not run.wake.is_set():
                    self._waiters.arrived_below(lane, math.inf)
                    del self._runs[lane]
                    return
            except Exception as error:
                self._note_fault(lane.peer, error)
                # One retry comes at once: the peer may just have closed an idle connection.
                at_once = pauses is None and isinstance(error, LinkDown) and error.sent
                pauses = pauses or backoff.pauses()
                if not at_once:
                    self._waiters.link_is_down(lane)
                    run.wake.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(next(pauses)):
                            await run.wake.wait()

    async def _carry(self, entry: Entry) -> Entry | None:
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
                self._waiters.arrived_below(lane, entry.id + 1)
                await asyncio.sleep(0)
            return await workers.run(
                partial(end.next_entry, lane, entry), "removal", len(entry.body)
            )
        # No await from here on: a caller who is to get the refusal must not time out meanwhile.
        end.refused(entry, refusal, self._waiters.awaits(lane, entry.id))
        _log.warning("refused for good", extra={"peer": lane.peer, "reason": str(refusal)})
        self._waiters.refuse(lane, entry.id, refusal)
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


def _resolve(future: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not future.done():
        future.set_result(outcome)


def _step(steps: Generator[bytes, Any, Any], answer: Refusal | None) -> tuple[bool, Any]:
    try:
        return False, steps.send(answer)
    except StopIteration as stop:
        return True, stop.value
