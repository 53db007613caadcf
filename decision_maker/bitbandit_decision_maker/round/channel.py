"""What the decision maker holds for one pair of bandit and controller."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.persistence import Persistence
from bitbandit_protocol.link.frames import FROM_SETUP, OLDEST_CITABLE_ROUNDS, AgentsAre, Citation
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
    # Frames carry this until they cite a state that has it.
    salt: int = 0
    persistence: Persistence = field(default_factory=Persistence)

    def restart(self, setup: Setup) -> None:
        self.setup, self.encoder_memory = setup, b""
        self.state, self.state_number = first_state(setup), FROM_SETUP

    def next_round(self, number: int, agents: int, is_fleet: bool) -> tuple[SharedRound, Citation]:
        """What a round's frame builds on: the newest state that it can cite, or the set-up."""
        setup, bases = self.setup, [(self.state, self.state_number)]
        if number - self.state_number > OLDEST_CITABLE_ROUNDS:
            bases = []
        for has_room in (True, False):
            for state, cited in chain(bases, _from_setup(setup)):
                extras = self._extras(state, is_fleet) if has_room else ()
                citation = Citation.of(
                    setup.handle, agents, number, cited, state.agents or 0, *extras
                )
                shared = SharedRound.of(setup, number, state, citation, citation.size_bytes)
                if shared.allowance_bytes >= 0:
                    return shared, citation
        raise AssertionError("the frame cap was checked against the header that cites the set-up")

    def _extras(self, state: State, is_fleet: bool) -> tuple[int, AgentsAre]:
        """What a header must add, if the state lacks our salt or matches agents in another way."""
        agents_are = AgentsAre.AS_CITED
        if is_fleet != bool(state.fleet):
            agents_are = AgentsAre.POSITIONS if is_fleet else AgentsAre.STRANGERS
        return self.salt if self.salt != state.salt else 0, agents_are


def _from_setup(setup: Setup) -> Iterator[tuple[State, int]]:
    """A generator, since the first state is seldom needed and takes time to make."""
    yield first_state(setup), FROM_SETUP
