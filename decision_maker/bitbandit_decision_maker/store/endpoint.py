"""The decision maker with its disk. Each change is one transaction, and time is an argument."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.round.record import Round, withdrawn_round
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_decision_maker.store import announcing, histories, intake, repairs, round_store
from bitbandit_decision_maker.store.announcing import Queued, announce
from bitbandit_decision_maker.store.bandit_store import BanditStore, Broken
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.sites import Sites
from bitbandit_decision_maker.store.tables import OUTBOX, PARTS
from bitbandit_protocol.errors import Conflict, Invalid, MissingState, Pruned, Refusal, Unknown
from bitbandit_protocol.link.control import (
    Bundle,
    Lack,
    PositionReport,
    read_answer,
)
from bitbandit_protocol.link.parts import PART_PREFIX
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import Report, Said
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding, wrong_tag
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards
from bitbandit_serving.clock import ClockWatch
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.storage.database import Database
from bitbandit_serving.storage.outbox import NO_ROUND, Entry, Lane

_log = logging.getLogger("bitbandit.store")
# A report for a busy bandit comes again later, and must not hold a thread until then.
_REPORT_PATIENCE_SECONDS = 2


class Played(NamedTuple):
    record: Round
    # Its frame's entry in the outbox, unless that has left.
    entry: Entry | None
    is_retry: bool


class DecisionMaker(DurableEndpoint):
    def __init__(
        self, data_dir: Path, controllers: Sequence[str], link_key: LinkKey, url: str | None = None
    ) -> None:
        self.database = Database(SCHEMA, data_dir, url)
        self.outbox, self.link_key = OUTBOX, link_key
        self.sites = Sites(self.database, controllers, link_key)
        self.store = BanditStore(self.database, link_key.tag_bytes)
        # By name: why a bandit cannot play in this run.
        self.faults: dict[str, str] = {}
        self.clock = ClockWatch()

    def key_for(self, peer: str) -> LinkKey:
        return self.sites.key_for(peer)

    def create(self, name: str, settings: Settings, now: float) -> Queued:
        self._check_budgets(settings.controller_bits)
        with self.store.create(name, with_seed(settings), now) as session:
            self.faults.pop(name, None)
            return self._open_channels(session)

    def configure(self, name: str, changes: Mapping[str, Any]) -> Queued:
        with self.store.open(name) as session:
            if "controller_bits" in changes:
                old = session.bandit.settings
                self._check_budgets(
                    old.changed(changes).controller_bits.keys() - old.controller_bits
                )
            self.resume_bandit(session)
            bases = {name: channel.setup for name, channel in session.bandit.channels.items()}
            setups = session.bandit.configure(changes, partial(round_store.unlearned, session))
            session.save_settings()
            queued = announce(session, list(setups.values()), bases) | self._open_channels(session)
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
            bandit = session.bandit
            if bandit.setups_for(bandit.settings) or set(self.sites.fixed) - bandit.channels.keys():
                self.resume_bandit(session)
                announce(session, list(bandit.configure({}).values()))
                self._open_channels(session)
        self.faults.pop(name, None)

    def resume_bandit(self, session: Session) -> None:
        if session.handle not in self.store.resumed:
            announcing.resume(session)
            self.store.resumed.add(session.handle)

    def delete(self, name: str) -> tuple[Queued, list[Setup]]:
        """Also returns the set-ups that were in force."""
        with self.store.erasing(name) as (transaction, setups):
            self.faults.pop(name, None)
            return announcing.retire(transaction, setups), setups

    def _check_budgets(self, controllers: Iterable[str]) -> None:
        for controller in controllers:
            self.sites.named(controller)

    def _open_channels(self, session: Session, *added_sites: str) -> Queued:
        """A site that was added hears of a bandit only with its first round of it."""
        bandit = session.bandit
        new = dict.fromkeys(
            n for n in (*self.sites.fixed, *added_sites) if n not in bandit.channels
        )
        return announce(session, [bandit.open_channel(n, session.stored.token) for n in new])

    def drop_queues(self, lanes: Iterable[Lane]) -> None:
        """Of sites that were removed. Their rounds are withdrawn."""
        for lane in lanes:
            while entry := self.next_entry(lane):
                self.refused(entry, Conflict(f"the site {lane.peer!r} was removed"))

    def decide(
        self,
        name: str,
        request: RoundRequest,
        idempotency_key: str | None,
        now: float,
        replacing: int = 0,
    ) -> Played:
        """Play a round. `replacing` is this call's own earlier round, if that was withdrawn."""
        controller = self.sites.named(request.controller)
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
                queued = self.outbox.of_round(transaction, lane, earlier.number)
                return Played(earlier, queued[-1] if queued else None, is_retry=True)
            if earlier and earlier.number != replacing:
                raise withdrawn_round(earlier.number)
            self.outbox.check_room(transaction, lane)
            self.resume_bandit(session)
            if controller not in bandit.channels:
                self._open_channels(session, controller)
            record = bandit.decide(request, now, partial(round_store.unlearned, session))
            if earlier:
                round_store.free_key(session, earlier.number)
            round_store.add(session, record, idempotency_key)
            session.save_channel(controller)
            entry, setup, number = None, record.setup, record.number
            if record.codebook_frame:
                self.outbox.put(transaction, lane, number, record.codebook_frame, binding(setup, 0))
            if not setup.external:
                for frame in record.prelude:
                    self.outbox.put(transaction, lane, number, frame, SELF_CONTAINED)
                bound_to = binding(setup, number)
                entry = self.outbox.put(
                    transaction, lane, number, record.frame, bound_to, decided_at=now, claim_at=now
                )
            round_store.prune(session, lane, now)
            return Played(record, entry, is_retry=False)

    def reward(self, name: str, number: int, given: GivenRewards, now: float) -> None:
        self.clock.note(now)
        with self.store.open(name) as session:
            record = round_store.load(session, number)
            word = Word.FINAL if given.final else Word.MORE_MAY_COME
            said = Said(given.spread(record.agents, record.ids), word, is_direct=True)
            intake.take_rewards(session, record, said, now)

    def receive(
        self, sealed: bytes, now: float, carried: bool = False, sender: str | None = None
    ) -> None:
        """Take a report. One that was `carried` by hand, or asks to merge, is never all lost."""
        self.clock.note(now)

        def is_from(site: str, bound_to: bytes = SELF_CONTAINED) -> bool:
            return sender in (None, site) and self.key_for(site).fits(sealed, bound_to)

        data = self.link_key.strip(sealed)
        if not (data.startswith(PART_PREFIX) or read_answer(data)):
            self._take_report(data, now, carried, is_from)
        elif not any(map(is_from, (*self.sites.fixed, *self.sites.added))):
            raise wrong_tag()
        elif data.startswith(PART_PREFIX):
            PARTS.take(self.database, data, partial(self._take_answer, now=now, is_from=is_from))
        else:
            self._take_answer(data, now, is_from)

    def _take_report(
        self, data: bytes, now: float, carried: bool, is_from: Callable[[str, bytes], bool]
    ) -> None:
        report, refusal = Report.read(data), None
        # Word that a round is closed needs no round to land on.
        harmless = (Unknown, Pruned) if report.closes else ()
        with (
            suppress(*harmless),
            self.store.open(report.handle, _REPORT_PATIENCE_SECONDS) as session,
        ):
            record = round_store.load(session, report.round)
            if not is_from(record.setup.controller, binding(record.setup, record.number)):
                raise wrong_tag()
            refusal = intake.take_report(session, record, report, carried or report.merges, now)
        if refusal:
            raise refusal

    def _take_answer(self, data: bytes, now: float, is_from: Callable[[str], bool]) -> None:
        """A site may speak only of its own rounds."""
        match answer := read_answer(data):
            case PositionReport() if is_from(answer.controller):
                with suppress(Unknown), self.store.open(answer.position.handle) as session:
                    histories.take_position(session, answer)
            case Lack():
                with suppress(Unknown), self.store.open(answer.handle) as session:
                    repairs.take_lack(session, answer, filter(is_from, session.bandit.channels))
            case Bundle():
                for report in answer.frames:
                    self._take_report(report, now, True, lambda site, _: is_from(site))
            case PositionReport():
                raise wrong_tag()
            case None:
                raise Invalid("these parts make a frame for a controller")

    def due_bandits(self, now: float) -> list[int]:
        with self.database.transaction() as transaction:
            return round_store.due_handles(transaction, self.clock.horizon(now))

    def tick(self, handle: int, now: float) -> None:
        """A few rounds to a transaction, so that other bandits can write in between."""
        numbers = [0]
        while numbers:
            numbers = []
            with suppress(Unknown), self.store.open(handle) as session:
                round_store.shorten_waits(session, now)
                for number in (numbers := round_store.due(session, now)):
                    record = round_store.load(session, number)
                    session.save_evidence(session.bandit.settle(record))
                    round_store.save_outcome(session, record)

    def repairs(self, entry: Entry, lack: MissingState) -> list[bytes] | Refusal:
        """An amendment is made good by the whole set-up, which is its entry's body."""
        frame = entry.body if entry.round == NO_ROUND and entry.messages != [entry.body] else b""
        with suppress(Unknown, Pruned), self.store.open(entry.lane.handle) as session:
            if not frame:
                record = round_store.load(session, entry.round)
                theirs = PositionReport.unpack(lack.position).position if lack.position else None
                if theirs and histories.holds_other_rounds(
                    session, entry.lane.peer, theirs, entry.round
                ):
                    return Conflict(histories.DIFFERENT_HISTORIES, lack.position)
                frame = repairs.basis_of(record)
            meter = session.bandit.channels[entry.lane.peer].meter
            meter.setup_bytes += len(frame) + self.link_key.tag_bytes
            session.save_channel(entry.lane.peer)
        return [self.key_for(entry.lane.peer).seal(frame, SELF_CONTAINED)] if frame else []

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
                    histories.give_up(session, entry, refusal)
                    if refusal.position:
                        theirs = PositionReport.unpack(refusal.position).position
                        histories.settle(session, entry.lane.peer, theirs)
        except Unknown:
            with self.database.transaction() as transaction:
                self.outbox.set_aside(transaction, entry, refusal)
