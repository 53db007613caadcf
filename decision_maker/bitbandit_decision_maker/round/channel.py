"""What the decision maker holds for one pair of bandit and controller."""

from dataclasses import dataclass, field

from bitbandit_decision_maker.round.meter import Meter
from bitbandit_protocol.link.control import Setup
from bitbandit_protocol.link.frames import FROM_SETUP, OLDEST_CITABLE_ROUNDS
from bitbandit_protocol.payloads.decoding import first_state
from bitbandit_protocol.payloads.shared_round import State


@dataclass
class Channel:
    """`state` is the one to cite next: the newest on an ordered link, else the newest confirmed."""

    setup: Setup
    state: State
    state_number: int = FROM_SETUP
    encoder_memory: bytes = b""
    # Contexts of the last agents, which let a small round's encoder see the wider population.
    recent_contexts: list[str] = field(default_factory=list)
    meter: Meter = field(default_factory=Meter)

    def restart(self, setup: Setup) -> None:
        self.setup, self.encoder_memory = setup, b""
        self.state, self.state_number = first_state(setup), FROM_SETUP

    def citable(self, round_number: int) -> tuple[State, int]:
        too_old = round_number - self.state_number > OLDEST_CITABLE_ROUNDS
        if too_old and self.state_number != FROM_SETUP:
            return first_state(self.setup), FROM_SETUP
        return self.state, self.state_number
