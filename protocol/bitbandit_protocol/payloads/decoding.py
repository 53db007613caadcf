"""From a payload to actions: a pure function of the frame and the state that it cites."""

from collections.abc import Callable
from dataclasses import replace

from bitbandit_protocol.codes.bits import BitReader
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.link.frames import SALT_BITS, Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads import cluster, format_one, indices, moves, raw, trellis
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.fleet import Fleet
from bitbandit_protocol.payloads.guard import Guard
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.shared_round import Decoded, Model, SharedRound, State
from bitbandit_protocol.payloads.shares import Shares
from bitbandit_protocol.payloads.uniform_play import with_uniform_play


def _read_clusters(shared: SharedRound, payload: bytes) -> Decoded:
    read = indices.read_indices if isinstance(shared.state.model, Shares) else cluster.read_cluster
    return read(shared, payload)


def _read_guarded(shared: SharedRound, payload: bytes) -> Decoded:
    guard, rest = Guard.read(shared.setup, shared.agents, payload)
    inside = guard.inside(shared, len(payload) - len(rest))
    return guard.outside(shared, decode_payload(inside, guard.inner, rest))


DECODERS: dict[Kind, Callable[[SharedRound, bytes], Decoded]] = {
    Kind.RAW: raw.read_raw,
    Kind.GUARDED: _read_guarded,
    Kind.CLUSTER: _read_clusters,
    Kind.CHANGE: cluster.read_change,
    Kind.TRELLIS: trellis.read_trellis,
    Kind.MOVES: moves.read_moves,
    Kind.EXACT: format_one.read_exact,
    Kind.PRESET: format_one.read_preset,
}


def decode(shared: SharedRound, kind: Kind, payload: bytes) -> Decoded:
    decoded = decode_payload(shared, kind, payload)
    if not (choices := uniform_actions(shared.setup, shared.agents, kind, payload)):
        return decoded
    actions = with_uniform_play(shared.setup, shared.round, decoded.actions, choices)
    return replace(decoded, actions=actions)


def uniform_actions(setup: Setup, agents: int, kind: Kind, payload: bytes) -> tuple[int, ...]:
    """What a round's holdout plays. With none, the round has no holdout."""
    if setup.uniform_actions and kind == Kind.GUARDED:
        return Guard.read(setup, agents, payload)[0].uniform_actions(setup)
    return setup.uniform_actions


def decode_payload(shared: SharedRound, kind: Kind, payload: bytes) -> Decoded:
    """With the actions as they are before uniform play."""
    if len(payload) > shared.allowance_bytes:
        raise Invalid(
            f"the frame is malformed: its payload has {len(payload)} bytes, "
            f"over the budget of {shared.allowance_bytes}"
        )
    if (fleet := shared.state.fleet) and len(fleet.standing) != shared.agents:
        raise Invalid(
            f"the frame is for {shared.agents} agents, and {len(fleet.standing)} are members"
        )
    decoded = DECODERS[kind](shared, payload)
    if fleet and not decoded.fleet:
        kept = decoded.clusters if isinstance(decoded.sampled_from, Shares) else None
        decoded = replace(decoded, fleet=fleet.after(decoded.actions if kept is None else kept))
    return decoded


def first_state(setup: Setup) -> State:
    """The state that a frame cites when it cites the set-up."""
    agents = None if setup.format_one else 0
    if setup.state_kind == StateKind.ACTION_SHARES:
        return State(
            (Marginal.uniform if setup.format_one else Shares.first)(len(setup.actions)), agents
        )
    return State(cluster.first_codebook(setup), agents)


def unpack_state(setup: Setup, data: bytes) -> State:
    reader = BitReader(data, "state")
    agents, salt, fleet = None, 0, None
    if not setup.format_one:
        agents = reader.read_number("round's size", 0, MAX_AGENTS)
        salt, has_fleet = divmod(reader.read_number("salt", 0, 2 ** (SALT_BITS + 1) - 1), 2)
        fleet = Fleet.read(reader, len(setup.actions)) if has_fleet else None
    kind: type[Model] = Codebook
    if setup.state_kind == StateKind.ACTION_SHARES:
        kind = Marginal if setup.format_one else Shares
    return State(kind.unpack(reader.read_rest(), len(setup.actions)), agents, salt, fleet)
