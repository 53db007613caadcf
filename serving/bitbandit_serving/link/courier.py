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
from bitbandit_serving.link.delivery import DurableEndpoint, Fault, LinkDown, PeerAway, attempt
from bitbandit_serving.storage.outbox import Entry, Lane
from bitbandit_serving.workers import Workers

_log = logging.getLogger("bitbandit.link")
_CLAIM_POLL_SECONDS = 0.003
# How long a removal may hold up requests. It takes longer only behind a long write.
_REMOVAL_SECONDS = 0.05
# In case word that a peer is back was lost.
_AWAY_SECONDS = 30.0


class Link(Protocol):
    async def send(self, message: bytes) -> Refusal | None:
        """The other end's answer, None if it accepted. Raises LinkDown if there is none."""

    async def close(self) -> None: ...


@dataclass
class _Run:
    """A lane that is being emptied, and the requests that wait for its entries by id."""

    wake: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: list[tuple[float, asyncio.Future[bool]]] = field(default_factory=list)
    task: asyncio.Task[None] | None = None
    # Why its last attempt failed. Another lane of the same peer may be getting through.
    fault: Fault | None = None
    # The last entry that a caller claimed as it queued it, and the last that was sent.
    handed: Entry | None = None
    sent_id: int = 0

    def first(self, stored: Entry | None = None) -> Entry | None:
        """The lane's first entry, given what the database last said of it, if it was asked."""
        handed = self.handed
        if handed and handed.id > self.sent_id and (not stored or stored.id == handed.id):
            return handed
        return stored

    def release(self, below_id: float, accepted_id: int | None = None) -> None:
        """Each waiter is told only whether this very courier saw its entry accepted."""
        for entry_id, future in self.waiters:
            if entry_id < below_id or below_id == math.inf:
                _resolve(future, entry_id == accepted_id)
        self.waiters = [waiter for waiter in self.waiters if not waiter[1].done()]


class Courier:
    def __init__(
        self, end: DurableEndpoint, links: Mapping[str, Link], workers: Workers, wait_seconds: float
    ) -> None:
        self._end, self._links, self._workers = end, links, workers
        self._wait_seconds = wait_seconds
        self._runs: dict[Lane, _Run] = {}
        # One for each entry that is being removed, though its caller knows that it has arrived.
        self._removals: set[asyncio.Future[bool]] = set()

    def faults(self) -> dict[str, Fault]:
        """Each peer's oldest. Any thread may ask."""
        failing = [(run.fault, lane.peer) for lane, run in self._runs.copy().items()]
        return {peer: fault for fault, peer in sorted(failing, key=_since, reverse=True) if fault}

    def start(self, lane: Lane) -> _Run | None:
        if lane.peer not in self._links:
            return None
        if (run := self._runs.get(lane)) is None:
            run = self._runs[lane] = _Run()
            run.task = asyncio.create_task(self._empty(lane, run))
        return run

    def wake(self, peer: str) -> None:
        """A peer is back, or is no longer one."""
        for lane, run in self._runs.items():
            if lane.peer == peer:
                run.wake.set()

    async def wait_for(self, lane: Lane, entry_id: float = math.inf) -> bool:
        """Until an entry, or the whole lane, has left or cannot. True if it was seen to arrive."""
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

    async def deliver(self, entry: Entry) -> bool:
        """Whether an entry arrived in time. If not it goes later, or its refusal is raised."""
        if entry.is_claimed and (run := self.start(entry.lane)):
            run.handed = entry
        return await self.wait_for(entry.lane, entry.id) or await self._workers.run(
            partial(self._end.outcome, entry.id)
        )

    async def caught_up(self) -> None:
        """Wait until the outbox holds no entry that a caller has been told has arrived."""
        if self._removals:
            await asyncio.wait(self._removals)

    async def _empty(self, lane: Lane, run: _Run) -> None:
        pauses = None
        while True:
            run.wake.clear()
            try:
                entry = run.first() or await self._next(lane, run)
                while entry and lane.peer in self._links:
                    run.release(entry.id)
                    entry = await self._carry(entry, run)
                    pauses = None
                if not run.wake.is_set():
                    run.release(math.inf)
                    del self._runs[lane]
                    return
            except Exception as error:
                run.handed = None
                self._note_fault(lane, run, error)
                # One retry comes at once: the peer may just have closed an idle connection.
                at_once = pauses is None and isinstance(error, LinkDown) and error.sent
                pauses = pauses or backoff.pauses()
                if not at_once:
                    run.release(math.inf)
                    if not (is_away := isinstance(error, PeerAway)):
                        run.wake.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_AWAY_SECONDS if is_away else next(pauses)):
                            await run.wake.wait()

    async def _next(self, lane: Lane, run: _Run, done: Entry | None = None) -> Entry | None:
        stored = await self._workers.run(lambda: self._end.next_entry(lane, done, time.time()))
        return run.first(stored)

    async def _carry(self, entry: Entry, run: _Run) -> Entry | None:
        """Send one entry, and return the lane's next."""
        end, lane, workers = self._end, entry.lane, self._workers
        if not entry.is_claimed:
            await asyncio.sleep(_CLAIM_POLL_SECONDS)
            return await self._next(lane, run)
        run.sent_id = entry.id
        try:
            refusal = await self._run_attempt(entry)
        except LinkDown as error:
            if error.sent:
                size_bytes = len(entry.body) + end.link_key.tag_bytes
                await workers.run(partial(end.count_resent, lane, size_bytes), lane.handle)
            if end.database.shared:
                await workers.run(partial(end.give_up_claim, entry, time.time()))
            raise
        self._note_fault(lane, run, None)
        if refusal:
            _log.warning("refused for good", extra={"peer": lane.peer, "reason": str(refusal)})
            await workers.run(partial(end.refused, entry, refusal), lane.handle)
        run.wake.clear()
        if refusal or end.database.shared:
            following = await self._next(lane, run, None if refusal else entry)
        else:
            following = await self._reply_and_remove(entry, run)
        run.release(entry.id + 1, None if refusal else entry.id)
        return following

    async def _reply_and_remove(self, entry: Entry, run: _Run) -> Entry | None:
        """The caller's reply goes first. With replicas it cannot: the others would not wait."""
        loop = asyncio.get_running_loop()
        self._removals.add(removal := loop.create_future())
        removal.add_done_callback(self._removals.discard)
        timer = loop.call_later(_REMOVAL_SECONDS, _resolve, removal, False)
        run.release(entry.id + 1, entry.id)
        try:
            await asyncio.sleep(0)
            return await self._next(entry.lane, run, entry)
        finally:
            timer.cancel()
            _resolve(removal, True)

    async def _run_attempt(self, entry: Entry) -> Refusal | None:
        steps = attempt(self._end, entry, time.time())
        message = next(steps)
        while True:
            if (link := self._links.get(entry.lane.peer)) is None:
                raise LinkDown("the site was removed", sent=False)
            step = partial(_step, steps, answer := await link.send(message))
            # Only a repair reads and writes the database.
            done, value = (
                await self._workers.run(step, entry.lane.handle)
                if isinstance(answer, MissingState)
                else step()
            )
            if done:
                return value if isinstance(value, Refusal) else None
            message = value

    def _note_fault(self, lane: Lane, run: _Run, error: Exception | None) -> None:
        cause = None if error is None else str(error) or type(error).__name__
        if cause == (run.fault and run.fault.cause):
            return
        known = self.faults().get(lane.peer)
        run.fault = Fault.after(run.fault or known, cause, time.time()) if cause else None
        if (known and known.cause) != cause and (cause or lane.peer not in self.faults()):
            unexpected = not isinstance(error, LinkDown | Refusal | None)
            _log.warning(
                "link down" if cause else "link up",
                extra={"peer": lane.peer, "reason": cause},
                exc_info=error if unexpected else None,
            )

    async def close(self) -> None:
        tasks = [run.task for run in self._runs.values() if run.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _since(failing: tuple[Fault | None, str]) -> float:
    return failing[0].since if failing[0] else 0.0


def _resolve(future: asyncio.Future[bool], accepted: bool) -> None:
    if not future.done():
        future.set_result(accepted)


def _step(steps: Generator[bytes, Any, Any], answer: Refusal | None) -> tuple[bool, Any]:
    try:
        return False, steps.send(answer)
    except StopIteration as stop:
        return True, stop.value
