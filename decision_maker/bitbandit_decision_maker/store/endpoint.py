"""The decision maker with its disk. Each method is one transaction, and time is an argument."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.bandit_store import BanditStore, Session
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.errors import Conflict, Invalid, Pruned, Refusal, Unknown
from bitbandit_protocol.link.control import RetireFrame, SetupFrame, StateFrame
from bitbandit_protocol.link.frames import FROM_SETUP
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import RewardList, conflicts, reward_array
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.database import Database
from bitbandit_serving.storage.outbox import NO_ROUND, Entry, Lane

# The last entry that a change queued in each lane.
Queued = dict[Lane, int]


class DecisionMaker(DurableEndpoint):
    def __init__(
        self, data_dir: Path, controllers: Sequence[str], link_key: LinkKey, url: str | None = None
    ) -> None:
        self.database = Database(SCHEMA, data_dir, url)
        self.outbox, self.link_key = OUTBOX, link_key
        self.controllers = list(controllers) or [DEFAULT_CONTROLLER]
        self.store = BanditStore(self.database, link_key.tag_bytes)

    def create(self, name: str, settings: Settings, now: float) -> Queued:
        self._check_budgets(settings.controller_bits)
        with self.store.create(name, with_seed(settings), now) as session:
            return self._open_channels(session)

    def configure(self, name: str, changes: Mapping[str, Any]) -> Queued:
        with self.store.open(name) as session:
            if "controller_bits" in changes:
                self._check_budgets(session.bandit.settings.changed(changes).controller_bits)
            setups = session.bandit.configure(changes)
            session.save_settings()
            return self.announce(session, list(setups.values()))

    def resume(self) -> None:
        """Bring bandits in line with this run: a new release, controller or link key."""
        for name in self.store.names():
            with suppress(Unknown), self.store.open(name) as session:
                self.announce(session, list(session.bandit.configure({}).values()))
                self._open_channels(session)

    def delete(self, name: str) -> Queued:
        with self.store.open(name) as session:
            session.erase()
            frame = RetireFrame(session.handle, session.stored.token).pack()
            pushed = session.bandit.settings.delivery == "push"
            lanes = [Lane(peer, session.handle) for peer in session.bandit.channels if pushed]
            return {
                lane: self.outbox.put(session.transaction, lane, NO_ROUND, frame, SELF_CONTAINED)
                for lane in lanes
            }

    def _check_budgets(self, controller_bits: Mapping[str, float]) -> None:
        for controller in controller_bits:
            self.controller_named(controller)

    def controller_named(self, name: str | None) -> str:
        if name is None:
            name = self.controllers[0] if len(self.controllers) == 1 else DEFAULT_CONTROLLER
        if name not in self.controllers:
            raise Invalid(f"controller must be one of {self.controllers}, not {name!r:.80}")
        return name

    def _open_channels(self, session: Session) -> Queued:
        bandit = session.bandit
        new = [name for name in self.controllers if name not in bandit.channels]
        return self.announce(session, [bandit.open_channel(n, session.stored.token) for n in new])

    def announce(self, session: Session, setups: list[Setup]) -> Queued:
        """Store new set-ups, and queue those that are pushed."""
        queued = {}
        for setup in setups:
            frame = SetupFrame(setup, session.bandit.rounds).pack()
            meter = session.bandit.channels[setup.controller].meter
            meter.setup_bytes += len(frame) + self.link_key.tag_bytes
            session.save_setup(setup)
            session.save_channel(setup.controller)
            if not setup.external:
                lane = Lane(setup.controller, session.handle)
                queued[lane] = self.outbox.put(
                    session.transaction, lane, NO_ROUND, frame, SELF_CONTAINED
                )
        return queued

    def decide(
        self, name: str, request: RoundRequest, idempotency_key: str | None, now: float
    ) -> tuple[Round, int | None]:
        """Play a round. Also returns its frame's entry in the outbox, unless that has left."""
        controller = self.controller_named(request.controller)
        with self.store.open(name) as session:
            bandit, transaction = session.bandit, session.transaction
            lane = Lane(controller, session.handle)
            if idempotency_key and (
                record := round_store.earlier_try(session, idempotency_key, request)
            ):
                return record, self.outbox.last_of_round(transaction, lane, record.number)
            self.outbox.check_room(transaction, lane)
            if controller not in bandit.channels:
                self._open_channels(session)
            record = bandit.decide(request, now)
            round_store.add(session, record, idempotency_key)
            session.save_channel(controller)
            entry_id, setup, number = None, record.setup, record.number
            if record.codebook_frame:
                self.outbox.put(transaction, lane, number, record.codebook_frame, binding(setup, 0))
            if not setup.external:
                bound_to = binding(setup, number)
                entry_id = self.outbox.put(transaction, lane, number, record.frame, bound_to)
            round_store.prune(session, lane, now)
            return record, entry_id

    def reward(
        self, name: str, number: int, rewards: RewardList, agents: Sequence[int] | None, now: float
    ) -> None:
        with self.store.open(name) as session:
            record = round_store.load(session, number)
            self._take(session, record, reward_array(rewards, agents, record.agents), now)

    def receive(self, sealed: bytes, now: float, carried: bool = False) -> None:
        """Take a report. One that was `carried` by hand, or asks to merge, is never all lost."""
        data = self.link_key.strip(sealed)
        report = Report.read(data)
        disputed = 0
        with self.store.open(report.handle) as session:
            record = round_store.load(session, report.round)
            self.link_key.verify(sealed, binding(record.setup, record.number))
            rewards = report.rewards(record.setup, record.agents)
            known = record.rewards
            if known is not None and (carried or report.merges):
                disputed = int(np.count_nonzero(clashes := conflicts(known, rewards)))
                rewards[clashes] = np.nan
            self._take(session, record, rewards, now, len(data))
        if disputed:
            raise Conflict(f"{disputed} agents already had other rewards; the rest were counted")

    def _take(
        self, session: Session, record: Round, rewards: Floats, now: float, report_bytes: int = 0
    ) -> None:
        known, controller = record.rewards, record.setup.controller
        evidence = session.bandit.reward(record, rewards, now)
        meter = session.bandit.channels[controller].meter
        assert record.rewards is not None
        if known is None or evidence or not np.array_equal(known, record.rewards, equal_nan=True):
            round_store.save_outcome(session, record)
            session.save_evidence(evidence)
            if report_bytes:
                meter.count_report(report_bytes, self.link_key.tag_bytes)
        elif report_bytes:
            meter.resent_report_bytes += report_bytes + self.link_key.tag_bytes
        session.save_channel(controller)

    def tick(self, now: float) -> None:
        while True:
            with self.database.transaction() as transaction:
                due = round_store.due(transaction, now)
            if not due:
                return
            for handle in {handle for handle, _ in due}:
                with suppress(Unknown, Pruned), self.store.open(handle) as session:
                    for number in (number for owner, number in due if owner == handle):
                        if not (record := round_store.load(session, number)).settled:
                            session.save_evidence(session.bandit.settle(record))
                            round_store.save_outcome(session, record)

    def repairs(self, entry: Entry) -> list[bytes]:
        """The round's set-up and the state that it cites: all that an empty controller needs."""
        with suppress(Unknown), self.store.open(entry.lane.handle) as session:
            record = round_store.load(session, entry.round)
            setup, seal = record.setup, self.link_key.seal
            messages = [seal(SetupFrame(setup, record.number).pack(), SELF_CONTAINED)]
            cited = record.header.state_number(record.number)
            if cited != FROM_SETUP and entry.body == record.frame:
                state = StateFrame(setup.handle, setup.version, cited, record.cited_state)
                messages.append(seal(state.pack(), binding(setup, 0)))
            session.bandit.channels[setup.controller].meter.setup_bytes += sum(map(len, messages))
            session.save_channel(setup.controller)
            return messages
        return []

    def count_resent(self, lane: Lane, size_bytes: int) -> None:
        with suppress(Unknown), self.store.open(lane.handle) as session:
            session.bandit.channels[lane.peer].meter.resent_bytes += size_bytes
            session.save_channel(lane.peer)

    def refused(self, entry: Entry, refusal: Refusal, awaited: bool) -> None:
        with self.database.transaction() as transaction:
            if self.outbox.remove(transaction, entry.id):
                self.outbox.keep_refused(transaction, entry, str(refusal))
