"""The learner's view of one round, in whichever form an encoder asks for."""

from dataclasses import dataclass

import numpy as np

from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.scores import Policy, Scores
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.arrays import Flags, Floats, Integers

_PROBING_SHARE = 1 / 16


@dataclass(slots=True)
class RoundBeliefs:
    learner: Learner
    live: Integers
    # Context by live action, if any is barred or excluded.
    barred: Flags | None
    round: int
    key: int
    contexts: Contexts
    in_flight: Floats
    # Whether some agents should try other actions, in case the silence is a failure after all.
    probing: bool
    steadiness: Steadiness | None = None
    _scores: Scores | None = None

    def scores(self) -> Scores:
        if self._scores:
            return self._scores
        scores = self._scores = self.learner.scores(
            self.contexts, self.live, self.round, self.key, self.in_flight, self.steadiness
        )
        if self.probing:
            scores.shuffle_some(_PROBING_SHARE, self.key)
        if self.barred is not None:
            scores.bar(self.barred)
        return scores

    def policy(self) -> Policy:
        """Over every context so far. Only the paper's schemes pay for this."""
        known, evidence = self.learner.known_contexts()
        everyone = Contexts.of_names(known + self.contexts.names)
        of_agent = everyone.of_agent[len(known) :].take(self.contexts.of_agent)
        counts = np.bincount(of_agent, minlength=len(everyone.names)).astype(float)
        counts[: len(known)] += evidence
        return Policy(
            self.learner.policy(everyone.table, self.live, self.round, self.key),
            counts / counts.sum(),
            of_agent,
            len(known),
            self.learner.estimates(everyone.table, self.live, self.round)[0],
        )
