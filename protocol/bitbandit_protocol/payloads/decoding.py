"""From a payload to actions: a pure function of the frame and the state that it cites."""

from collections.abc import Callable
from dataclasses import replace

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.control import Setup, StateKind
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads import cluster, exact, raw, trellis
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound, State
from bitbandit_protocol.payloads.uniform_play import with_uniform_play

DECODERS: dict[Kind, Callable[[SharedRound, bytes], Decoded]] = {
    Kind.RAW: raw.read_raw,
    Kind.PRESET: raw.read_preset,
    Kind.CLUSTER: cluster.read_cluster,
    Kind.CHANGE: cluster.read_change,
    Kind.TRELLIS: trellis.read_trellis,
    Kind.EXACT: exact.read_exact,
}


def decode(shared: SharedRound, kind: Kind, payload: bytes) -> Decoded:
    if len(payload) > shared.allowance_bytes:
        raise Invalid(
            f"the frame is malformed: its payload has {len(payload)} bytes, "
            f"over the budget of {shared.allowance_bytes}"
        )
    decoded = DECODERS[kind](shared, payload)
    if not shared.setup.uniform_actions:
        return decoded
    return replace(decoded, actions=with_uniform_play(shared.setup, shared.round, decoded.actions))


def first_state(setup: Setup) -> State:
    """The state that a frame cites when it cites the set-up."""
    if setup.state_kind == StateKind.ACTION_SHARES:
        return Marginal.uniform(len(setup.actions))
    return cluster.first_codebook(setup)


def unpack_state(setup: Setup, data: bytes) -> State:
    if setup.state_kind == StateKind.ACTION_SHARES:
        return Marginal.unpack(data, len(setup.actions))
    return Codebook.unpack(data, len(setup.actions))
