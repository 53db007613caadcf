"""The `trellis` scheme: the wanted actions exactly if they fit, else the best path that does."""

from dataclasses import replace
from functools import partial

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import lengths_in
from bitbandit_decision_maker.coding.fleet.choice import fleet_frame
from bitbandit_decision_maker.coding.fleet.keeping import Keeping
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.coding.trellis.viterbi import HeldActions, best_path
from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.scores import LEAST_ALLOWED, Scores
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.bits import BitWriter
from bitbandit_protocol.codes.randomness import SCALE, SCALE_BITS
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.indices import (
    Mode,
    Table,
    agent_order,
    cited_shares,
    write_indices,
)
from bitbandit_protocol.payloads.moves import cited_fleet
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.payloads.trellis import Trellis, label_bases, trellis_of
from bitbandit_protocol.rest.settings import Settings

# A barred action scores this many ranges below the rest: about what the bits to patch it earn.
_PATCH_RANGES = 4
_SAMPLED_AGENTS, _SURE_ERRORS = 256, 4
_NOBODY_KEEPS = np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.int32)


class TrellisScheme(Scheme):
    name = "trellis"
    state_kind = StateKind.ACTION_SHARES

    def codes_fleets(self, settings: Settings) -> bool:
        return True

    def adjusted(self, setup: Setup, settings: Settings) -> Setup:
        if not (effort := settings.effort):
            return setup
        return replace(setup, window_bits=(0, 2 * effort + 6, 2 * effort + 6))

    def encode(self, given: EncoderInput) -> Encoded:
        shared, scores = given.shared, given.scores()
        if shared.state.fleet:
            return fleet_frame(given, scores, partial(_for_a_fleet, shared, scores), herds=False)
        if _may_be_exact(shared, scores) and (
            exact := _exact(shared, scores.best_actions(shared.agents))
        ):
            return exact
        return _path(shared, scores.draws, scores.group_of_agent, _NOBODY_KEEPS)


def _for_a_fleet(shared: SharedRound, scores: Scores, keeping: Keeping) -> Encoded:
    kept = keeping.scores_of(keeping.standing)
    wanted = scores.best_actions(shared.agents)
    stays = (kept >= keeping.scores_of(wanted)) & (keeping.standing < shared.action_count)
    if exact := _exact(shared, np.where(stays, keeping.standing, wanted)):
        return exact
    bases = label_bases(shared, cited_fleet(shared))
    return _path(shared, keeping.choices[0], keeping.groups, (keeping.standing, kept, bases))


def _path(shared: SharedRound, draws: Floats, groups: Integers, kept: HeldActions) -> Encoded:
    if draws.min() < LEAST_ALLOWED:
        least = draws.min(where=draws > LEAST_ALLOWED, initial=np.inf)
        floor = least - np.float32(_PATCH_RANGES * (draws.max() - least) + 1e-3)
        draws, kept = np.maximum(draws, floor), (kept[0], np.maximum(kept[1], floor), kept[2])
    trellis, writer = trellis_of(shared), BitWriter(shared.allowance_bytes)
    labels, firsts = _labels(trellis)
    writer.write_flags(
        best_path(draws, groups, kept, labels, firsts, trellis.ends, trellis.window_bits)
    )
    return Encoded(Kind.TRELLIS, writer.to_bytes())


def _may_be_exact(shared: SharedRound, scores: Scores) -> bool:
    """A large round need not be searched if a sample's indices are far too long."""
    if (
        shared.agents < 4 * _SAMPLED_AGENTS
        or raw_bytes(shared.agents, shared.action_count) <= shared.allowance_bytes
    ):
        return True
    groups = scores.group_of_agent.take(agent_order(shared)[:_SAMPLED_AGENTS])
    lengths = lengths_in(cited_shares(shared).named.bounds, float(SCALE_BITS)).take(
        scores.draws[groups].argmax(axis=1)
    )
    least_bits = lengths.mean() - _SURE_ERRORS * lengths.std() / _SAMPLED_AGENTS**0.5
    return bool(least_bits * shared.agents <= 8 * shared.allowance_bytes)


def _exact(shared: SharedRound, wanted: Integers) -> Encoded | None:
    """The shorter of the entropy-coded and the fixed-width form, if either fits."""
    room = min(shared.allowance_bytes, raw_size := raw_bytes(shared.agents, shared.action_count))
    shares = cited_shares(shared).named.frequencies[:-1] / SCALE
    if -np.log2(shares) @ np.bincount(wanted, minlength=shared.action_count) <= 8 * room:
        mode = Mode(Table.TRACKED)
        payload, written = write_indices(shared, mode, wanted.take(agent_order(shared)))
        if written == shared.agents and len(payload) <= room:
            return Encoded(Kind.CLUSTER, payload)
    return Encoded(Kind.RAW, write_raw(shared, wanted)) if raw_size == room else None


def _labels(trellis: Trellis) -> tuple[Integers, Integers]:
    """Every branch's action in one array, and where each agent's windows start in it.

    Agents have one of two numbers of own bits, and each number has its own stretch of the array.
    """
    own_bits = trellis.own_bits
    fewer, uneven = divmod(int(trellis.ends[-1] - trellis.ends[0]), len(own_bits))
    offsets, states = 1 << trellis.offset_bits, 1 << (trellis.window_bits - fewer)
    points, sizes = trellis.points(np.arange(offsets + states)), [(offsets + states) << fewer]
    sizes += [(offsets + (states >> 1)) << (fewer + 1)] * bool(uneven)
    labels = np.empty(sum(sizes), np.uint16)
    for more, stretch in enumerate((labels[: sizes[0]], labels[sizes[0] :])):
        _fill_branches(stretch, points, fewer + more, trellis.label_of_point)
    firsts = (trellis.offsets << own_bits) + (own_bits - fewer) * sizes[0]
    return labels, firsts


@kernel
def _fill_branches(
    out: Integers, points: Integers, own_bits: int, label_of_point: Integers
) -> None:
    """What `Trellis.labels` gives for each branch of each node in turn."""
    for place in range(len(out)):
        point = points[place >> own_bits] + (place << (SCALE_BITS - own_bits))
        out[place] = label_of_point[point & SCALE - 1]
