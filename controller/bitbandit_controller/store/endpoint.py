"""The controller with its disk. Each method is one transaction, and time is an argument."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit_controller.receiver import ServedRound
from bitbandit_controller.store import round_store
from bitbandit_controller.store.migrations import SCHEMA
from bitbandit_controller.store.registry import Registered, Registry, StoredHoldings
from bitbandit_controller.store.tables import OUTBOX
from bitbandit_protocol.arrays import Flags
from bitbandit_protocol.errors import Conflict, Refusal, Unknown
from bitbandit_protocol.link.control import (
    MERGE_PREFIX,
    SetupFrame,
    StateFrame,
)
from bitbandit_protocol.link.frames import Header
from bitbandit_protocol.link.reading import read_frame
from bitbandit_protocol.link.reports import Report, write_reports
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.rewards import RewardList, reward_array
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.database import Database, Transaction
from bitbandit_serving.storage.outbox import Entry, Lane

DECISION_MAKER = "decision-maker"
# No courier has this peer: its reports wait until someone collects them.
COLLECTOR = ""
_LOCKS = 64


def _lane(served: ServedRound) -> Lane:
    return Lane(COLLECTOR if served.setup.external else DECISION_MAKER, served.setup.handle)


def _reported(entry: Entry, served: ServedRound) -> Flags:
    """The agents whose rewards a queued report holds."""
    report = Report.read(entry.body)
    return ~np.isnan(report.rewards(served.setup, len(served.actions)))


class Controller(DurableEndpoint):
    def __init__(self, data_dir: Path, link_key: LinkKey) -> None:
        self.database = Database(SCHEMA, data_dir)
        self.outbox, self.link_key = OUTBOX, link_key
        self._registry = Registry()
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
    def _bandit(self, name: str, durable: bool = True) -> Iterator[tuple[Transaction, Registered]]:
        with self.database.transaction() as transaction:
            handle = self._registry.handle_of(transaction, name)
        with self._locked(handle, durable=durable) as transaction:
            if self._registry.handle_of(transaction, name) != handle:
                raise Unknown(f"the bandit {name!r} was replaced during this call")
            yield transaction, self._registry.get(transaction, handle)

    def receive(self, sealed: bytes, now: float) -> None:
        frame = self.link_key.strip(sealed)
        match message := read_frame(frame):
            case Header():
                self._receive_round(sealed, frame, message, now)
            case StateFrame():
                with self._locked(message.handle) as transaction:
                    held = self._registry.get(transaction, message.handle)
                    self.link_key.verify(sealed, binding(held.setup, 0))
                    held.receiver.install(message, StoredHoldings(transaction, held))
            case _:
                self.link_key.verify(sealed, SELF_CONTAINED)
                # A set-up may replace a bandit of the same name under any other handle.
                with self._locked(*range(_LOCKS)) as transaction:
                    if isinstance(message, SetupFrame):
                        self._registry.set_up(transaction, message)
                    else:
                        self._registry.retire(transaction, message)

    def _receive_round(self, sealed: bytes, frame: bytes, header: Header, now: float) -> None:
        with self._locked(handle := header.citation.handle) as transaction:
            held = self._registry.get(transaction, handle)
            holdings = StoredHoldings(transaction, held)
            placed = held.receiver.place(header, frame, holdings)
            number = placed if isinstance(placed, int) else placed.round
            self.link_key.verify(sealed, binding(held.setup, number))
            if not isinstance(placed, int):
                round_store.refuse_if_pruned(held, number)
                served = held.receiver.decode(placed, header.kind, frame, holdings)
                round_store.add(transaction, served, now)
                round_store.prune(transaction, held, now)

    def fetch(self, name: str, number: int | None, now: float) -> ServedRound:
        """A round's actions, or the latest's. This starts the wait for its rewards."""
        with self._bandit(name, durable=False) as (transaction, held):
            if number is None and (number := round_store.latest(transaction, held)) is None:
                raise Unknown(f"this controller has no round of {name!r} yet")
            served, touched = round_store.load(transaction, held, number)
            if not touched:
                round_store.save_outcome(
                    transaction, served, now, now + held.setup.notice_ms / 1000
                )
            return served

    def reward(
        self, name: str, number: int, rewards: RewardList, agents: Sequence[int] | None, now: float
    ) -> tuple[Lane, range]:
        """Store rewards and queue their report. Returns the ids of the entries to wait for.

        The commit is not forced to disk: a caller that answers 202 must `database.sync()` first.
        """
        with self._bandit(name, durable=False) as (transaction, held):
            served, _ = round_store.load(transaction, held, number)
            lane = _lane(served)
            offered = reward_array(rewards, agents, len(served.actions))
            known, reports = served.rewards, served.report(offered)
            if known is not None and lane.peer != COLLECTOR:
                # An earlier call's entry may be refused or merged, so it cannot answer for this
                # call. Rewards that are still on their way go again, in this call's own report.
                queued = self.outbox.of_round(transaction, lane, number)
                unsure = np.isnan(known)
                for entry in queued:
                    unsure |= _reported(entry, served)
                if (unsure := unsure & ~np.isnan(offered)).any():
                    reports = write_reports(served.setup, number, np.where(unsure, offered, np.nan))
            if not reports:
                return lane, range(0)
            self.outbox.check_room(transaction, lane)
            round_store.save_outcome(transaction, served, now)
            return lane, self._queue(transaction, served, reports)

    def _queue(self, transaction: Transaction, served: ServedRound, reports: list[bytes]) -> range:
        lane, bound_to = _lane(served), binding(served.setup, served.number)
        ids = [self.outbox.put(transaction, lane, served.number, r, bound_to) for r in reports]
        return range(ids[0], ids[-1] + 1)

    def tick(self, now: float) -> None:
        with self.database.transaction() as transaction:
            due = round_store.due_notices(transaction, now)
        if not due:
            return
        with self._locked(*(handle for handle, _ in due)) as transaction:
            for handle, number in set(due) & set(round_store.due_notices(transaction, now)):
                served, _ = round_store.load(
                    transaction, self._registry.get(transaction, handle), number
                )
                round_store.save_outcome(transaction, served, now)
                self._queue(transaction, served, [served.fetch_notice()])

    def refused(self, entry: Entry, refusal: Refusal, awaited: bool) -> None:
        with self._locked(entry.lane.handle) as transaction:
            if not self.outbox.remove(transaction, entry.id):
                return
            held = self._registry.get(transaction, entry.lane.handle)
            served, _ = round_store.load(transaction, held, entry.round)
            merging = Report.read(entry.body).merges
            if isinstance(refusal, Conflict) and not awaited and not merging:
                # The caller was promised these rewards, so those with no conflict must still count.
                self._queue(transaction, served, [MERGE_PREFIX + entry.body])
                return
            if not awaited:
                self.outbox.keep_refused(transaction, entry, str(refusal))
            if served.rewards is not None:
                # Forget them, so that a repeat is put to the decision maker and not taken as known.
                served.rewards[_reported(entry, served)] = np.nan
                round_store.save_rewards(transaction, served)

    def reports(self, name: str, most: int) -> list[tuple[int, bytes]]:
        """The oldest reports that wait to be collected, by id."""
        with self._bandit(name) as (transaction, held):
            entries = self.outbox.first(transaction, Lane(COLLECTOR, held.setup.handle), most)
        return [(entry.id, self.link_key.seal(entry.body, entry.bound_to)) for entry in entries]

    def drop_reports(self, name: str, through_id: int) -> None:
        with self._bandit(name) as (transaction, held):
            self.outbox.remove_through(transaction, Lane(COLLECTOR, held.setup.handle), through_id)

    def describe(self, name: str) -> dict[str, Any]:
        with self._bandit(name) as (transaction, held):
            latest = round_store.latest(transaction, held)
            return {"name": name, "actions": held.setup.actions, "latest_round": latest}
