"""The record of one round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.exclusions import Exclusions
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.round.outcome import Outcome
from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.errors import Conflict, Pruned, Refusal, Unknown
from bitbandit_protocol.link.control import read_control
from bitbandit_protocol.link.frames import AgentsAre, Header
from bitbandit_protocol.link.reading import read_header
from bitbandit_protocol.link.rosters import Members
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import decode, uniform_actions
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound, State
from bitbandit_protocol.payloads.uniform_play import held_out
from bitbandit_protocol.roster import RoundIds


@dataclass(slots=True)
class Round:
    """`actions` are positions in its set-up's list, so they outlast a change of the live one.

    Its rewards reach the learner together, once all are in or the wait is over. It is `settled`
    from then on.
    """

    number: int
    setup: Setup
    # A fleet's state is read from disk only if it is asked for.
    cited_state: Callable[[], State]
    contexts: Contexts
    actions: Integers
    frame: bytes
    decided_at: float
    # The frame of the paper's codebook, if this round sent one.
    codebook_frame: bytes | None = None
    # The other control frames that went before its frame: a set-up, ids and members.
    prelude: Sequence[bytes] = ()
    ids: RoundIds | None = None
    outcome: Outcome | None = None
    due_at: float | None = None
    settled: bool = False
    # Whether its controller is known not to have it.
    withdrawn: bool = False
    exclusions: Exclusions | None = None
    # Whether an agent had an action barred or excluded. Its encoder then looked at the samples.
    was_restricted: bool = False

    @property
    def agents(self) -> int:
        return len(self.actions)

    @property
    def request(self) -> RoundRequest:
        ids = self.ids.names if self.ids else None
        return RoundRequest(self.contexts, self.setup.controller, ids, self.exclusions)

    @property
    def header(self) -> Header:
        return read_header(self.frame)

    @property
    def payload_bytes(self) -> int:
        return len(self.frame) - self.header.size_bytes

    def shared(self) -> SharedRound:
        header, members = self.header, None
        if header.citation.agents_are == AgentsAre.MEMBERS:
            message = read_control(self.prelude[-1])
            assert isinstance(message, Members)
            members = message
        place = header.citation, header.size_bytes, members
        return SharedRound.of(self.setup, self.number, self.cited_state(), *place)

    @property
    def payload(self) -> bytes:
        return self.frame[self.header.size_bytes :]

    def decoded(self) -> Decoded:
        return decode(self.shared(), self.header.kind, self.payload)

    @property
    def uniform_actions(self) -> tuple[int, ...]:
        return uniform_actions(self.setup, self.agents, self.header.kind, self.payload)

    def held_out(self) -> Flags:
        flags: Flags = held_out(self.setup, self.number, self.agents) & bool(self.uniform_actions)
        return flags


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
