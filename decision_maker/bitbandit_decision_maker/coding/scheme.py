"""What an encoder is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass

from bitbandit_decision_maker.scores import Policy, Scores
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.rest.settings import Settings


@dataclass(frozen=True)
class EncoderInput:
    """An encoder asks for draws or for the policy, and only what it asks for is computed.

    `scores(n)` covers the round's agents and then, up to n in all, agents of recent rounds.
    `memory` is what this encoder returned last time on this channel. The controller never has it.
    """

    shared: SharedRound
    settings: Settings
    scores: Callable[[int], Scores]
    policy: Callable[[], Policy]
    memory: bytes
    # The actions allowed in every context, if any action is barred anywhere.
    safe_actions: Integers | None


@dataclass(frozen=True)
class Encoded:
    kind: Kind
    payload: bytes
    memory: bytes = b""
    # A codebook that must reach the controller first, outside the budget, as in the paper.
    uncharged: Codebook | None = None
