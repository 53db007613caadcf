"""From a payload to actions: a pure function of the frame and the state that it cites."""

from collections.abc import Callable
from dataclasses import replace

from protocol import cluster, exact, raw, trellis
from protocol.codebook import Codebook
from protocol.control import Family, Setup
from protocol.errors import Invalid
from protocol.frames import Kind
from protocol.marginal import Marginal
from protocol.payload import Decoded, Slot, State
from protocol.uniform_play import with_uniform_play

DECODERS: dict[Kind, Callable[[Slot, bytes], Decoded]] = {
    Kind.RAW: raw.read_raw,
    Kind.PRESET: raw.read_preset,
    Kind.CLUSTER: cluster.read_cluster,
    Kind.CHANGE: cluster.read_change,
    Kind.TRELLIS: trellis.read_trellis,
    Kind.EXACT: exact.read_exact,
}


def decode(slot: Slot, kind: Kind, payload: bytes) -> Decoded:
    if len(payload) > slot.allowance_bytes:
        raise Invalid(
            f"the frame is malformed: its payload has {len(payload)} bytes, "
            f"over the budget of {slot.allowance_bytes}"
        )
    decoded = DECODERS[kind](slot, payload)
    if not slot.setup.uniform_actions:
        return decoded
    return replace(decoded, actions=with_uniform_play(slot.setup, slot.round, decoded.actions))


def first_state(setup: Setup) -> State:
    """The state that a frame cites when it cites the set-up."""
    if setup.family == Family.MARGINAL:
        return Marginal.uniform(len(setup.actions))
    return cluster.first_codebook(setup)


def unpack_state(setup: Setup, data: bytes) -> State:
    if setup.family == Family.MARGINAL:
        return Marginal.unpack(data, len(setup.actions))
    return Codebook.unpack(data, len(setup.actions))
