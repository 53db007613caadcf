"""What the decision maker holds for one pair of bandit and controller."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bitbandit_decision_maker.round.enrolment import Enrolment
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.persistence import Persistence
from bitbandit_decision_maker.round.reminders import Reminders
from bitbandit_protocol.link.frames import FROM_SETUP, OLDEST_CITABLE_ROUNDS, AgentsAre, Citation
from bitbandit_protocol.link.rosters import Members
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.carrying import can_carry, carried
from bitbandit_protocol.payloads.decoding import first_state
from bitbandit_protocol.payloads.membership import write_members
from bitbandit_protocol.payloads.shared_round import SharedRound, State
from bitbandit_protocol.roster import Roster


class Basis(NamedTuple):
    """What a round's frame builds on, and how its header says so."""

    cited: State
    citation: Citation
    members: Members | None
    shared: SharedRound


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
    reminders: Reminders = field(default_factory=Reminders)
    roster: Roster | None = None
    # If `state` was carried over a change of set-up: the set-up that made it, and itself as made.
    origin: tuple[Setup, State] | None = None

    def restart(self, setup: Setup) -> None:
        self.setup, self.encoder_memory = setup, b""
        self.advance(first_state(setup), FROM_SETUP)
        self.reminders.silence, self.reminders.has_setup = 0, False

    def carry_over(self, setup: Setup) -> None:
        """Take a new set-up, and keep the shares and each agent's action if it can use them."""
        origin, number = self.origin or (self.setup, self.state), self.state_number
        self.restart(setup)
        if number != FROM_SETUP and can_carry(origin[0], setup):
            self.advance(carried(origin[1], origin[0], setup), number)
            self.origin = origin

    def advance(self, state: State, number: int) -> None:
        self.state, self.state_number, self.origin = state, number, None

    def next_round(
        self, number: int, agents: int, enrolment: Enrolment | None, is_fleet: bool
    ) -> Basis:
        """The newest state that can be cited. A tight cap may leave room for less in the header."""
        state, cited = self.state, self.state_number
        if number - cited > OLDEST_CITABLE_ROUNDS:
            state, cited = first_state(self.setup), FROM_SETUP
        for salt, remembers in ((self.salt, is_fleet), (0, is_fleet), (0, False)):
            basis = self.basis(number, agents, state, cited, enrolment, remembers, salt)
            if basis.shared.allowance_bytes < 0:
                first = first_state(self.setup), FROM_SETUP
                basis = self.basis(number, agents, *first, enrolment, remembers, salt)
            if basis.shared.allowance_bytes >= 0:
                return basis
        raise AssertionError("the frame cap was checked against the header that cites the set-up")

    def basis(
        self,
        number: int,
        agents: int,
        state: State,
        cited: int,
        enrolment: Enrolment | None,
        is_fleet: bool = False,
        salt: int = 0,
    ) -> Basis:
        setup, fleet, members, agents_are = self.setup, state.fleet, None, AgentsAre.AS_CITED
        if enrolment and not _has_members(state, enrolment):
            members = write_members(setup, number, fleet, enrolment.mark, enrolment.slots)
            agents_are = AgentsAre.MEMBERS
        elif not enrolment and (is_fleet != bool(fleet) or (fleet and fleet.roster)):
            agents_are = AgentsAre.POSITIONS if is_fleet else AgentsAre.STRANGERS
        extras = salt if salt != state.salt else 0, agents_are
        citation = Citation.of(setup.handle, agents, number, cited, state.agents or 0, *extras)
        shared = SharedRound.of(setup, number, state, citation, citation.size_bytes, members)
        return Basis(state, citation, members, shared)


def _has_members(state: State, enrolment: Enrolment) -> bool:
    if not (
        (fleet := state.fleet)
        and fleet.roster == enrolment.mark
        and state.agents == len(enrolment.slots)
    ):
        return False
    return fleet.slots is None or np.array_equal(fleet.slots, enrolment.slots)
