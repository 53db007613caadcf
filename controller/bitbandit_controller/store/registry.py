"""Which bandits this controller serves, and their set-ups and states."""

from bisect import insort
from dataclasses import dataclass
from itertools import pairwise

import sqlalchemy as sa

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.store.tables import OUTBOX, bandits, outcomes, rounds, setups, states
from bitbandit_protocol.errors import Conflict, MissingState, Occupied, Pruned, Unavailable, Unknown
from bitbandit_protocol.limits import MAX_BANDITS
from bitbandit_protocol.link.checks import frame_digest
from bitbandit_protocol.link.control import (
    Position,
    PositionReport,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
)
from bitbandit_protocol.link.frames import KEPT_STATE_ROUNDS
from bitbandit_protocol.link.reading import stored_setup
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import unpack_state
from bitbandit_protocol.payloads.shared_round import State
from bitbandit_serving.storage.database import Transaction, matching, updating

_REMEMBERED_NONCES = 16
_LIVE = bandits.c.retired == 0
_HANDLE = sa.select(bandits.c.handle).where(matching(bandits, "name"), _LIVE)
_LAST_HANDLE = (
    sa.select(bandits.c.handle)
    .where(matching(bandits, "name"))
    .order_by(bandits.c.retired, bandits.c.token.desc())
    .limit(1)
)
_COUNT = sa.select(sa.func.count()).where(_LIVE)
_BANDIT = sa.select(*bandits.c["name", "token", "retired", "pruned_through", "untold"]).where(
    matching(bandits, "handle")
)
_RIVALS = sa.select(*bandits.c["handle", "token", "retired"]).where(
    matching(bandits, "handle") | matching(bandits, "name")
)
_UPDATE_BANDIT, _INSERT_BANDIT = updating(bandits, ("handle",)), bandits.insert()
_RETIRE, _SET_NONCES = (updating(bandits, ("handle",), name) for name in ("retired", "nonces"))
_NONCES = sa.select(bandits.c.nonces).where(matching(bandits, "handle"))
_SETUPS = sa.select(setups.c.frame).where(matching(setups, "handle")).order_by(setups.c.version)
_UPDATE_SETUP, _INSERT_SETUP = updating(setups, ("handle", "version")), setups.insert()
_DELETE_SETUP = setups.delete().where(matching(setups, "handle", "version"))
_STATE = sa.select(states.c.packed).where(matching(states, "handle", "number", "setup_version"))
_FRAME = sa.select(rounds.c.frame).where(matching(rounds, "handle", "number"))
_HIGHEST_STATE = sa.select(sa.func.max(states.c.number)).where(matching(states, "handle"))
_LATEST = sa.select(sa.func.max(rounds.c.number)).where(matching(rounds, "handle"))
_UPDATE_STATE, _INSERT_STATE = updating(states, ("handle", "number")), states.insert()
_DELETE_BETWEEN = {
    table: table.delete().where(
        matching(table, "handle"),
        table.c.number > sa.bindparam("after"),
        table.c.number < sa.bindparam("before"),
    )
    for table in (states, rounds, outcomes)
}
_ERASE = [
    each.delete().where(matching(each, "handle")) for each in (setups, states, rounds, outcomes)
]
WAY_OUT = "carry its reports to the decision maker, and then the new setup_frame here"
_NEW_ROW = {"pruned_through": 0, "untold": 0, "nonces": None}


@dataclass
class Registered:
    receiver: Receiver
    pruned_through: int
    untold: int
    # The decision maker may have been restored since it took the rewards of rounds up to this one.
    doubted_through: int
    # The last state made, which on an ordered link is the one that the next frame cites.
    newest: tuple[int, int, State] | None = None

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
        packed = self.transaction.value(_STATE, **place)
        return None if packed is None else unpack_state(setup, packed)

    def frame(self, number: int) -> bytes | None:
        handle = self.held.setup.handle
        frame: bytes | None = self.transaction.value(_FRAME, handle=handle, number=number)
        return frame

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        row = {"number": number, "setup_version": setup.version, "packed": state.packed}
        self.transaction.put(_UPDATE_STATE, _INSERT_STATE, handle=setup.handle, **row)
        too_old = {"after": 0, "before": number - KEPT_STATE_ROUNDS}
        self.transaction.write(_DELETE_BETWEEN[states], handle=setup.handle, **too_old)
        self.held.newest = setup.version, number, state

    def latest_round(self) -> int | None:
        number: int | None = self.transaction.value(_LATEST, handle=self.held.setup.handle)
        return number

    def has_later_round_of_other_salt(self, setup: Setup, number: int, salt: int) -> bool:
        latest = self.latest_round() or 0
        state = self.state(setup, latest) if latest > number else None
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

    def void_lost_history(self, setup: Setup) -> None:
        """Drop the rounds that a new set-up says the decision maker no longer has."""
        assert setup.fork
        shared_through, digest, resumed_at = setup.fork
        if frame_digest(self.frame(shared_through)) != digest:
            shared_through = 0
        for statement in _DELETE_BETWEEN.values():
            span = {"after": shared_through, "before": resumed_at}
            self.transaction.write(statement, handle=setup.handle, **span)

    def drop_unused_setups(self) -> None:
        """Those that no round was played under, and those whose rounds have all been pruned."""
        known, gone = self.held.receiver.setups, self.held.pruned_through + 1
        for setup, later in list(pairwise(known)):
            unplayed = later.first_round == setup.first_round and setup.fork in (None, later.fork)
            if later.first_round <= gone or unplayed:
                self.transaction.write(_DELETE_SETUP, handle=setup.handle, version=setup.version)
                known.remove(setup)


def _stale(cause: str, handle: int, token: int, controller: str = "") -> Pruned:
    return Pruned(
        cause, PositionReport(Position(handle, token + 1, 0, 0, 0, 0), 0, controller).pack()
    )


class Registry:
    """Memory is a cache: `forget` it whenever a transaction that changed it fails."""

    def __init__(self) -> None:
        self._cache: dict[int, Registered] = {}

    def forget(self) -> None:
        self._cache.clear()

    def handle_of(self, transaction: Transaction, name: str) -> int:
        if (handle := transaction.value(_HANDLE, name=name)) is None:
            raise Unknown(f"this controller has no bandit named {name!r:.80}")
        return int(handle)

    def last_handle_of(self, transaction: Transaction, name: str) -> int:
        """That of the bandit with this name, or else of the last one to have had it."""
        handle = transaction.value(_LAST_HANDLE, name=name)
        return self.handle_of(transaction, name) if handle is None else int(handle)

    def get(self, transaction: Transaction, handle: int) -> Registered:
        if held := self._cache.get(handle):
            return held
        if (row := transaction.row(_BANDIT, handle=handle)) is None:
            raise MissingState(f"this controller has no set-up for the bandit with handle {handle}")
        name, token, retired, pruned_through, untold = row
        if retired:
            cause = f"the frame is stale: its bandit {name!r} was deleted or replaced"
            raise _stale(cause, handle, token)
        known = [stored_setup(frame) for (frame,) in transaction.rows(_SETUPS, handle=handle)]
        highest = transaction.value(_HIGHEST_STATE, handle=handle) or 0
        highest = max(highest, *(frame.current_round for frame in known))
        receiver = Receiver([frame.setup for frame in known], highest)
        held = self._cache[handle] = Registered(receiver, pruned_through, untold, highest)
        return held

    def set_up(self, transaction: Transaction, frame: SetupFrame) -> None:
        setup = frame.setup
        rivals = transaction.rows(_RIVALS, handle=setup.handle, name=setup.name)
        if any((token, retired) > (setup.token, 0) for _, token, retired in rivals):
            cause = f"the set-up is stale: bandit {setup.name!r} was deleted or replaced"
            raise _stale(cause, setup.handle, max(row[1] for row in rivals), setup.controller)
        if same := [handle for handle, token, _ in rivals if token == setup.token]:
            self._add_version(StoredHoldings(transaction, self.get(transaction, same[0])), frame)
            return
        for handle, _, retired in rivals:
            if not (retired or setup.external):
                self._refuse_unless_known(transaction, handle, 0)
        for handle, _, _ in rivals:
            self._retire(transaction, handle)
        if transaction.value(_COUNT) >= MAX_BANDITS:
            raise Unavailable(f"this controller already serves {MAX_BANDITS} bandits")
        row = {"name": setup.name, "token": setup.token, "retired": 0} | _NEW_ROW
        transaction.put(_UPDATE_BANDIT, _INSERT_BANDIT, handle=setup.handle, **row)
        _save_setup(transaction, frame)

    def _add_version(self, holdings: StoredHoldings, frame: SetupFrame) -> None:
        setup, held = frame.setup, holdings.held
        known, ours = held.receiver.setups, held.setup
        if (ours.handle, ours.name, ours.controller) != (
            setup.handle,
            setup.name,
            setup.controller,
        ):
            raise Conflict(f"this controller is {ours.controller!r} for {ours.name!r}")
        same = [each for each in known if each.version == setup.version]
        # A decision maker that has reached a later version's rounds without it has lost it.
        overtaken = any(
            s.version > setup.version and s.first_round <= frame.current_round for s in known
        )
        reuses_rounds = (
            not same
            and setup.version > ours.version
            and (setup.first_round <= holdings.own_position().last_round)
        )
        if same not in ([], [setup]) or overtaken or reuses_rounds:
            cause = "this controller holds a set-up or rounds that contradict this set-up"
            raise Conflict(f"{cause}; {WAY_OUT}", holdings.position())
        if not same:
            insort(known, setup, key=lambda each: each.version)
            if setup.fork:
                holdings.void_lost_history(setup)
        if not same or frame.current_round > held.receiver.highest_known:
            _save_setup(holdings.transaction, frame)
            held.receiver.highest_known = max(held.receiver.highest_known, frame.current_round)
            holdings.drop_unused_setups()

    def resume(self, transaction: Transaction, frame: ResumeFrame) -> None:
        """Refuse a decision maker that has started from a copy older than this controller's."""
        theirs = frame.position
        if (row := transaction.row(_BANDIT, handle=theirs.handle)) is None or row[1] < theirs.token:
            return
        if row[1] > theirs.token:
            raise _stale("the frame is stale: its bandit was replaced", theirs.handle, row[1])
        holdings = StoredHoldings(transaction, self.get(transaction, theirs.handle))
        holdings.held.doubted_through = holdings.held.receiver.highest_known
        seen, nonce = (
            transaction.value(_NONCES, handle=theirs.handle) or b"",
            frame.nonce.to_bytes(8),
        )
        if nonce in seen:
            return
        ours = holdings.own_position()
        if ours.is_ahead_of(theirs):
            raise Conflict(
                "this controller has played on past the decision maker", holdings.position()
            )
        nonces = (seen + nonce)[-8 * _REMEMBERED_NONCES :]
        transaction.write(_SET_NONCES, handle=theirs.handle, nonces=nonces)

    def retire(self, transaction: Transaction, frame: RetireFrame) -> None:
        row = transaction.row(_BANDIT, handle=frame.handle)
        if row is None or row[1] == frame.token:
            if row and not row[2] and frame.frame_digest is not None:
                self._refuse_unless_known(transaction, frame.handle, frame.frame_digest)
            self._retire(transaction, frame.handle)
            tombstone = {"name": row[0] if row else "", "token": frame.token, "retired": 1}
            transaction.put(
                _UPDATE_BANDIT, _INSERT_BANDIT, handle=frame.handle, **tombstone, **_NEW_ROW
            )

    def _refuse_unless_known(self, transaction: Transaction, handle: int, last_frame: int) -> None:
        """Rounds are erased only by a sender who shows that it has seen the last of them."""
        holdings = StoredHoldings(transaction, self.get(transaction, handle))
        if holdings.own_position().frame_digest not in (0, last_frame):
            cause = "this would erase rounds, so it needs a retire frame that cites the last one"
            raise Occupied(cause, holdings.position())

    def _retire(self, transaction: Transaction, handle: int) -> None:
        transaction.write(_RETIRE, handle=handle, retired=1)
        for statement in _ERASE:
            transaction.write(statement, handle=handle)
        OUTBOX.drop(transaction, handle)
        self._cache.pop(handle, None)


def _save_setup(transaction: Transaction, frame: SetupFrame) -> None:
    row = {"handle": frame.setup.handle, "version": frame.setup.version, "frame": frame.pack()}
    transaction.put(_UPDATE_SETUP, _INSERT_SETUP, **row)
