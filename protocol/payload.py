"""What a payload is read against, and what comes out of it."""

from dataclasses import dataclass

from protocol.arrays import Integers
from protocol.codebook import Codebook
from protocol.control import Setup
from protocol.marginal import Marginal
from protocol.randomness import Purpose, round_key

State = Codebook | Marginal


@dataclass(frozen=True)
class Slot:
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
