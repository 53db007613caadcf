"""What a payload is read against, and what comes out of it."""

from dataclasses import dataclass

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.randomness import Purpose, round_key
from bitbandit_protocol.link.control import Setup
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.marginal import Marginal

State = Codebook | Marginal


@dataclass(frozen=True)
class SharedRound:
    """One round's place on the link: all that both ends know of it before the payload."""

    setup: Setup
    round: int
    agents: int
    state: State

    @property
    def action_count(self) -> int:
        return len(self.setup.actions)

    @property
    def allowance_bytes(self) -> int:
        return self.setup.allowance_bytes(self.agents)

    def key(self, purpose: Purpose) -> int:
        return round_key(self.setup.seed, self.round, purpose)


@dataclass(frozen=True)
class Decoded:
    """Actions are positions in the set-up's list. `state` is the one that this round makes."""

    actions: Integers
    state: State
    clusters: Integers | None = None
    codebook_bits: int = 0
    pad_bits: int = 0
