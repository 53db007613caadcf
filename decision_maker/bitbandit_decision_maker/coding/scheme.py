"""What every scheme offers: its encoder, the state that it cites, its checks and abilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from bitbandit_decision_maker.scores import Policy, Scores
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.rest.settings import Settings


@dataclass(slots=True)
class EncoderInput:
    """An encoder asks for draws or for the policy, and only what it asks for is computed.

    `memory` is what this encoder returned last time on this channel. The controller never has it.
    """

    shared: SharedRound
    settings: Settings
    scores: Callable[[], Scores]
    policy: Callable[[], Policy]
    memory: bytes
    # Given if the cited state remembers the agents.
    steadiness: Steadiness | None = None


@dataclass(slots=True)
class Encoded:
    kind: Kind
    payload: bytes
    memory: bytes = b""
    # A codebook that must reach the controller first, outside the budget, as in the paper.
    uncharged: Codebook | None = None


FALLBACK_FOR_ALL = Encoded(Kind.RAW, b"")


class Scheme(ABC):
    """One object serves every bandit, so what it must remember goes in `Encoded.memory`."""

    name: ClassVar[str]
    # What its frames cite.
    state_kind: ClassVar[StateKind] = StateKind.CODEBOOK
    # Whether its payloads name clusters, and are chosen without a look at the shared randomness.
    # Then the decision log has exact propensities, and the policy page shows the clusters.
    uses_clusters: ClassVar[bool] = False
    # Whether it avoids barred actions. It does if it goes by the scores, in which they are lowest.
    honours_barred: ClassVar[bool] = True
    # The learner that `bitbandit compare` pairs it with.
    usual_learner: ClassVar[str] = "pooled"

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    @abstractmethod
    def encode(self, given: EncoderInput) -> Encoded:
        """A payload of at most `given.shared.allowance_bytes`."""

    def check(self, settings: Settings) -> None:
        """Refuse settings that this scheme cannot serve."""
        if any(settings.barred.values()):
            self.check_restrictions(settings, "barred")
        if settings.switch_cost and not self.codes_fleets(settings):
            raise Invalid(f"{self.name} cannot honour switch_cost; use cluster or trellis")

    def check_restrictions(self, settings: Settings, subject: str) -> None:
        if not self.honours_barred:
            raise Invalid(f"{self.name} cannot honour {subject}; use cluster or trellis")

    def fits(self, shared: SharedRound) -> bool:
        """Whether it can write any payload within this round's allowance."""
        return True

    def codes_fleets(self, settings: Settings) -> bool:
        """Whether it codes against each agent's last action, and so can honour `switch_cost`."""
        return False

    def compared_at(self, bits_per_agent: float, action_count: int) -> float:
        """The budget at which `bitbandit compare` runs it when asked for this one."""
        return bits_per_agent

    def adjusted(self, setup: Setup, settings: Settings) -> Setup:
        """The set-up, with whatever else the controller must know for this scheme."""
        return setup
