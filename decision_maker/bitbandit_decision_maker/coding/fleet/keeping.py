"""What it is worth to each agent of a fleet to be left as it is."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bitbandit_decision_maker.coding.cluster.assignment import Choices
from bitbandit_decision_maker.coding.cluster.exploration import context_terms
from bitbandit_decision_maker.coding.scheme import EncoderInput
from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.scores import LEAST_ALLOWED, Scores
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.payloads.indices import cited_shares
from bitbandit_protocol.payloads.moves import cited_fleet
from bitbandit_protocol.payloads.shared_round import SharedRound

# No bits are spent on a change that gains less than this share of what its context can gain.
_LEAST_GAIN = 0.01
# In deviations: what it is worth that an agent samples, since that explores at no cost in bits.
_SAMPLING_CREDIT = 0.15
# Where switching costs, an agent leaves an action only once it is this many deviations behind.
_PATIENCE = 1.5
# In standard errors: how far behind an action must be over all contexts, for that to count.
_SURE = 3.0
_PRIOR_AGENTS = 8
# In scores. A higher cost forbids no more, and must stay far below that of a barred action.
_MOST_COST = 1e4


@dataclass(slots=True)
class Keeping:
    """A change must clear a hurdle. It is added to the score of every choice that is no change."""

    choices: Choices
    groups: Integers
    standing: Integers
    # By context: the scores of the even cluster and of the marginal's.
    sampling: Floats
    # Context by the action held.
    hurdles: Floats
    # What an agent typically gains by its best action, and how much the learner doubts an action.
    gain: float
    deviation: float
    # Whether sampling costs more in switches than it is worth.
    pins: bool

    @classmethod
    def of(cls, given: EncoderInput, scores: Scores) -> Self:
        shared, steadiness, draws = given.shared, given.steadiness, scores.draws
        assert steadiness
        evens, caps, _, _ = context_terms(scores.centre, scores.spread, scores.agent_counts)
        gains, spreads = _gains_and_spreads(scores.centre, scores.spread)
        gain, spread = (
            float(scores.agent_counts @ each) / shared.agents for each in (gains, spreads)
        )
        chances = (cited_shares(shared).marginal.frequencies / SCALE).astype(np.float32)
        sampling = np.array([evens, scores.centre @ chances])
        sampling += _SAMPLING_CREDIT / scores.narrowing * (scores.spread @ chances)
        hurdle, cost = (
            _LEAST_GAIN * gains,
            min(given.settings.switch_cost / scores.unit, _MOST_COST),
        )
        pins = cost > spread / scores.narrowing
        if cost:
            cost_a_round, later = _switching(cost, shared, steadiness.stay, scores, gain)
            hurdle, draws = hurdle + np.float32(cost_a_round), draws + later
            sampling += later.mean() - (0 if pins else cost)
        sampling += hurdle
        hurdles = scores.spread * np.float32(steadiness.loyalty / scores.narrowing)
        hurdles += hurdle[:, None]
        if cost:
            hurdles += np.minimum(cost, scores.spread * np.float32(_PATIENCE / scores.narrowing))
        choices = draws, scores.context_of_group, sampling[0], caps
        agents = scores.group_of_agent, cited_fleet(shared).standing
        typical = gain + spread + 1e-12, spread / scores.narrowing
        return cls(choices, *agents, sampling, hurdles, *typical, pins)

    def scores_of(self, clusters: Integers) -> Floats:
        draws, context_of_group, _, _ = self.choices
        own = self.groups, self.standing, clusters.astype(np.int32, copy=False)
        return _scores_of(draws, context_of_group, self.sampling, self.hurdles, *own)


def _switching(
    cost: float, shared: SharedRound, stay: float, scores: Scores, gain: float
) -> tuple[float, Floats]:
    """A switch's cost spread over the rounds for which it pays, and each action's later worth.

    It pays until the context changes, or until the next switch, going by the fleet's recent rate.
    If it is kept longer than its context lasts, it then earns its mean over all contexts. A poor
    mean costs at most one more switch.
    """
    kept_rounds = min(shared.round, SCALE / max(1, cited_fleet(shared).changing))
    paying_rounds = 1 / max(1 - stay, 1 / kept_rounds)
    shares, agents = scores.agent_counts / shared.agents, shared.agents
    best = (means := shares @ scores.centre).argmax()
    # The round's contexts are only a sample. A prior keeps a few agents from looking sure.
    scatter = shares @ (scores.centre - scores.centre[:, [best]] - means + means[best]) ** 2
    error = np.sqrt((scatter + _PRIOR_AGENTS * gain**2 / agents) / agents)
    behind = np.maximum(0, means[best] - means - _SURE * error)
    later = -np.minimum(cost, (kept_rounds - paying_rounds) * behind)
    return cost / paying_rounds, (later / paying_rounds).astype(np.float32)


@kernel
def _gains_and_spreads(centre: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """By context, over its allowed actions: the best's lead on the mean, and the mean spread."""
    gains, spreads = np.empty(len(centre), np.float32), np.empty(len(centre), np.float32)
    for context in range(len(centre)):
        top, total, doubts, allowed = -1e30, 0.0, 0.0, 0
        for action in range(centre.shape[1]):
            score = centre[context, action]
            if score > LEAST_ALLOWED:
                top, total, allowed = max(top, score), total + score, allowed + 1
                doubts += spread[context, action]
        gains[context], spreads[context] = top - total / allowed, doubts / allowed
    return gains, spreads


@kernel
def _scores_of(
    draws: Floats,
    context_of_group: Integers,
    sampling: Floats,
    hurdles: Floats,
    groups: Integers,
    standing: Integers,
    clusters: Integers,
) -> Floats:
    scores, actions = np.empty(len(groups), np.float32), draws.shape[1]
    for agent, group in enumerate(groups):
        cluster = clusters[agent]
        if cluster < actions:
            scores[agent] = draws[group, cluster] + hurdles[context_of_group[group], cluster] * (
                cluster == standing[agent]
            )
        else:
            scores[agent] = sampling[cluster - actions, context_of_group[group]]
    return scores
