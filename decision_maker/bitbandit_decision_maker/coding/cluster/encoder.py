"""The `cluster` scheme: choose the table and the price that earn most, then send the indices."""

from dataclasses import replace

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import Plan, assign, best_plan, sampled
from bitbandit_decision_maker.coding.cluster.exploration import context_terms
from bitbandit_decision_maker.coding.paper import fitted_codebook
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.randomness import SCALE_BITS
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.indices import (
    Mode,
    Table,
    agent_order,
    bounds_of,
    cited_shares,
    mode_bits,
    rest_cluster,
    write_indices,
)
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.rest.settings import Settings

# Plans are compared on this many agents, or on fewer if there are many actions.
_SAMPLED_AGENTS = 256
_SAMPLED_SCORES = 2**17
# The range coder's rounding adds less than this to an index, on average.
_ROUNDING_BITS = 0.001


class ClusterScheme(Scheme):
    name = "cluster"
    state_kind = StateKind.ACTION_SHARES
    uses_clusters = True

    def check(self, settings: Settings) -> None:
        if _fits_a_codebook(settings) and any(settings.barred.values()):
            raise Invalid("cluster honours barred only with the reward distortion")

    def adjusted(self, setup: Setup, settings: Settings) -> Setup:
        return (
            replace(setup, state_kind=StateKind.CODEBOOK) if _fits_a_codebook(settings) else setup
        )

    def encode(self, given: EncoderInput) -> Encoded:
        if _fits_a_codebook(given.settings):
            return fitted_codebook.encode(given)
        shared, scores = given.shared, given.scores()
        payload, is_exact = index_payload(shared, scores)
        raw_size = raw_bytes(shared.agents, shared.action_count)
        if raw_size <= (len(payload) - 1 if is_exact else shared.allowance_bytes):
            return Encoded(Kind.RAW, write_raw(shared, scores.best_actions(shared.agents)))
        return Encoded(Kind.INDICES, payload)


def _fits_a_codebook(settings: Settings) -> bool:
    return settings.distortion in ("kl", "forward-kl")


def index_payload(shared: SharedRound, scores: Scores) -> tuple[bytes, bool]:
    """The payload, and whether every agent has the cluster that it wants."""
    groups, shares = scores.group_of_agent.take(agent_order(shared)), cited_shares(shared)
    evens, caps, doubt = context_terms(scores.centre, scores.spread, scores.agent_counts)
    choices = scores.draws, scores.context_of_group, evens, caps
    size = min(_SAMPLED_AGENTS, _SAMPLED_SCORES // shared.action_count)
    sample, sample_caps, means, gain = sampled(choices, groups[:size])
    rest_samples, rest_score = _rest(shared, scores, means, doubt)

    def room_bits(mode: Mode) -> float:
        return 8 * shared.allowance_bytes - mode_bits(mode) - _ROUNDING_BITS * shared.agents

    options: list[tuple[Plan, Mode, Floats]] = []
    for table in Table:
        bounds, mode = bounds_of(shares, table), Mode(table, rest_samples)
        lengths = SCALE_BITS - np.log2(bounds[1:] - bounds[:-1], dtype=np.float32)
        rate = max(room_bits(mode), 1) / shared.agents
        plan = Plan(*best_plan(sample, sample_caps, lengths, rate, rest_score, gain))
        options.append((plan, mode, lengths))
        if not plan.low_price:
            break
    (_, low, high), mode, lengths = max(options, key=lambda option: option[0].mean_score)
    if low != high and shared.setup.fallback is None:
        # Hardly anyone will be left without an index, so the shortest mode is best.
        mode = Mode(mode.table)
    clusters = assign(choices, groups, lengths, room_bits(mode), low, high)
    payload, written = write_indices(shared, mode, clusters)
    return payload, not low and written == shared.agents


def _rest(shared: SharedRound, scores: Scores, means: Floats, doubt: float) -> tuple[bool, float]:
    """Whether agents with no index should sample the marginal, and what they then score.

    Sampling explores at no cost in bits, so it is chosen until the commonest is plainly better.
    """
    shares, commonest = cited_shares(shared), means[rest_cluster(shared, rest_samples=False)]
    if (fallback := shared.setup.fallback) is not None:
        # A sample may miss the one context that bars the commonest.
        allowed = not scores.is_barred_anywhere(rest_cluster(shared, rest_samples=False))
        return (
            (False, commonest)
            if allowed and commonest > means[fallback]
            else (True, means[fallback])
        )
    sampling = float(means[:-1] @ shares.marginal.frequencies) / 2**SCALE_BITS
    if sampling >= commonest - doubt:
        return True, sampling
    return False, commonest
