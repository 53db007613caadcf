"""What the decision maker holds for one pair of bandit and controller."""

from dataclasses import dataclass, field

from bitbandit_decision_maker.round.meter import Meter
from bitbandit_protocol.link.frames import FROM_SETUP, OLDEST_CITABLE_ROUNDS, Citation
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import first_state
from bitbandit_protocol.payloads.shared_round import SharedRound, State


@dataclass
class Channel:
    """`state` is the one to cite next: the newest on an ordered link, else the newest confirmed."""

    setup: Setup
    state: State
    state_number: int = FROM_SETUP
    encoder_memory: bytes = b""
    meter: Meter = field(default_factory=Meter)
    # The controller has said that no more rewards will come for rounds up to this one.
    closed_through: int = 0

    def restart(self, setup: Setup) -> None:
        self.setup, self.encoder_memory = setup, b""
        self.state, self.state_number = first_state(setup), FROM_SETUP

    def next_round(self, number: int, agents: int) -> tuple[SharedRound, Citation]:
        """What a round's frame builds on: the newest state that it can cite, or the set-up."""
        setup, state, cited = self.setup, self.state, self.state_number
        citation = Citation.of(setup.handle, agents, number, cited, state.agents or 0)
        too_long = setup.allowance_bytes(agents, citation.size_bytes) < 0
        if too_long or number - cited > OLDEST_CITABLE_ROUNDS:
            state, citation = (
                first_state(setup),
                Citation.of(setup.handle, agents, number, FROM_SETUP, 0),
            )
        return SharedRound(setup, number, agents, state, citation.size_bytes), citation
