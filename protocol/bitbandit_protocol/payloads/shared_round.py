"""What a payload is read against, and what comes out of it."""

from dataclasses import dataclass, field, replace

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import varint
from bitbandit_protocol.codes.randomness import Purpose, round_key
from bitbandit_protocol.link.checks import digest
from bitbandit_protocol.link.frames import AgentsAre, Citation
from bitbandit_protocol.link.rosters import Members
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.fleet import Fleet
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.membership import read_members
from bitbandit_protocol.payloads.shares import Shares

# A bare marginal is only in format 1.
Model = Codebook | Shares | Marginal


@dataclass(slots=True)
class State:
    """What a round leaves for a later frame to cite."""

    model: Model
    # That round's size, which a frame of the same size leaves out. None in format 1.
    agents: int | None
    # A random number from the decision maker's last start, where no resume frame can go first.
    # Checks cover it, so a round cannot pass for one that a restore lost.
    salt: int = 0
    fleet: Fleet | None = None
    _packed: bytes = field(default=b"", init=False, compare=False)

    @property
    def packed(self) -> bytes:
        if self.agents is None:
            return self.model.packed
        if not self._packed:
            head = varint(self.agents) + varint(self.salt << 1 | bool(self.fleet))
            self._packed = head + (self.fleet.packed if self.fleet else b"") + self.model.packed
        return self._packed


@dataclass(slots=True, eq=False)
class SharedRound:
    """All that both ends know of a round before its payload.

    `state` is the cited one, with the header's salt and this round's agents put in.
    """

    setup: Setup
    round: int
    agents: int
    state: State
    header_bytes: int
    # Taken from the allowance by a guard that goes before the payload.
    guard_bytes: int = 0
    action_count: int = field(init=False)
    allowance_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.action_count = len(self.setup.actions)
        self.allowance_bytes = (
            self.setup.allowance_bytes(self.agents, self.header_bytes) - self.guard_bytes
        )

    @classmethod
    def of(
        cls,
        setup: Setup,
        number: int,
        cited: State,
        citation: Citation,
        header_bytes: int,
        members: Members | None = None,
    ) -> "SharedRound":
        agents, fleet = citation.agents or cited.agents or 0, cited.fleet
        match citation.agents_are:
            case AgentsAre.STRANGERS:
                fleet = None
            case AgentsAre.POSITIONS:
                fleet = Fleet.empty(len(setup.actions))
            case AgentsAre.MEMBERS:
                assert members
                fleet = read_members(setup, fleet, members)
        if fleet and not fleet.roster:
            fleet = fleet.resized(agents)
        state = cited
        if citation.salt or fleet is not cited.fleet:
            state = replace(cited, salt=citation.salt or cited.salt, fleet=fleet)
        return cls(setup, number, agents, state, header_bytes)

    @property
    def context(self) -> int | None:
        """What the frame's check is tied to. Format 1 has no check."""
        if self.setup.format_one:
            return None
        return digest(self.setup.digest, self.round, self.agents, data=self.state.packed)

    def key(self, purpose: Purpose) -> int:
        return round_key(self.setup.seed, self.round, purpose)

    def state_after(self, decoded: "Decoded") -> State:
        agents = None if self.setup.format_one else self.agents
        return State(decoded.model, agents, self.state.salt, decoded.fleet)


@dataclass(slots=True)
class Decoded:
    """Actions are positions in the set-up's list. `model` is the one that this round makes.

    `clusters` are numbered in `sampled_from`, which gives each one's chances of the actions.
    """

    actions: Integers
    model: Model
    clusters: Integers | None = None
    sampled_from: Codebook | Shares | None = None
    codebook_bits: int = 0
    pad_bits: int = 0
    fleet: Fleet | None = None
