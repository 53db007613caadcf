"""Which bandits this controller serves, and their set-ups and states."""

from dataclasses import dataclass

import sqlalchemy as sa

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.store.tables import OUTBOX, bandits, outcomes, rounds, setups, states
from bitbandit_protocol.errors import Conflict, MissingState, Pruned, Unavailable, Unknown
from bitbandit_protocol.limits import MAX_BANDITS
from bitbandit_protocol.link.control import RetireFrame, SetupFrame
from bitbandit_protocol.link.frames import KEPT_STATE_ROUNDS
from bitbandit_protocol.link.reading import stored_setup
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import unpack_state
from bitbandit_protocol.payloads.shared_round import State
from bitbandit_serving.storage.database import Transaction, matching, updating

_LIVE = bandits.c.retired == 0
_HANDLE = sa.select(bandits.c.handle).where(matching(bandits, "name"), _LIVE)
_HANDLES = sa.select(bandits.c.handle).where(_LIVE)
_BANDIT = bandits.select().where(matching(bandits, "handle"))
_RIVALS = bandits.select().where(matching(bandits, "handle") | matching(bandits, "name"))
_UPDATE_BANDIT, _INSERT_BANDIT = updating(bandits, ("handle",)), bandits.insert()
_RETIRE = updating(bandits, ("handle",), "retired")
_SETUPS = sa.select(setups.c.frame).where(matching(setups, "handle")).order_by(setups.c.version)
_UPDATE_SETUP, _INSERT_SETUP = updating(setups, ("handle", "version")), setups.insert()
_STATE = sa.select(states.c.packed).where(matching(states, "handle", "number", "setup_version"))
_FRAME = sa.select(rounds.c.frame).where(matching(rounds, "handle", "number"))
_HIGHEST_STATE = sa.select(sa.func.max(states.c.number)).where(matching(states, "handle"))
_UPDATE_STATE, _INSERT_STATE = updating(states, ("handle", "number")), states.insert()
_PRUNE_STATES = states.delete().where(
    matching(states, "handle"), states.c.number < sa.bindparam("below")
)
_ERASE = [
    each.delete().where(matching(each, "handle")) for each in (setups, states, rounds, outcomes)
]


@dataclass
class Registered:
    receiver: Receiver
    pruned_through: int
    # The last state made, which on an ordered link is the one that the next frame cites.
    newest: tuple[int, int, State] | None = None

    @property
    def setup(self) -> Setup:
        return self.receiver.setups[-1]

    def setup_version(self, version: int) -> Setup:
        return next(setup for setup in reversed(self.receiver.setups) if setup.version == version)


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

    def get(self, transaction: Transaction, handle: int) -> Registered:
        if handle not in self._cache:
            if (row := transaction.row(_BANDIT, handle=handle)) is None:
                raise MissingState(
                    f"this controller has no set-up for the bandit with handle {handle}"
                )
            _, name, _, retired, pruned_through = row
            if retired:
                raise Pruned(f"the frame is stale: its bandit {name!r} was deleted or replaced")
            known = [stored_setup(frame) for (frame,) in transaction.rows(_SETUPS, handle=handle)]
            highest = transaction.value(_HIGHEST_STATE, handle=handle) or 0
            highest = max(highest, *(frame.current_round for frame in known))
            receiver = Receiver([frame.setup for frame in known], highest)
            self._cache[handle] = Registered(receiver, pruned_through)
        return self._cache[handle]

    def set_up(self, transaction: Transaction, frame: SetupFrame) -> None:
        setup = frame.setup
        rivals = transaction.rows(_RIVALS, handle=setup.handle, name=setup.name)
        for handle, _, token, retired, _ in rivals:
            if token > setup.token or (token == setup.token and retired):
                raise Pruned(f"the set-up is stale: bandit {setup.name!r} was deleted or replaced")
            if token == setup.token and not self._is_news(self.get(transaction, handle), frame):
                return
        for handle, _, token, _, _ in rivals:
            if token < setup.token:
                self._retire(transaction, handle)
        if all(token < setup.token for _, _, token, _, _ in rivals):
            if len(transaction.rows(_HANDLES)) >= MAX_BANDITS:
                raise Unavailable(f"this controller already serves {MAX_BANDITS} bandits")
            row = {"name": setup.name, "token": setup.token, "retired": 0, "pruned_through": 0}
            transaction.put(_UPDATE_BANDIT, _INSERT_BANDIT, handle=setup.handle, **row)
        row = {"version": setup.version, "frame": frame.pack()}
        transaction.put(_UPDATE_SETUP, _INSERT_SETUP, handle=setup.handle, **row)
        self._cache.pop(setup.handle, None)

    def _is_news(self, held: Registered, frame: SetupFrame) -> bool:
        setup = frame.setup
        same = [each for each in held.receiver.setups if each.version == setup.version]
        ours = (held.setup.handle, held.setup.name, held.setup.controller)
        if ours != (setup.handle, setup.name, setup.controller) or same not in ([], [setup]):
            raise Conflict(
                f"this controller is {held.setup.controller!r} for {held.setup.name!r}, "
                "and holds a set-up that contradicts this one"
            )
        return not same or frame.current_round > held.receiver.highest_known

    def retire(self, transaction: Transaction, frame: RetireFrame) -> None:
        row = transaction.row(_BANDIT, handle=frame.handle)
        if row is None or row[2] == frame.token:
            self._retire(transaction, frame.handle)
            tombstone = {"token": frame.token, "retired": 1, "pruned_through": 0}
            name = row[1] if row else ""
            transaction.put(
                _UPDATE_BANDIT, _INSERT_BANDIT, handle=frame.handle, name=name, **tombstone
            )

    def _retire(self, transaction: Transaction, handle: int) -> None:
        transaction.write(_RETIRE, handle=handle, retired=1)
        for statement in _ERASE:
            transaction.write(statement, handle=handle)
        OUTBOX.drop(transaction, handle)
        self._cache.pop(handle, None)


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
        frame: bytes | None = self.transaction.value(
            _FRAME, handle=self.held.setup.handle, number=number
        )
        return frame

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        row = {"number": number, "setup_version": setup.version, "packed": state.packed}
        self.transaction.put(_UPDATE_STATE, _INSERT_STATE, handle=setup.handle, **row)
        self.transaction.write(_PRUNE_STATES, handle=setup.handle, below=number - KEPT_STATE_ROUNDS)
        self.held.newest = setup.version, number, state
