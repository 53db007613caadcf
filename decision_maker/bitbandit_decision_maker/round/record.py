"""The record of one round."""

from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Conflict, Pruned, Refusal, Unknown
from bitbandit_protocol.link.frames import Header
from bitbandit_protocol.link.reading import read_header
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import decode, unpack_state
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound
from bitbandit_protocol.rewards import missing_count


@dataclass
class Round:
    """`actions` are permanent ids, so the round keeps its meaning when the live list changes.

    Its rewards reach the learner together, once all are in or the wait is over. It is `settled`
    from then on, and `applied_default` is what its missing rewards counted as.
    """

    number: int
    setup: Setup
    cited_state: bytes
    contexts: Contexts
    actions: Integers
    frame: bytes
    decided_at: float
    # The frame of the paper's codebook, if this round sent one.
    codebook_frame: bytes | None = None
    rewards: Floats | None = None
    due_at: float | None = None
    settled: bool = False
    applied_default: float | None = None
    # Whether its controller is known not to have it.
    withdrawn: bool = False

    @property
    def agents(self) -> int:
        return len(self.actions)

    @property
    def was_left_out(self) -> bool:
        """Whether it settled with neither a reward nor a default, as in an outage."""
        return self.settled and not len(self.counted_rewards())

    @property
    def request(self) -> RoundRequest:
        return RoundRequest(self.contexts, self.setup.controller)

    def counted_rewards(self) -> Floats:
        """Those given, and the defaults applied."""
        assert self.rewards is not None
        if not missing_count(self.rewards):
            return self.rewards
        if self.applied_default is None:
            return self.rewards[~np.isnan(self.rewards)]
        return np.nan_to_num(self.rewards, nan=self.applied_default)

    @property
    def header(self) -> Header:
        return read_header(self.frame)

    @property
    def payload_bytes(self) -> int:
        return len(self.frame) - self.header.size_bytes

    def shared(self) -> SharedRound:
        state = unpack_state(self.setup, self.cited_state)
        header = self.header
        return SharedRound.of(self.setup, self.number, state, header.citation, header.size_bytes)

    def decoded(self) -> Decoded:
        return decode(self.shared(), self.header.kind, self.frame[self.header.size_bytes :])


def withdrawn_round(number: int) -> Refusal:
    return Conflict(
        f"round {number} was withdrawn: its controller does not have it, since one of the ends was "
        "restored from an older copy; play it again, with a new Idempotency-Key"
    )


def missing_round(number: int, rounds_played: int) -> Refusal:
    if 1 <= number <= rounds_played:
        return Pruned(
            f"round {number} is older than keep_rounds, and was pruned, or a restore lost it"
        )
    return Unknown(f"round {number} has not been played")
