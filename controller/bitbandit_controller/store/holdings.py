"""What a controller holds of one bandit: its set-ups, states, frames and ids."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import sqlalchemy as sa

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.store.tables import (
    ROSTERS,
    STATE_LOG,
    departures,
    members,
    outcomes,
    rounds,
    setups,
    states,
)
from bitbandit_protocol.errors import Conflict
from bitbandit_protocol.link.checks import frame_digest
from bitbandit_protocol.link.control import (
    Position,
    PositionReport,
    read_control,
)
from bitbandit_protocol.link.frames import KEPT_STATE_ROUNDS
from bitbandit_protocol.link.rosters import Joiners, Members, RosterMark
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import unpack_state
from bitbandit_protocol.payloads.shared_round import State
from bitbandit_protocol.roster import Roster
from bitbandit_serving.storage.database import Transaction, matching
from bitbandit_serving.storage.outbox import Lane
from bitbandit_serving.storage.state_log import Newest

_STATE = sa.select(*states.c["packed", "logged_at"]).where(
    matching(states, "handle", "number", "setup_version")
)
_FRAME = sa.select(rounds.c.frame).where(matching(rounds, "handle", "number"))
_LATEST = sa.select(sa.func.max(rounds.c.number)).where(matching(rounds, "handle"))
_DELETE_BETWEEN = {
    table: table.delete().where(
        matching(table, "handle"),
        table.c.number > sa.bindparam("after"),
        table.c.number < sa.bindparam("before"),
    )
    for table in (states, rounds, outcomes, departures)
}
_DELETE_SETUP = setups.delete().where(matching(setups, "handle", "version"))
_ANY_BETWEEN = (
    sa.select(rounds.c.number)
    .where(matching(rounds, "handle"), rounds.c.number > sa.bindparam("after"))
    .where(rounds.c.number < sa.bindparam("before"))
    .limit(1)
)
_PLAYED = (
    sa.select(rounds.c.number)
    .where(matching(rounds, "handle"), rounds.c.number >= sa.bindparam("first"))
    .where(rounds.c.setup_version == sa.bindparam("version"))
    .limit(1)
)
_OLDEST_LOGGED = sa.select(sa.func.min(states.c.logged_at)).where(matching(states, "handle"))
_MEMBERS = sa.select(members.c.frame).where(matching(members, "handle", "number"))
_DROP_MEMBERS = members.delete().where(
    matching(members, "handle"),
    matching(members, "number") | (members.c.number < sa.bindparam("too_old")),
)
_GENERATIONS = sa.select(rounds.c.generation).where(matching(rounds, "handle")).distinct()


@dataclass
class Registered:
    receiver: Receiver
    pruned_through: int
    untold: int
    # The decision maker may have been restored since it took the rewards of rounds up to this one.
    doubted_through: int
    # The last state made, which on an ordered link is the one that the next frame cites.
    newest: tuple[int, int, State] | None = None
    newest_logged: Newest | None = None
    roster: Roster | None = None

    @property
    def setup(self) -> Setup:
        return self.receiver.setups[-1]

    def setup_version(self, version: int) -> Setup:
        return next(setup for setup in reversed(self.receiver.setups) if setup.version == version)


@dataclass(frozen=True)
class StoredHoldings:
    """One bandit's states and frames, inside one transaction."""

    transaction: Transaction
    held: Registered

    def state(self, setup: Setup, number: int) -> State | None:
        if (newest := self.held.newest) and newest[:2] == (setup.version, number):
            return newest[2]
        place = {"handle": setup.handle, "number": number, "setup_version": setup.version}
        if (row := self.transaction.row(_STATE, **place)) is None:
            return None
        packed, logged_at = row
        return unpack_state(
            setup, packed or STATE_LOG.read(self.transaction, self._lane, logged_at)
        )

    @property
    def _lane(self) -> Lane:
        return Lane("", self.held.setup.handle)

    def members(self, number: int) -> Members | None:
        frame = self.transaction.value(_MEMBERS, handle=self._lane.handle, number=number)
        message = frame and read_control(frame)
        return message if isinstance(message, Members) else None

    def keep_members(self, message: Members, frame: bytes) -> None:
        row = {"handle": message.handle, "number": message.round, "frame": frame}
        self.transaction.put(members, **row)

    def drop_members(self, number: int) -> None:
        """A round's, once it has come, and those whose frames are too late to be decoded."""
        too_old = self.held.receiver.highest_known - KEPT_STATE_ROUNDS
        self.transaction.write(
            _DROP_MEMBERS, handle=self._lane.handle, number=number, too_old=too_old
        )

    def roster(self, mark: RosterMark) -> Roster | None:
        known = self.held.roster
        roster = ROSTERS.reaching(self.transaction, self._lane.handle, mark, known)
        if roster and (not known or roster.mark.generation >= known.mark.generation):
            self.held.roster = roster
        return roster

    def keep_joiners(self, joiners: Joiners) -> None:
        """A roster that begins again is the moment to forget ids that no kept round has."""
        handle, generation = joiners.handle, joiners.before.generation
        assert joiners.ids, "reading them has checked that they are text"
        ROSTERS.add(self.transaction, joiners)
        if not joiners.before.size:
            used = {each for (each,) in self.transaction.rows(_GENERATIONS, handle=handle) if each}
            oldest = min({*used, generation})
            self.held.roster = None
            ROSTERS.keep_only(self.transaction, handle, lambda each: each >= oldest)
            self.transaction.write(
                _DELETE_BETWEEN[departures], handle=handle, after=0, before=oldest
            )

    def frame(self, number: int) -> bytes | None:
        handle = self.held.setup.handle
        frame: bytes | None = self.transaction.value(_FRAME, handle=handle, number=number)
        return frame

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        held, packed, logged_at = self.held, state.packed, None
        if state.fleet:
            oldest_needed = partial(self.transaction.value, _OLDEST_LOGGED, handle=setup.handle)
            held.newest_logged = STATE_LOG.append(
                self.transaction, self._lane, packed, held.newest_logged, oldest_needed
            )
            packed, logged_at = b"", held.newest_logged.position
        row = {"number": number, "setup_version": setup.version, "packed": packed}
        self.transaction.put(states, handle=setup.handle, logged_at=logged_at, **row)
        too_old = {"after": 0, "before": number - KEPT_STATE_ROUNDS}
        self.transaction.write(_DELETE_BETWEEN[states], handle=setup.handle, **too_old)
        self.held.newest = setup.version, number, state

    def latest_round(self) -> int | None:
        number: int | None = self.transaction.value(_LATEST, handle=self.held.setup.handle)
        return number

    def has_later_round_of_other_salt(self, number: int, salt: int) -> bool:
        latest = self.latest_round() or 0
        setup = self.held.receiver.setup_of(latest) if latest > number else None
        state = self.state(setup, latest) if setup else None
        return state is not None and state.salt != salt

    def position(self, disputed_round: int = 0) -> bytes:
        """Packed, to go with a refusal."""
        return PositionReport(
            self.own_position(), disputed_round, self.held.setup.controller
        ).pack()

    def own_position(self) -> Position:
        setup = self.held.setup
        # Numbers that a set-up skipped count as used, for their frames would be refused.
        last = max(self.latest_round() or 0, self.held.pruned_through, setup.first_round - 1)
        last_frame = frame_digest(self.frame(last))
        return Position(setup.handle, setup.token, setup.version, setup.digest, last, last_frame)

    def void_lost_history(self, setup: Setup) -> bool:
        """Drop the rounds that a new set-up says the decision maker no longer has. True if any."""
        assert setup.fork
        shared_through, digest, resumed_at, last_seen = setup.fork
        if frame_digest(self.frame(shared_through)) != digest:
            shared_through = 0
        span = {"handle": setup.handle, "after": shared_through, "before": resumed_at}
        is_proven = setup.external or self.own_position().frame_digest == last_seen
        holds_any = bool(self.transaction.rows(_ANY_BETWEEN, **span))
        if holds_any and not is_proven:
            # It may be a late copy, from a history that has itself been lost.
            raise Conflict(
                "this set-up would drop rounds that its sender has not seen", self.position()
            )
        for statement in _DELETE_BETWEEN.values():
            self.transaction.write(statement, **span)
        return holds_any

    def drop_unused_setups(self) -> None:
        """Those that no round was played under, and those whose rounds have all been pruned."""
        known, gone = self.held.receiver.setups, self.held.pruned_through + 1
        for setup, later in list(pairwise(known)):
            unplayed = later.first_round == setup.first_round and setup.fork in (None, later.fork)
            place = {"handle": setup.handle, "version": setup.version, "first": setup.first_round}
            # After a restore, a lost history's rounds may be held under an unexpected version.
            if (later.first_round <= gone or unplayed) and not self.transaction.rows(
                _PLAYED, **place
            ):
                self.transaction.write(_DELETE_SETUP, handle=setup.handle, version=setup.version)
                known.remove(setup)
