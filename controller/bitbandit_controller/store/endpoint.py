"""The controller with its disk. Each change is one transaction, and time is an argument."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit_controller.served_round import ServedRound
from bitbandit_controller.store import agents, reporting, round_store
from bitbandit_controller.store.access import Access
from bitbandit_controller.store.holdings import StoredHoldings
from bitbandit_controller.store.intake import Intake
from bitbandit_controller.store.migrations import SCHEMA
from bitbandit_controller.store.reporting import COLLECTOR
from bitbandit_controller.store.round_store import Kept
from bitbandit_controller.store.tables import OUTBOX
from bitbandit_protocol.errors import (
    Conflict,
    Pruned,
    Refusal,
    Unknown,
)
from bitbandit_protocol.link.control import (
    MERGE_PREFIX,
)
from bitbandit_protocol.link.reports import (
    Report,
)
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rewards import GivenRewards
from bitbandit_protocol.simulated_world import rewards_of
from bitbandit_serving.clock import ClockWatch
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.database import Database, Transaction
from bitbandit_serving.storage.outbox import Entry, Lane


class Controller(DurableEndpoint):
    def __init__(self, data_dir: Path, link_key: LinkKey) -> None:
        self.database = Database(SCHEMA, data_dir)
        self.outbox, self.link_key = OUTBOX, link_key
        self.access, self.clock = Access(self.database), ClockWatch()
        self._intake = Intake(self.access, link_key, self._round_arrived)
        # Called with a bandit's name, in any thread, once a new round of it is committed.
        self.round_listeners: list[Callable[[str], None]] = []

    def receive(
        self, sealed: bytes, now: float, carried: bool = False, sender: str | None = None
    ) -> None:
        """Take any frame. If it was `carried` by hand, what it lacks is told in a report."""
        self._intake.receive(sealed, now, carried)

    def _round_arrived(self, setup: Setup, new: ServedRound | None, now: float) -> None:
        if setup.simulated and new:
            made_up = rewards_of(setup.seed, new.number, new.actions)
            self.reward(setup.name, new.number, GivenRewards.checked(made_up), now)
        for listener in self.round_listeners:
            listener(setup.name)

    def fetch(self, name: str, number: int | None, now: float, after: int = 0) -> Kept:
        """A round's actions, or the latest's. This starts the wait for its rewards."""
        with self.access.bandit(name, durable=False) as holdings:
            if number is None and (number := holdings.latest_round()) is None:
                raise Unknown(f"this controller has no round of {name!r} yet")
            if after and number <= after:
                raise Unknown(f"this controller has no round of {name!r} after {after} yet")
            return self._fetched(holdings, number, now)

    def fetch_agents(
        self, name: str, asked: Sequence[agents.Asked], now: float
    ) -> dict[agents.Asked, agents.LastAction | Exception]:
        """Each id's latest action. This starts the wait for those rounds' rewards."""
        with self.access.bandit(name, durable=False) as holdings:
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
    ) -> tuple[Lane, Entry | None]:
        """Store rewards and queue their report. Returns the entry to wait for, if any.

        The commit is not forced to disk: `outcome` does that before a caller answers 202.
        """
        with self.access.bandit(name, durable=False) as holdings:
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
                return lane, reporting.queue(transaction, served, reports, number, now)
            is_held = served.is_open and served.setup.reward_bits_per_agent
            return (lane._replace(peer=COLLECTOR) if is_held else lane), None

    def due_bandits(self, now: float) -> list[int]:
        with self.database.transaction() as transaction:
            return round_store.due_handles(transaction, self.clock.horizon(now))

    def tick(self, handle: int, now: float) -> None:
        with self.access.locked(handle) as transaction:
            if not round_store.due_notices(transaction, handle, math.inf):
                return
            holdings = self.access.holdings(transaction, handle)
            wait_seconds = holdings.held.setup.reward_wait_seconds
            round_store.shorten_waits(transaction, handle, now + wait_seconds)
            for number in round_store.due_notices(transaction, handle, now):
                kept = round_store.load(holdings, number)
                reports = kept.served.wait_ends()
                round_store.save_outcome(transaction, kept, now)
                reporting.queue(transaction, kept.served, reports, number)

    def refused(self, entry: Entry, refusal: Refusal) -> None:
        with self.access.locked(entry.lane.handle) as transaction:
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
                holdings = self.access.holdings(transaction, entry.lane.handle)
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
            with self.access.collected(name) as (transaction, lane):
                if not (entries := self.outbox.first(transaction, lane, most)):
                    # A deleted bandit with nothing to report is unknown.
                    self.access.registry.handle_of(transaction, name)
        return [(entry.id, self.link_key.seal(entry.body, entry.bound_to)) for entry in entries]

    def drop_reports(self, name: str | None, through_id: int) -> None:
        if name is None:
            with self.database.transaction() as transaction:
                self.outbox.remove_all_through(transaction, COLLECTOR, through_id)
        else:
            with self.access.collected(name) as (transaction, lane):
                self.outbox.remove_through(transaction, lane, through_id)

    def describe(self, name: str) -> dict[str, Any]:
        with self.access.bandit(name) as holdings:
            actions = holdings.held.setup.actions
            return {"name": name, "actions": actions, "latest_round": holdings.latest_round()}
