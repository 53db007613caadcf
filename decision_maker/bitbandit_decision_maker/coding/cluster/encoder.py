"""The `cluster` scheme: an index for each agent, or raw actions where those are shorter."""

from dataclasses import replace

from bitbandit_decision_maker.coding.cluster.choosing import chosen_clusters
from bitbandit_decision_maker.coding.fleet.choice import fleet_frame
from bitbandit_decision_maker.coding.paper import fitted_codebook
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.indices import (
    Mode,
    Table,
    agent_order,
    cited_shares,
    first_named,
    write_indices,
)
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.rest.settings import Settings

_TABLES = tuple(Table)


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
    payload, is_exact = _index_payload(shared, scores)
    raw_size = raw_bytes(shared.agents, shared.action_count)
    if raw_size <= (len(payload) - 1 if is_exact else shared.allowance_bytes):
        return Encoded(Kind.RAW, write_raw(shared, scores.best_actions(shared.agents)))
    return Encoded(Kind.CLUSTER, payload)


def _uses_fitted_codebook(settings: Settings) -> bool:
    return settings.distortion in ("kl", "forward-kl")


def _index_payload(shared: SharedRound, scores: Scores) -> tuple[bytes, bool]:
    """The payload, and whether every agent has the cluster that it wants."""
    clusters, table, rest_samples, are_wanted = chosen_clusters(
        scores.draws,
        scores.context_of_group,
        scores.group_of_agent.take(agent_order(shared)),
        scores.centre,
        scores.spread,
        scores.agent_counts,
        cited_shares(shared).named.weights,
        shared.allowance_bytes,
        first_named(shared),
    )
    payload, written = write_indices(shared, Mode(_TABLES[table], rest_samples), clusters)
    return payload, are_wanted and written == shared.agents
