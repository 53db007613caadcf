"""The controller with its disk. Each method is one transaction, and time is an argument."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit_controller.receiver import Disputed
from bitbandit_controller.store import agents, answers, reporting, round_store
from bitbandit_controller.store.early import EarlyMessages
from bitbandit_controller.store.holdings import StoredHoldings
from bitbandit_controller.store.migrations import SCHEMA
from bitbandit_controller.store.registry import WAY_OUT, Registry
from bitbandit_controller.store.reporting import COLLECTOR
from bitbandit_controller.store.round_store import Kept
from bitbandit_controller.store.tables import OUTBOX, PARTS
from bitbandit_protocol.errors import (
    Conflict,
    Invalid,
    MissingIds,
    MissingMembers,
    MissingState,
    Pruned,
    Refusal,
    Retired,
    Unauthorized,
    Unknown,
)
from bitbandit_protocol.link.control import (
    MERGE_PREFIX,
    Amendment,
    Bundle,
    LateFrame,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
    StateFrame,
)
from bitbandit_protocol.link.frames import AgentsAre, Header
from bitbandit_protocol.link.parts import PART_PREFIX, in_parts
from bitbandit_protocol.link.reading import read_frame, read_header
from bitbandit_protocol.link.reports import (
    Report,
    closing_report,
)
from bitbandit_protocol.link.rosters import Joiners, Members
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.rewards import GivenRewards
from bitbandit_protocol.simulated_world import rewards_of
from bitbandit_serving.clock import ClockWatch
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.database import Database, Transaction
from bitbandit_serving.storage.outbox import NO_ROUND, Entry, Lane

_LOCKS = 64


class Controller(DurableEndpoint):
    def __init__(self, data_dir: Path, link_key: LinkKey) -> None:
        self.database = Database(SCHEMA, data_dir)
        self.outbox, self.link_key = OUTBOX, link_key
        self._registry, self.clock = Registry(), ClockWatch()
        self._early = EarlyMessages()
        # Called with a bandit's name, in any thread, once a new round of it is committed.
        self.round_listeners: list[Callable[[str], None]] = []
        # Handles share these, so that frames with made-up handles take no memory.
        self._locks = [threading.Lock() for _ in range(_LOCKS)]

    @contextmanager
    def _locked(self, *handles: int, durable: bool = True) -> Iterator[Transaction]:
        locks = [self._locks[stripe] for stripe in sorted({handle % _LOCKS for handle in handles})]
        for lock in locks:
            lock.acquire()
        transaction = None
        try:
            with self.database.transaction(durable) as transaction:
                yield transaction
        except BaseException:
            if transaction and transaction.writing:
                self._registry.forget()
            raise
        finally:
            for lock in locks:
                lock.release()

    @contextmanager
    def _bandit(self, name: str, durable: bool = True) -> Iterator[StoredHoldings]:
        with self.database.transaction() as transaction:
            handle = self._registry.handle_of(transaction, name)
        with self._locked(handle, durable=durable) as transaction:
            if self._registry.handle_of(transaction, name) != handle:
                raise Unknown(f"the bandit {name!r} was replaced during this call")
            yield self._holdings(transaction, handle)

    def _holdings(self, transaction: Transaction, handle: int) -> StoredHoldings:
        return StoredHoldings(transaction, self._registry.get(transaction, handle))

    @contextmanager
    def _collected(self, name: str) -> Iterator[tuple[Transaction, Lane]]:
        """Where a name's reports wait. Even a deleted bandit may have its position to report."""
        with self.database.transaction() as transaction:
            handle = self._registry.last_handle_of(transaction, name)
        with self._locked(handle) as transaction:
            yield transaction, Lane(COLLECTOR, handle)

    def receive(
        self, sealed: bytes, now: float, carried: bool = False, sender: str | None = None
    ) -> None:
        """Take any frame. If it was `carried` by hand, what it lacks is told in a report."""
        try:
            may_unblock = self._receive(sealed, now, carried)
        except MissingState:
            if carried:
                self._early.hold(sealed)
            raise
        if may_unblock:
            self._early.try_again(partial(self._receive_again, now=now))

    def _receive_again(self, sealed: bytes, now: float) -> None:
        self._receive(sealed, now, carried=False)
        frame = self.link_key.strip(sealed)
        if not frame.startswith(PART_PREFIX) and isinstance(header := read_frame(frame), Header):
            with self._locked(handle := header.citation.handle) as transaction:
                answers.take_back_lack(transaction, handle, frame)

    def _receive(self, sealed: bytes, now: float, carried: bool) -> bool:
        """Returns whether it was a whole control frame, which others may have waited for."""
        frame = self.link_key.strip(sealed)
        if frame.startswith(PART_PREFIX):
            self.link_key.verify(sealed, SELF_CONTAINED)
            return PARTS.take(self.database, frame, self._receive_control)
        match message := read_frame(frame):
            case Header():
                try:
                    self._receive_round(sealed, LateFrame(0, frame), message, now, carried)
                except (MissingState, Retired) as lack:
                    if carried and not isinstance(lack, MissingMembers):
                        with self._locked(handle := message.citation.handle) as transaction:
                            answers.tell_lack(transaction, handle, frame, lack)
                    raise
            case LateFrame():
                self._receive_round(sealed, message, read_header(message.frame), now, carried)
            case StateFrame():
                self._receive_state(message, sealed)
            case _:
                self.link_key.verify(sealed, SELF_CONTAINED)
                self._receive_control(frame)
        return not isinstance(message, Header | LateFrame)

    def _receive_control(self, frame: bytes, may_bundle: bool = True) -> None:
        """One whose tag has been verified."""
        match message := read_frame(frame):
            case Bundle() if may_bundle:
                for each in message.frames:
                    self._receive_control(each, may_bundle=False)
            case StateFrame():
                self._receive_state(message)
            case Joiners():
                with self._locked(message.handle) as transaction:
                    self._holdings(transaction, message.handle).keep_joiners(message)
            case Members():
                with self._locked(message.handle) as transaction:
                    self._holdings(transaction, message.handle).keep_members(message, frame)
            case ResumeFrame():
                with self._locked(message.position.handle) as transaction:
                    self._registry.resume(transaction, message)
            case RetireFrame():
                with self._locked(message.handle) as transaction:
                    self._registry.retire(transaction, message)
            case SetupFrame():
                self._set_up(message)
            case Amendment():
                known: list[Setup] = []
                with suppress(Retired), self._locked(message.handle) as transaction:
                    known += self._registry.get(transaction, message.handle).receiver.setups
                if amended := message.applied(known):
                    self._set_up(amended)
            case _:
                raise Invalid("the frame is malformed: it holds a kind of frame that must go alone")

    def _set_up(self, frame: SetupFrame) -> None:
        # A set-up may replace a bandit of the same name under any other handle.
        with self._reporting_position(frame.setup), self._locked(*range(_LOCKS)) as transaction:
            if self._registry.set_up(transaction, frame):
                agents.note_again(self._holdings(transaction, frame.setup.handle))

    def _receive_state(self, message: StateFrame, sealed: bytes | None = None) -> None:
        with self._locked(message.handle) as transaction:
            holdings = self._holdings(transaction, message.handle)
            try:
                if sealed:
                    self.link_key.verify(sealed, binding(holdings.held.setup, 0))
                holdings.held.receiver.install(message, holdings)
            except (Conflict, Unauthorized) as refusal:
                refusal.position = holdings.position()
                raise

    def _receive_round(
        self, sealed: bytes, sent: LateFrame, header: Header, now: float, carried: bool
    ) -> None:
        frame, waited_seconds = sent.frame, sent.waited_ms / 1000
        with ExitStack() as outer, self._locked(handle := header.citation.handle) as transaction:
            holdings = StoredHoldings(transaction, held := self._registry.get(transaction, handle))
            try:
                placed = held.receiver.place(header, frame, holdings)
                if held.setup.external and not isinstance(placed, int):
                    # No resume frame has come first, so a restore may show in no other way.
                    round_store.refuse_if_pruned(held, placed.round)
                    round_store.refuse_if_overtaken(holdings, placed, header.citation.salt)
            except (MissingState, Pruned) as refusal:
                refusal.position = holdings.position()
                if carried and not isinstance(refusal, MissingIds):
                    outer.enter_context(self._reporting_position(held.setup))
                raise
            except Disputed as dispute:
                self.link_key.verify(sealed, binding(held.setup, dispute.number))
                outer.enter_context(self._reporting_position(held.setup))
                cause = (
                    f"round {dispute.number} is already known, and this frame of it is different"
                )
                raise Conflict(f"{cause}; {WAY_OUT}", holdings.position(dispute.number)) from None
            number = placed if isinstance(placed, int) else placed.round
            self.link_key.verify(sealed, binding(held.setup, number))
            if not isinstance(placed, int):
                round_store.refuse_if_pruned(held, number)
                served = held.receiver.decode(placed, header.kind, frame, holdings)
                agents.note_departures(holdings, Kept(served, now - waited_seconds))
                round_store.add(transaction, served, now, waited_seconds)
                if header.citation.agents_are == AgentsAre.MEMBERS:
                    holdings.drop_members(number)
                if closed := round_store.prune(transaction, held, now):
                    reporting.queue(transaction, closed, [closing_report(closed)], NO_ROUND)
        if held.setup.simulated and not isinstance(placed, int):
            made_up = rewards_of(held.setup.seed, number, served.actions)
            self.reward(held.setup.name, number, GivenRewards.checked(made_up), now)
        for listener in self.round_listeners:
            listener(held.setup.name)

    @contextmanager
    def _reporting_position(self, setup: Setup) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if setup.external and refusal.position:
                with self._locked(setup.handle) as transaction:
                    self._registry.name_if_retired(transaction, setup)
                with suppress(Unknown), self._collected(setup.name) as (transaction, lane):
                    answers.tell(
                        transaction, lane, in_parts(refusal.position, setup.max_frame_bytes)
                    )
            raise

    def fetch(self, name: str, number: int | None, now: float, after: int = 0) -> Kept:
        """A round's actions, or the latest's. This starts the wait for its rewards."""
        with self._bandit(name, durable=False) as holdings:
            if number is None and (number := holdings.latest_round()) is None:
                raise Unknown(f"this controller has no round of {name!r} yet")
            if after and number <= after:
                raise Unknown(f"this controller has no round of {name!r} after {after} yet")
            return self._fetched(holdings, number, now)

    def fetch_agents(
        self, name: str, asked: Sequence[agents.Asked], now: float
    ) -> dict[agents.Asked, agents.LastAction | Exception]:
        """Each id's latest action. This starts the wait for those rounds' rewards."""
        with self._bandit(name, durable=False) as holdings:
            found = agents.last_actions(holdings, asked)
            for number in {
                each.round for each in found.values() if not isinstance(each, Exception)
            }:
                with suppress(Pruned):
                    self._fetched(holdings, number, now)
            return found

    def _fetched(self, holdings: StoredHoldings, number: int, now: float) -> Kept:
        if not (kept := round_store.load(holdings, number)).touched:
            self.clock.note(now)
            round_store.save_outcome(holdings.transaction, kept, now)
        return kept

    def reward(
        self, name: str, number: int, given: GivenRewards, now: float
    ) -> tuple[Lane, int | None]:
        """Store rewards and queue their report. Returns the entry to wait for, if any.

        The commit is not forced to disk: `outcome` does that before a caller answers 202.
        """
        with self._bandit(name, durable=False) as holdings:
            transaction, kept = holdings.transaction, round_store.load(holdings, number)
            lane, served, known = reporting.lane_of(kept.served), kept.served, kept.served.rewards
            reports = served.report(offered := given.spread(served.agents, served.ids), given.final)
            if known is not None and lane.peer != COLLECTOR:
                reports = (
                    reporting.with_unsure(holdings, served, known, offered, given.final) or reports
                )
            if reports or served.rewards is not known:
                self.clock.note(now)
                self.outbox.check_room(transaction, lane)
                round_store.save_outcome(transaction, kept, now)
            if reports:
                return lane, reporting.queue(transaction, served, reports, number)
            is_held = served.is_open and served.setup.reward_bits_per_agent
            return (lane._replace(peer=COLLECTOR) if is_held else lane), None

    def due_bandits(self, now: float) -> list[int]:
        with self.database.transaction() as transaction:
            return round_store.due_handles(transaction, self.clock.horizon(now))

    def tick(self, handle: int, now: float) -> None:
        with self._locked(handle) as transaction:
            if not round_store.due_notices(transaction, handle, math.inf):
                return
            held = self._registry.get(transaction, handle)
            wait_seconds = 2 * held.setup.notice_ms / 1000
            round_store.shorten_waits(transaction, handle, now + wait_seconds)
            for number in round_store.due_notices(transaction, handle, now):
                kept = round_store.load(StoredHoldings(transaction, held), number)
                reports = kept.served.wait_ends()
                round_store.save_outcome(transaction, kept, now)
                reporting.queue(transaction, kept.served, reports, number)

    def refused(self, entry: Entry, refusal: Refusal) -> None:
        with self._locked(entry.lane.handle) as transaction:
            if entry.id not in (each.id for each in self.outbox.first(transaction, entry.lane)):
                return
            promised = self.outbox.set_aside(transaction, entry, refusal)
            if promised and isinstance(refusal, Conflict) and not Report.read(entry.body).merges:
                # The caller was promised these rewards, so those with no conflict must still count.
                self.outbox.forget_refusal(transaction, entry.id)
                merging = [MERGE_PREFIX + message for message in entry.messages]
                again = entry.round, MERGE_PREFIX + entry.body, entry.bound_to
                self.outbox.put(transaction, entry.lane, *again, merging, True)
                return
            # The round may have been withdrawn, and a closing report has none.
            with suppress(Unknown, Pruned):
                holdings = self._holdings(transaction, entry.lane.handle)
                served = round_store.load(holdings, entry.round).served
                if served.rewards is not None and not served.setup.reward_bits_per_agent:
                    # Forget them, so that a repeat is put to the decision maker again.
                    served.rewards[reporting.reported_in(entry, served)] = np.nan
                    round_store.save_rewards(transaction, served)

    def told_of_refusal(self, transaction: Transaction, entry_id: int) -> None:
        """Only refusals that no caller heard of need showing."""
        self.outbox.forget_refusal(transaction, entry_id)

    def reports(self, name: str | None, most: int) -> list[tuple[int, bytes]]:
        """The oldest reports that wait to be collected, by id: one bandit's, or all."""
        if name is None:
            with self.database.transaction() as transaction:
                entries = self.outbox.first_for(transaction, COLLECTOR, most)
        else:
            with self._collected(name) as (transaction, lane):
                if not (entries := self.outbox.first(transaction, lane, most)):
                    # A deleted bandit with nothing to report is unknown.
                    self._registry.handle_of(transaction, name)
        return [(entry.id, self.link_key.seal(entry.body, entry.bound_to)) for entry in entries]

    def drop_reports(self, name: str | None, through_id: int) -> None:
        if name is None:
            with self.database.transaction() as transaction:
                self.outbox.remove_all_through(transaction, COLLECTOR, through_id)
        else:
            with self._collected(name) as (transaction, lane):
                self.outbox.remove_through(transaction, lane, through_id)

    def describe(self, name: str) -> dict[str, Any]:
        with self._bandit(name) as holdings:
            actions = holdings.held.setup.actions
            return {"name": name, "actions": actions, "latest_round": holdings.latest_round()}
