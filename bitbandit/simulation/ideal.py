"""The `comm` agent of Algorithm 1. It is a bound, with no bitstream: nothing is encoded."""

from typing import Any

import numpy as np

from bitbandit.decision import Decision
from bitbandit.theory.rate_distortion import rate_distortion
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.registry import installed
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import Purpose, round_key
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.settings import Settings


class IdealBandit:
    """Each agent samples from the policy closest to Thompson's among those with I(S;A) <= R."""

    scheme_name = "comm"

    def __init__(self, **settings: Any) -> None:
        registry, named = installed().adopting(settings)
        self.settings = with_seed(Settings.checked(named))
        if self.settings.barred or self.settings.holdout or self.settings.max_frame_bytes:
            raise Invalid("comm takes no barred, holdout or max_frame_bytes")
        self.decision_maker = Bandit("ideal", 0, self.settings, registry=registry)
        self.rates_bits: list[float] = []
        # The latest round's policy for each of its agents.
        self.agent_policies: Floats = np.zeros(0)

    def decide(self, contexts: Integers) -> Decision:
        bandit, settings, checked = self.decision_maker, self.settings, Contexts.checked(contexts)
        key = round_key(settings.seed or 0, bandit.rounds + 1, Purpose.LEARNER)
        target = bandit.beliefs(checked, key).policy()
        point = rate_distortion(
            target.probabilities, target.frequencies, rate_bits=settings.bits_per_agent
        )
        bandit.rounds += 1
        rho = min(1.0, settings.exploration / bandit.rounds)
        policy = (1 - rho) * point.policy + rho / len(settings.actions)
        self.agent_policies = policy[target.context_of_agent]
        actions = np.random.default_rng(key).multinomial(1, self.agent_policies).argmax(axis=1)
        self.rates_bits.append(point.rate_bits)
        self._played = checked, actions
        return Decision(bandit.rounds, actions, settings.actions, b"", 0, 0)

    def reward(self, round: int, rewards: Floats) -> None:
        """The rewards of the latest round."""
        learner = self.decision_maker.learner
        learner.learn(Evidence.of(round, *self._played, rewards, learner.unbounded))
