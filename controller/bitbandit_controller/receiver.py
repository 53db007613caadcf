"""One bandit at the controller: a plain object with no socket, clock or file."""

from dataclasses import dataclass
from typing import Protocol

from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.errors import Conflict, MissingIds, MissingMembers, MissingState, Pruned
from bitbandit_protocol.link.control import StateFrame
from bitbandit_protocol.link.frames import FROM_SETUP, AgentsAre, Header, Kind
from bitbandit_protocol.link.rosters import Members, RosterMark
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.carrying import can_carry, carried
from bitbandit_protocol.payloads.decoding import decode, first_state, unpack_state
from bitbandit_protocol.payloads.shared_round import SharedRound, State
from bitbandit_protocol.roster import Roster, RoundIds

_UNPLACED = (
    "the frame is damaged, or builds on a set-up or a state that this controller lacks; "
    "send it all of the round's messages, or the bandit's setup_frame"
)


class Disputed(Exception):
    """A sound frame came for a round that already has another."""

    def __init__(self, number: int) -> None:
        self.number = number


class Holdings(Protocol):
    """What a controller has kept of one bandit."""

    def state(self, setup: Setup, number: int) -> State | None: ...

    def frame(self, number: int) -> bytes | None: ...

    def keep_state(self, setup: Setup, number: int, state: State) -> None: ...

    def members(self, number: int) -> Members | None: ...

    def roster(self, mark: RosterMark) -> Roster | None: ...


@dataclass
class Receiver:
    """`setups` are oldest first. `highest_known` is the anchor for rounds' low bits."""

    setups: list[Setup]
    highest_known: int = 0

    def setup_of(self, round_number: int) -> Setup | None:
        return next((s for s in reversed(self.setups) if s.first_round <= round_number), None)

    def install(self, message: StateFrame, held: Holdings) -> None:
        """Keep a whole state that was sent."""
        setup = next((s for s in self.setups if s.version == message.setup_version), None)
        if setup is None or self.setup_of(max(message.number, setup.first_round)) is not setup:
            raise MissingState(f"state {message.number} needs a set-up that is not here")
        state, known = unpack_state(setup, message.packed_state), held.state(setup, message.number)
        if known is not None and known.packed != state.packed:
            raise Conflict(f"state {message.number} is already known, and is different")
        held.keep_state(setup, message.number, state)
        self.highest_known = max(self.highest_known, message.number)

    def place(self, header: Header, frame: bytes, held: Holdings) -> SharedRound | int:
        """Find the round that a frame is for. An exact repeat gives only the round's number."""
        refusal = MissingState(_UNPLACED)
        for number in header.possible_rounds(self.highest_known):
            if (known := held.frame(number)) == frame:
                return number
            try:
                shared = self._basis(header, frame, number, held)
            except MissingMembers as lack:
                shared, refusal = None, lack
            if shared and known is None:
                self._refuse_if_void(number)
                _ids(shared, held)
                return shared
            if shared:
                raise Disputed(number)
        raise refusal

    def _refuse_if_void(self, number: int) -> None:
        forks = (setup.fork for setup in self.setups if setup.fork)
        if any(fork.shared_round < number < fork.resumed_at for fork in forks):
            raise Pruned(f"round {number} was withdrawn when the decision maker was restored")

    def _basis(
        self, header: Header, frame: bytes, number: int, held: Holdings
    ) -> SharedRound | None:
        """What the frame was built on, if it is for this round and the controller has that."""
        if (setup := self.setup_of(number)) is None:
            return None
        cited = header.state_number(number)
        state = first_state(setup) if cited == FROM_SETUP else self._state(setup, cited, held)
        if state is None or not (header.citation.agents or state.agents):
            return None
        citation, members = header.citation, None
        if citation.agents_are == AgentsAre.MEMBERS and (members := held.members(number)) is None:
            raise MissingMembers("the message that says which ids are in this round has not come")
        shared = SharedRound.of(setup, number, state, citation, header.size_bytes, members)
        return shared if header.was_built_on(frame, shared.context, setup.version) else None

    def _state(self, setup: Setup, number: int, held: Holdings) -> State | None:
        """One that an earlier set-up's round made is carried over to this one's actions."""
        if (state := held.state(setup, number)) or number >= setup.first_round:
            return state
        old = self.setup_of(number)
        if old and can_carry(old, setup) and (state := held.state(old, number)):
            return carried(state, old, setup)
        return None

    def decode(self, shared: SharedRound, kind: Kind, frame: bytes, held: Holdings) -> ServedRound:
        """Decode a frame that was placed, and keep the state that it makes."""
        decoded = decode(shared, kind, frame[shared.header_bytes :])
        held.keep_state(shared.setup, shared.round, shared.state_after(decoded))
        self.highest_known = max(self.highest_known, shared.round)
        return ServedRound(
            shared.round, shared.setup, frame, decoded.actions, None, _ids(shared, held)
        )


def _ids(shared: SharedRound, held: Holdings) -> RoundIds | None:
    if not ((fleet := shared.state.fleet) and fleet.roster):
        return None
    if (roster := held.roster(fleet.roster)) is None:
        raise MissingIds("this controller lacks some of the round's ids")
    return RoundIds.of(roster, fleet)
