"""One bandit at the controller: a plain object with no socket, clock or file."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Conflict, MissingState
from bitbandit_protocol.link.control import Setup, StateFrame
from bitbandit_protocol.link.frames import FROM_SETUP, OLDEST_CITABLE_ROUNDS, SETUP_VERSIONS, Header
from bitbandit_protocol.link.reports import write_reports
from bitbandit_protocol.payloads.decoding import decode, first_state, unpack_state
from bitbandit_protocol.payloads.shared_round import SharedRound, State
from bitbandit_protocol.rewards import check_range, merged, missing_count, new_rewards

# Looks up a state by its set-up and number.
HeldState = Callable[[Setup, int], State | None]


@dataclass
class ServedRound:
    """`actions` are positions in `setup.actions`."""

    number: int
    setup: Setup
    frame: bytes
    actions: Integers
    rewards: Floats | None = None

    def report(self, offered: Floats) -> list[bytes]:
        """Take rewards, NaN where there is none, and return reports of those that are new."""
        check_range(offered, self.setup.unbounded_rewards)
        new = new_rewards(self.rewards, offered)
        if missing_count(new) == len(new):
            return []
        reports = write_reports(self.setup, self.number, new)
        self.rewards = merged(self.rewards, new)
        return reports

    def fetch_notice(self) -> bytes:
        """A report with no rewards, which says only that the actions were fetched."""
        return write_reports(self.setup, self.number, np.full(len(self.actions), np.nan))[0]


@dataclass
class Receiver:
    """`setups` are oldest first. `highest_known` is the anchor for rounds' low bits."""

    setups: list[Setup]
    highest_known: int = 0

    def round_number(self, header: Header) -> int:
        number = header.round_number(self.highest_known)
        if number < 1 or (header.state_age is not None and header.state_number(number) < 1):
            raise Conflict("the frame is stale or damaged: it is for no round near the latest")
        return number

    def setup_of(self, round_number: int) -> Setup:
        for setup in reversed(self.setups):
            if setup.first_round <= round_number:
                return setup
        raise MissingState(f"this controller lacks the set-up for round {round_number}")

    def install(self, message: StateFrame, held_state: HeldState) -> tuple[Setup, State]:
        """Check a whole state that was sent, and return it with its set-up, to be kept."""
        setup = self.setup_of(message.number)
        if setup.version != message.setup_version:
            raise MissingState(f"state {message.number} needs a set-up that is not here")
        state, known = unpack_state(setup, message.packed_state), held_state(setup, message.number)
        if known is not None and known.packed != state.packed:
            raise Conflict(f"state {message.number} is already known, and is different")
        return setup, state

    def receive(
        self, header: Header, frame: bytes, held_state: HeldState
    ) -> tuple[ServedRound, State]:
        """Decode a frame, given a way to look up states. Also returns the state that it makes."""
        number = self.round_number(header)
        setup, cited = self.setup_of(number), header.state_number(number)
        if not setup.external and number > self.highest_known + OLDEST_CITABLE_ROUNDS:
            # A damaged frame must not drag the anchor away. A real one comes again, set up anew.
            raise MissingState(
                f"round {number} is too far past the latest that this controller has"
            )
        if cited == FROM_SETUP:
            if header.setup_low_bits != setup.version % SETUP_VERSIONS:
                raise MissingState(
                    f"round {number} needs a set-up frame that this controller lacks; "
                    "send it the bandit's setup_frame"
                )
            state: State | None = first_state(setup)
        else:
            state = held_state(setup, cited)
        if state is None:
            raise MissingState(f"round {number} cites state {cited}, which this controller lacks")
        shared = SharedRound(setup, number, header.agents, state)
        decoded = decode(shared, header.kind, frame[header.size_bytes :])
        self.highest_known = max(self.highest_known, number)
        return ServedRound(number, setup, frame, decoded.actions), decoded.state
