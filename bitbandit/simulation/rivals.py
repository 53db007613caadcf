"""What people would do without bitbandit. These run in simulation only."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from bitbandit.decision import Decision
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.registry import installed
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.setups import with_seed
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.budget import budget_bytes, index_bits, whole_bytes
from bitbandit_protocol.codes.randomness import Purpose, round_key
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.settings import Settings


class Rival(ABC):
    """Its meter counts payloads only: a rival is charged for no header, set-up or report."""

    scheme_name: ClassVar[str]

    def __init__(self, agents: int, **settings: Any) -> None:
        self._registry, named = installed().adopting(settings)
        self.settings = with_seed(Settings.checked(named))
        if self.settings.barred or self.settings.holdout or self.settings.max_frame_bytes:
            raise Invalid(f"{self.scheme_name} takes no barred, holdout or max_frame_bytes")
        self.meter = Meter()
        # The environment draws from the bare seed, and must not share a stream with us.
        self._random = np.random.default_rng([self.settings.seed or 0, 1])
        self._actions = self._random.integers(len(self.settings.actions), size=agents)

    @abstractmethod
    def decide(self, contexts: Integers) -> Decision: ...

    @abstractmethod
    def reward(self, round: int, rewards: Floats) -> None:
        """The rewards of the latest round."""

    def _decision(self, budget: int, payload_bytes: int) -> Decision:
        meter, actions = self.meter, self._actions.copy()
        meter.rounds += 1
        meter.agents += len(actions)
        meter.budget_bytes += budget
        meter.payload_bytes += payload_bytes
        return Decision(meter.rounds, actions, self.settings.actions, b"", budget, payload_bytes)


class _Budgeted(Rival):
    """It has our learner and our budget, so that only the way of sending differs."""

    def __init__(self, agents: int, **settings: Any) -> None:
        super().__init__(agents, **settings)
        self._bandit = Bandit(self.scheme_name, 0, self.settings, registry=self._registry)
        self._budget_bytes = budget_bytes(agents, self.settings.bits_per_agent)
        self._action_bits = index_bits(len(self.settings.actions))

    @abstractmethod
    def _send(self, scores: Scores, best: Integers) -> int:
        """Set the agents' actions. Returns the bits that it took."""

    def decide(self, contexts: Integers) -> Decision:
        bandit, self._contexts = self._bandit, Contexts.checked(contexts)
        key = round_key(self.settings.seed or 0, bandit.next_round, Purpose.LEARNER)
        scores = bandit.beliefs(self._contexts, key).scores()
        bandit.rounds += 1
        sent_bits = self._send(scores, scores.best_actions(len(contexts)))
        return self._decision(self._budget_bytes, whole_bytes(sent_bits))

    def reward(self, round: int, rewards: Floats) -> None:
        learner = self._bandit.learner
        learner.learn(Evidence.of(round, self._contexts, self._actions, rewards, learner.unbounded))


class ChangesOnly(_Budgeted):
    """Agents keep their actions. The changes that gain most go as (position, action) pairs."""

    scheme_name = "changes-only"

    def _send(self, scores: Scores, best: Integers) -> int:
        pair_bits, groups = max(1, index_bits(len(best)) + self._action_bits), scores.group_of_agent
        gains = scores.draws[groups, best] - scores.draws[groups, self._actions]
        room = min(8 * self._budget_bytes // pair_bits, int((gains > 0).sum()))
        changed = np.argsort(-gains, kind="stable")[:room]
        self._actions[changed] = best[changed]
        return room * pair_bits


class RawForSome(_Budgeted):
    """Raw actions for as many agents as fit. The rest play the action that was sent most."""

    scheme_name = "raw-for-some"

    def _send(self, scores: Scores, best: Integers) -> int:
        sent = best[: 8 * self._budget_bytes // max(1, self._action_bits)]
        if len(sent):
            self._actions[:] = np.bincount(sent).argmax()
            self._actions[: len(sent)] = sent
        return len(sent) * self._action_bits


class EachAlone(Rival):
    """No link and no context: each agent runs Thompson sampling from Beta(1, 1) on its rewards."""

    scheme_name = "alone"

    def __init__(self, agents: int, **settings: Any) -> None:
        # Settings must have a budget, though none of it is used.
        super().__init__(agents, **settings | {"bits_per_agent": 1})
        self._successes = np.ones((agents, len(self.settings.actions)))
        self._failures = self._successes.copy()

    def decide(self, contexts: Integers) -> Decision:
        self._actions = self._random.beta(self._successes, self._failures).argmax(axis=1)
        return self._decision(0, 0)

    def reward(self, round: int, rewards: Floats) -> None:
        played = np.arange(len(rewards)), self._actions
        self._successes[played] += rewards
        self._failures[played] += 1 - rewards


RIVALS: dict[str, type[Rival]] = {
    each.scheme_name: each for each in (ChangesOnly, RawForSome, EachAlone)
}
