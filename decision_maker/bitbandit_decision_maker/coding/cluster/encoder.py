"""The `cluster` scheme: choose the table and the price that earn most, then send the indices."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import (
    OUT_OF_REACH,
    Plan,
    assign,
    best_plan,
    lengths_in,
    sampled,
)
from bitbandit_decision_maker.coding.cluster.exploration import context_terms
from bitbandit_decision_maker.coding.fleet.choice import fleet_frame
from bitbandit_decision_maker.coding.paper import fitted_codebook
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.randomness import SCALE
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
# How far choices lean to the rest action in a cut, from 0 to 1. More would explore too little.
_LEAN = 0.2
# They lean only if it earns this much of the gain over even play. If not, the cut is the best code.
_STANDS_OUT = 1 / 3


class ClusterScheme(Scheme):
    name = "cluster"
    state_kind = StateKind.ACTION_SHARES
    uses_clusters = True

    def codes_fleets(self, settings: Settings) -> bool:
        return not _uses_fitted_codebook(settings)

    def check(self, settings: Settings) -> None:
        if settings.switch_cost:
            self.check_restrictions(settings, "switch_cost")
        super().check(settings)

    def check_restrictions(self, settings: Settings, subject: str) -> None:
        if _uses_fitted_codebook(settings):
            raise Invalid(f"cluster honours {subject} only with the reward distortion")

    def adjusted(self, setup: Setup, settings: Settings) -> Setup:
        return (
            replace(setup, state_kind=StateKind.CODEBOOK)
            if _uses_fitted_codebook(settings)
            else setup
        )

    def encode(self, given: EncoderInput) -> Encoded:
        if _uses_fitted_codebook(given.settings):
            return fitted_codebook.encode(given)
        shared, scores = given.shared, given.scores()
        if shared.state.fleet:
            return fleet_frame(given, scores, lambda _: _indices_or_raw(shared, scores), herds=True)
        return _indices_or_raw(shared, scores)


def _indices_or_raw(shared: SharedRound, scores: Scores) -> Encoded:
    payload, is_exact = index_payload(shared, scores)
    raw_size = raw_bytes(shared.agents, shared.action_count)
    if raw_size <= (len(payload) - 1 if is_exact else shared.allowance_bytes):
        return Encoded(Kind.RAW, write_raw(shared, scores.best_actions(shared.agents)))
    return Encoded(Kind.CLUSTER, payload)


def _uses_fitted_codebook(settings: Settings) -> bool:
    return settings.distortion in ("kl", "forward-kl")


class _Option(NamedTuple):
    """One way to spend a round's bits. `rest` is the action of agents with no index, if any."""

    plan: Plan
    table: Table
    lengths: Floats
    rest: int | None


def index_payload(shared: SharedRound, scores: Scores) -> tuple[bytes, bool]:
    """The payload, and whether every agent has the cluster that it wants."""
    groups = scores.group_of_agent.take(agent_order(shared))
    evens, caps, sober, doubt = context_terms(scores.centre, scores.spread, scores.agent_counts)
    choices = scores.draws, scores.context_of_group, evens, caps
    size = min(_SAMPLED_AGENTS, _SAMPLED_SCORES // shared.action_count)
    sample, sample_caps, means, gain = sampled(choices, groups[:size])
    # Many agents on one action learn no more than a few would, so the rest's is chosen soberly.
    best, chances = int(sober.argmax()), cited_shares(shared).marginal.frequencies / SCALE
    sampling_score, sober_sampling = means[:-1] @ chances, sober @ chances
    # Sampling explores at no cost in bits, so it is chosen until one action is plainly better.
    prefers_sampling = sober_sampling >= sober[best] - doubt

    options = []
    for table in Table:
        lengths = _lengths(shared, table)
        samples = prefers_sampling or lengths[best] == OUT_OF_REACH
        rate = _room_bits(shared, Mode(table, samples)) / shared.agents
        rest_score = float(sampling_score if samples else means[best])
        plan = Plan(*best_plan(sample, sample_caps, lengths, rate, rest_score, gain))
        options.append(_Option(plan, table, lengths, None if samples else best))
        if not plan.low_price and lengths.max() < OUT_OF_REACH:
            break
    (_, low, high), table, lengths, chosen_rest = max(options, key=lambda o: o.plan.mean_score)
    is_cut = low == high
    # If all should get an index, the rest do not matter, and the shortest mode is best.
    mode = Mode(table, is_cut and chosen_rest is None)
    clusters = assign(choices, groups, lengths, _room_bits(shared, mode), low, high)
    if is_cut and chosen_rest is not None:
        indexed = _room_bits(shared, mode) / lengths.take(clusters).sum()
        if indexed < 1 and means[best] - means[-1] > _STANDS_OUT * gain:
            leaning = _leaning(lengths, chosen_rest, indexed**_LEAN)
            clusters = assign(choices, groups, leaning, _room_bits(shared, mode), low, high)
        clusters[0] = chosen_rest
    payload, written = write_indices(shared, mode, clusters)
    return payload, not low and written == shared.agents


def _leaning(lengths: Floats, rest: int, indexed: float) -> Floats:
    """The lengths if the shares counted all agents, and not only the `indexed` share of them.

    Choosing by these makes the rest action cheaper round by round, so that more agents get an
    index. By the true lengths, a cut could go on for ever beside a code that earns more.
    """
    leaning = np.where(lengths == OUT_OF_REACH, lengths, lengths - np.float32(np.log2(indexed)))
    leaning[rest] = -np.log2(indexed * 2.0 ** -lengths[rest] + 1 - indexed)
    return leaning


def _room_bits(shared: SharedRound, mode: Mode) -> float:
    return max(1, 8 * shared.allowance_bytes - mode_bits(mode) - _ROUNDING_BITS * shared.agents)


def _lengths(shared: SharedRound, table: Table) -> Floats:
    return lengths_in(bounds_of(shared, table), 8 * shared.allowance_bytes - mode_bits(Mode(table)))
