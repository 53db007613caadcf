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
from bitbandit_decision_maker.scores import Scores, best_columns
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE_BITS
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.indices import (
    Mode,
    Table,
    agent_order,
    cited_shares,
    write_indices,
)
from bitbandit_protocol.payloads.marginal import floored_bounds
from bitbandit_protocol.payloads.moves import cited_fleet
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.payloads.trellis import label_bases, trellis_of
from bitbandit_protocol.rest.settings import Settings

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
    return Encoded(Kind.TRELLIS, best_path(draws, groups, kept, *trellis_of(shared)).tobytes())


def _may_be_exact(shared: SharedRound, scores: Scores) -> bool:
    """The wanted actions need not be found if a sample's indices are far too long."""
    agents, groups = shared.agents, scores.group_of_agent
    if raw_bytes(agents, shared.action_count) <= shared.allowance_bytes:
        return True
    if agents > _SAMPLED_AGENTS:
        groups = groups.take(agent_order(shared)[:_SAMPLED_AGENTS])
    weights = cited_shares(shared).named.weights
    return _least_index_bits(weights, scores.draws, groups, agents) <= 8 * shared.allowance_bytes


def _exact(shared: SharedRound, wanted: Integers) -> Encoded | None:
    """The shorter of the entropy-coded and the fixed-width form, if either fits."""
    room = min(shared.allowance_bytes, raw_size := raw_bytes(shared.agents, shared.action_count))
    if _index_bits(cited_shares(shared).named.weights, wanted) <= 8 * room:
        mode = Mode(Table.TRACKED)
        payload, written = write_indices(shared, mode, wanted.take(agent_order(shared)))
        if written == shared.agents and len(payload) <= room:
            return Encoded(Kind.CLUSTER, payload)
    return Encoded(Kind.RAW, write_raw(shared, wanted)) if raw_size == room else None


@kernel
def _least_index_bits(weights: Integers, draws: Floats, groups: Integers, agents: int) -> float:
    """A sure lower bound for all the agents, from a sample of their `groups`."""
    lengths = lengths_in(floored_bounds(weights), float(SCALE_BITS))[best_columns(draws, groups)]
    error = lengths.std() * np.sqrt((agents - len(groups)) / (agents * len(groups)))
    return float((lengths.mean() - _SURE_ERRORS * error) * agents)


@kernel
def _index_bits(weights: Integers, actions: Integers) -> float:
    lengths, bits = lengths_in(floored_bounds(weights), float(SCALE_BITS)), 0.0
    for action in actions:
        bits += lengths[action]
    return bits
