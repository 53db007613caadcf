"""The decision maker with its disk. Each method is one transaction, and time is an argument."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.record import Round, withdrawn_round
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_decision_maker.store import histories, intake, round_store
from bitbandit_decision_maker.store.bandit_store import BanditStore, Broken
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.errors import Conflict, Invalid, MissingState, Pruned, Refusal, Unknown
from bitbandit_protocol.link.control import (
    POSITION_PREFIX,
    Position,
    PositionReport,
    RetireFrame,
    SetupFrame,
    StateFrame,
)
from bitbandit_protocol.link.frames import FROM_SETUP
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import RewardList, reward_array
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.database import Database, Transaction
from bitbandit_serving.storage.outbox import NO_ROUND, Entry, Lane

_log = logging.getLogger("bitbandit.store")
# The last entry that a change queued in each lane.
Queued = dict[Lane, int]
# A report for a busy bandit comes again later, and must not hold a thread until then.
_REPORT_PATIENCE_SECONDS = 2
_DIFFERENT_HISTORIES = "the controller holds rounds that the decision maker does not"


class Played(NamedTuple):
    record: Round
    # Its frame's entry in the outbox, unless that has left.
    entry_id: int | None
    is_retry: bool


class DecisionMaker(DurableEndpoint):
    def __init__(
        self, data_dir: Path, controllers: Sequence[str], link_key: LinkKey, url: str | None = None
    ) -> None:
        self.database = Database(SCHEMA, data_dir, url)
        self.outbox, self.link_key = OUTBOX, link_key
        self.controllers = list(controllers) or [DEFAULT_CONTROLLER]
        self.store = BanditStore(self.database, link_key.tag_bytes)
        # By name: why a bandit cannot play in this run.
        self.faults: dict[str, str] = {}

    def create(self, name: str, settings: Settings, now: float) -> Queued:
        self._check_budgets(settings.controller_bits)
        with self.store.create(name, with_seed(settings), now) as session:
            self.faults.pop(name, None)
            return self._open_channels(session)

    def configure(self, name: str, changes: Mapping[str, Any]) -> Queued:
        with self.store.open(name) as session:
            if "controller_bits" in changes:
                self._check_budgets(session.bandit.settings.changed(changes).controller_bits)
            resumes = self._resume_frames(session)
            setups = session.bandit.configure(changes, partial(round_store.unlearned, session))
            self._queue_resumes(session, resumes)
            session.save_settings()
            queued = self.announce(session, list(setups.values())) | self._open_channels(session)
        self.faults.pop(name, None)
        return queued

    def resume(self) -> None:
        """Bring bandits in line with this run: a new release, controller or link key."""
        for name in self.store.names():
            try:
                self._align(name)
            except Refusal as refusal:
                self.faults[name] = str(refusal)
                _log.error("a bandit cannot play", extra={"bandit": name, "reason": str(refusal)})

    def _align(self, name: str) -> None:
        with self.store.open(name) as session:
            resumes, setups = self._resume_frames(session), session.bandit.configure({})
            if setups or set(self.controllers) - session.bandit.channels.keys():
                self._queue_resumes(session, resumes)
                self.announce(session, list(setups.values()))
                self._open_channels(session)
        self.faults.pop(name, None)

    def _resume_frames(self, session: Session) -> dict[str, bytes]:
        """What must go before this process sends anything new: it may run on an older copy."""
        if session.handle in self.store.resumed or session.bandit.settings.delivery != "push":
            return {}
        return {name: histories.resume_frame(session, name) for name in session.bandit.channels}

    def _queue_resumes(self, session: Session, frames: dict[str, bytes]) -> None:
        for controller, frame in frames.items():
            self._queue_control(session, controller, frame)
        self.store.resumed.add(session.handle)

    def greet(self, session: Session) -> None:
        """Tell each controller at once where a bandit stands, and of its set-up."""
        self._queue_resumes(session, resumes := self._resume_frames(session))
        for controller in resumes:
            setup = session.bandit.channels[controller].setup
            self._queue_control(
                session, controller, SetupFrame(setup, session.bandit.next_round - 1).pack()
            )

    def delete(self, name: str) -> Queued:
        with self.store.erasing(name) as (transaction, setups):
            self.faults.pop(name, None)
            return self.retire(transaction, setups)

    def retire(self, transaction: Transaction, setups: list[Setup]) -> Queued:
        queued = {}
        for setup in (each for each in setups if not each.external):
            lane, frame = (
                Lane(setup.controller, setup.handle),
                RetireFrame(setup.handle, setup.token),
            )
            queued[lane] = self.outbox.put(
                transaction, lane, NO_ROUND, frame.pack(), SELF_CONTAINED
            )
        return queued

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
        queued: Queued = {}
        for setup in setups:
            session.save_setup(setup)
            frame = SetupFrame(setup, session.bandit.next_round - 1).pack()
            queued |= self._queue_control(session, setup.controller, frame)
        return queued

    def _queue_control(self, session: Session, controller: str, frame: bytes) -> Queued:
        channel, lane = session.bandit.channels[controller], Lane(controller, session.handle)
        channel.meter.setup_bytes += len(frame) + self.link_key.tag_bytes
        session.save_channel(controller)
        if channel.setup.external:
            return {}
        return {lane: self.outbox.put(session.transaction, lane, NO_ROUND, frame, SELF_CONTAINED)}

    def decide(
        self,
        name: str,
        request: RoundRequest,
        idempotency_key: str | None,
        now: float,
        replacing: int = 0,
    ) -> Played:
        """Play a round. `replacing` is this call's own earlier round, if that was withdrawn."""
        controller = self.controller_named(request.controller)
        if name in self.faults:
            self._align(name)
        with self.store.open(name) as session:
            bandit, transaction = session.bandit, session.transaction
            lane = Lane(controller, session.handle)
            earlier = (
                round_store.earlier_try(session, idempotency_key, request)
                if idempotency_key
                else None
            )
            if earlier and not earlier.withdrawn:
                entry_id = self.outbox.last_of_round(transaction, lane, earlier.number)
                return Played(earlier, entry_id, is_retry=True)
            if earlier and earlier.number != replacing:
                raise withdrawn_round(earlier.number)
            self.outbox.check_room(transaction, lane)
            resumes = self._resume_frames(session)
            if controller not in bandit.channels:
                self._open_channels(session)
            record = bandit.decide(request, now, partial(round_store.unlearned, session))
            self._queue_resumes(session, resumes)
            if earlier:
                round_store.free_key(session, earlier.number)
            round_store.add(session, record, idempotency_key)
            session.save_channel(controller)
            entry_id, setup, number = None, record.setup, record.number
            if record.codebook_frame:
                self.outbox.put(transaction, lane, number, record.codebook_frame, binding(setup, 0))
            if not setup.external:
                bound_to = binding(setup, number)
                entry_id = self.outbox.put(transaction, lane, number, record.frame, bound_to)
            round_store.prune(session, lane, now)
            return Played(record, entry_id, is_retry=False)

    def reward(
        self, name: str, number: int, rewards: RewardList, agents: Sequence[int] | None, now: float
    ) -> None:
        with self.store.open(name) as session:
            record = round_store.load(session, number)
            intake.take_rewards(session, record, reward_array(rewards, agents, record.agents), now)
            session.save_channel(record.setup.controller)

    def receive(self, sealed: bytes, now: float, carried: bool = False) -> None:
        """Take a report. One that was `carried` by hand, or asks to merge, is never all lost."""
        data = self.link_key.strip(sealed)
        if data.startswith(POSITION_PREFIX):
            self.link_key.verify(sealed, SELF_CONTAINED)
            self._take_position(PositionReport.unpack(data))
            return
        report, disputed = Report.read(data), 0
        # Word that a round is closed needs no round to land on.
        harmless = (Unknown, Pruned) if report.closes else ()
        try:
            with (
                suppress(*harmless),
                self.store.open(report.handle, _REPORT_PATIENCE_SECONDS) as session,
            ):
                record = round_store.load(session, report.round)
                self.link_key.verify(sealed, binding(record.setup, record.number))
                disputed = intake.take_report(
                    session, record, report, carried or report.merges, now
                )
                if report.commits:
                    round_store.unstage(session, report.round)
        except (Conflict, Invalid):
            if report.commits:
                with self.store.open(report.handle) as session:
                    round_store.unstage(session, report.round)
            raise
        if disputed:
            raise Conflict(f"{disputed} agents already had other rewards; the rest were counted")

    def _take_position(self, report: PositionReport) -> None:
        with suppress(Unknown), self.store.open(report.position.handle) as session:
            channel = session.bandit.channels.get(report.controller)
            if not (channel and channel.setup.external):
                return
            if histories.lacks_only_a_state(session, report):
                channel.restart(channel.setup)
                session.save_channel(report.controller)
            elif not histories.is_settled(channel.setup, report.position):
                self._settle_histories(session, report.controller, report.position)

    def _settle_histories(self, session: Session, controller: str, theirs: Position) -> None:
        _log.warning(
            "the ends' histories differ", extra={"bandit": session.bandit.name, "peer": controller}
        )
        transaction, lane = session.transaction, Lane(controller, session.handle)
        while entries := self.outbox.first(transaction, lane, 64):
            for entry in entries:
                self._give_up(
                    session,
                    entry,
                    withdrawn_round(entry.round) if entry.round else Conflict(_DIFFERENT_HISTORIES),
                )
        self.announce(session, [histories.start_again(session, controller, theirs)])

    def _give_up(self, session: Session, entry: Entry, refusal: Refusal) -> None:
        self.outbox.set_aside(session.transaction, entry, refusal)
        round_store.withdraw(session, entry.lane.peer, entry.round, entry.round)

    def due_bandits(self, now: float) -> list[int]:
        with self.database.transaction() as transaction:
            return round_store.due_handles(transaction, now)

    def tick(self, handle: int, now: float) -> None:
        """A few rounds to a transaction, so that other bandits can write in between."""
        numbers = [0]
        while numbers:
            numbers = []
            with suppress(Unknown), self.store.open(handle) as session:
                for number in (numbers := round_store.due(session, now)):
                    record = round_store.load(session, number)
                    session.save_evidence(session.bandit.settle(record))
                    round_store.save_outcome(session, record)

    def repairs(self, entry: Entry, lack: MissingState) -> list[bytes] | Refusal:
        """The round's set-up and the state that it cites: all that an empty controller needs."""
        with suppress(Unknown, Pruned), self.store.open(entry.lane.handle) as session:
            record = round_store.load(session, entry.round)
            setup, seal = record.setup, self.link_key.seal
            if lack.position:
                theirs = PositionReport.unpack(lack.position).position
                if histories.holds_other_rounds(session, setup.controller, theirs, record.number):
                    return Conflict(_DIFFERENT_HISTORIES, lack.position)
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
        with suppress(Unknown, Broken), self.store.open(lane.handle) as session:
            if channel := session.bandit.channels.get(lane.peer):
                channel.meter.resent_bytes += size_bytes
                session.save_channel(lane.peer)

    def refused(self, entry: Entry, refusal: Refusal) -> None:
        try:
            with self.store.open(entry.lane.handle) as session:
                if entry.id in (
                    each.id for each in self.outbox.first(session.transaction, entry.lane)
                ):
                    self._give_up(session, entry, refusal)
                    if refusal.position:
                        theirs = PositionReport.unpack(refusal.position).position
                        self._settle_histories(session, entry.lane.peer, theirs)
        except Unknown:
            with self.database.transaction() as transaction:
                self.outbox.set_aside(transaction, entry, refusal)
