"""Which bandits this controller serves, and their set-ups and states."""

from bisect import insort

import sqlalchemy as sa

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.store.holdings import Registered, StoredHoldings
from bitbandit_controller.store.tables import (
    BANDIT_TABLES,
    OUTBOX,
    bandits,
    setups,
    states,
)
from bitbandit_protocol.errors import (
    Conflict,
    MissingState,
    Occupied,
    Retired,
    Unavailable,
    Unknown,
)
from bitbandit_protocol.limits import MAX_BANDITS
from bitbandit_protocol.link.control import (
    Position,
    PositionReport,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
)
from bitbandit_protocol.link.reading import stored_setup
from bitbandit_protocol.link.setup import Setup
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
_RETIRE, _SET_NONCES = (updating(bandits, ("handle",), name) for name in ("retired", "nonces"))
_NAME_RETIRED = updating(bandits, ("handle",), "name").where(bandits.c.name == "")
_NONCES = sa.select(bandits.c.nonces).where(matching(bandits, "handle"))
_SETUPS = sa.select(setups.c.frame).where(matching(setups, "handle")).order_by(setups.c.version)
_HIGHEST_STATE = sa.select(sa.func.max(states.c.number)).where(matching(states, "handle"))
_ERASE = [each.delete().where(matching(each, "handle")) for each in BANDIT_TABLES]
WAY_OUT = "carry its reports to the decision maker, and then the next round's messages here"
_NEW_ROW = {"pruned_through": 0, "untold": 0, "nonces": None}


def _stale(cause: str, handle: int, token: int, controller: str = "") -> Retired:
    return Retired(
        cause, PositionReport(Position(handle, token + 1, 0, 0, 0, 0), 0, controller).pack()
    )


class Registry:
    """Memory is a cache: `forget` it whenever a transaction that changed it fails."""

    def __init__(self) -> None:
        self._cache: dict[int, Registered] = {}
        self._handles: dict[str, int] = {}

    def forget(self) -> None:
        self._cache.clear()
        self._handles.clear()

    def handle_of(self, transaction: Transaction, name: str) -> int:
        if (handle := transaction.value(_HANDLE, name=name)) is None:
            self._handles.pop(name, None)
            raise Unknown(f"this controller has no bandit named {name!r:.80}")
        self._handles[name] = handle
        return int(handle)

    def cached_handle(self, name: str) -> int | None:
        """What `handle_of` last gave. It may be out of date."""
        return self._handles.get(name)

    def last_handle_of(self, transaction: Transaction, name: str) -> int:
        """That of the bandit with this name, or else of the last one to have had it."""
        handle = transaction.value(_LAST_HANDLE, name=name)
        return self.handle_of(transaction, name) if handle is None else int(handle)

    def name_if_retired(self, transaction: Transaction, setup: Setup) -> None:
        """A bandit that was retired before it was ever set up has no name to be found by."""
        transaction.write(_NAME_RETIRED, handle=setup.handle, name=setup.name)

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

    def set_up(self, transaction: Transaction, frame: SetupFrame) -> bool:
        """Returns whether it made any round void."""
        setup = frame.setup
        rivals = transaction.rows(_RIVALS, handle=setup.handle, name=setup.name)
        if any((token, retired) > (setup.token, 0) for _, token, retired in rivals):
            cause = f"the set-up is stale: bandit {setup.name!r} was deleted or replaced"
            raise _stale(cause, setup.handle, max(row[1] for row in rivals), setup.controller)
        if same := [handle for handle, token, _ in rivals if token == setup.token]:
            holdings = StoredHoldings(transaction, self.get(transaction, same[0]))
            return self._add_version(holdings, frame)
        for handle, _, retired in rivals:
            if not (retired or setup.external):
                self._refuse_unless_known(transaction, handle, 0)
        for handle, _, _ in rivals:
            self._retire(transaction, handle)
        if transaction.value(_COUNT) >= MAX_BANDITS:
            raise Unavailable(f"this controller already serves {MAX_BANDITS} bandits")
        row = {"name": setup.name, "token": setup.token, "retired": 0} | _NEW_ROW
        transaction.put(bandits, handle=setup.handle, **row)
        _save_setup(transaction, frame)
        return False

    def _add_version(self, holdings: StoredHoldings, frame: SetupFrame) -> bool:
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
        voids = bool(not same and setup.fork and holdings.void_lost_history(setup))
        if not same:
            insort(known, setup, key=lambda each: each.version)
        if not same or frame.current_round > held.receiver.highest_known:
            _save_setup(holdings.transaction, frame)
            held.receiver.highest_known = max(held.receiver.highest_known, frame.current_round)
            holdings.drop_unused_setups()
        return voids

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
            transaction.put(bandits, handle=frame.handle, **tombstone, **_NEW_ROW)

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
    transaction.put(setups, **row)
