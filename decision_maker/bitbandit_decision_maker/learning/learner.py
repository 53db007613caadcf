"""What every learner offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.learning.draws import Belief, drawn_scores
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.fading import Fading
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.scores import MOST_GROUPS, Scores
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.errors import Invalid

# Past this many draws in a round, agents of one context share rows.
_MOST_DRAWS = 2**22
# A policy is estimated from this many draws in all, and within these bounds for each context.
_POLICY_DRAWS, _DRAWS_EACH = 2**22, (16, 1024)
# An action may have this many rewards in flight, and an even share of a round, and this many more
# for each reward that has come.
_FIRST_TRIAL_AGENTS = 16
_IN_FLIGHT_PER_REWARD = 4

Snapshot = dict[str, Any]


class Space(NamedTuple):
    """Places for contexts or categories, and characters for their names."""

    places: int = 0
    characters: int = 0

    def fits(self, free: "Space") -> bool:
        return self.places <= max(0, free.places) and self.characters <= max(0, free.characters)


class Learner(ABC):
    """Actions are ids. `live` lists those on offer, and gives the columns of a result."""

    name: ClassVar[str]
    # Whether a feature may be a quantity.
    takes_numbers: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self, unbounded: bool) -> None:
        self.unbounded = unbounded
        self.fading = Fading()
        # The latest changes that it noticed: each one's round, and how many contexts it forgot.
        self.changes: list[list[int]] = []

    @abstractmethod
    def widen(self, action_count: int) -> None:
        """Make room for ids below `action_count`."""

    @abstractmethod
    def keep_actions(self, ids: Integers) -> None:
        """Forget every other action. These rise, and take the ids from 0 up."""

    def describe(self, ids: Integers, attributes: list[dict[str, Any]]) -> None:
        """Be told the attributes of the actions that have any: retired ones first, oldest first."""
        return

    @abstractmethod
    def check_room(self, contexts: ContextTable, action_count: int) -> None:
        """Refuse contexts or actions that would take the learner past its limits."""

    def newcomers(self, contexts: ContextTable) -> set[Hashable]:
        """What would each take a new place if these contexts were learned from."""
        return set()

    def memory_bytes(self) -> int:
        """Roughly what it holds. A service keeps fewer large learners in memory."""
        return 0

    def free_space(self, action_count: int) -> Space:
        return Space()

    @abstractmethod
    def learn(self, evidence: Evidence) -> None: ...

    @abstractmethod
    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        """Posterior means and standard deviations, in the rewards' own units."""

    @abstractmethod
    def action_pulls(self) -> Floats:
        """How many rewards each action has had, in all contexts."""

    @abstractmethod
    def known_contexts(self) -> tuple[list[str], Floats]:
        """Contexts with evidence, oldest first, and how much each has."""

    @abstractmethod
    def pulls(self, contexts: ContextTable, live: Integers, round_number: int) -> Floats | None:
        """How many rewards each cell has, if the learner counts by context."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """Arrays and JSON values from which `restore` rebuilds this learner exactly."""

    @abstractmethod
    def restore(self, snapshot: Snapshot) -> None: ...

    def belief(self, contexts: ContextTable, live: Integers, round_number: int) -> Belief:
        """What draws are made from: the estimates, unless a learner knows better."""
        means, deviations = self.estimates(contexts, live, round_number)
        # An encoder works in float32, which must suit rewards in any units.
        means = means - means.mean()
        unit = float(np.abs(means).max() + deviations.max()) or 1.0
        return Belief(means / unit, deviations / unit, (means - deviations) / unit, unit)

    def scores(
        self,
        contexts: Contexts,
        live: Integers,
        round_number: int,
        key: int,
        in_flight: Floats | None = None,
        steadiness: Steadiness | None = None,
    ) -> Scores:
        """A draw of each action's mean for each agent.

        `in_flight` is how many rewards each live action still waits for. An action is tried on
        hope only so far ahead of its rewards, so that a new one cannot take the whole fleet.
        `steadiness` is given for a fleet.
        """
        belief, rations = self.belief(contexts.table, live, round_number), None
        if in_flight is not None:
            rations = _rations(self.action_pulls(), live, in_flight, len(contexts.of_agent))
        return drawn_scores(contexts, belief, key, self.most_groups(live), rations, steadiness)

    def as_evidence(self, live: Integers, round_number: int) -> Evidence:
        """All that is known of the live actions, which it names by their place in `live`."""
        raise Invalid(
            f"the {self.name} learner keeps no counts by context; plan from its decision log"
        )

    def policy(
        self,
        contexts: ContextTable,
        live: Integers,
        round_number: int,
        key: int,
        barred: Flags | None = None,
    ) -> Floats:
        """How often each action has the best draw. Estimated, unless a learner knows better."""
        shares = np.empty((len(contexts), len(live)))
        each = int(np.clip(_POLICY_DRAWS // max(1, len(contexts)), *_DRAWS_EACH))
        step = max(1, self.most_groups(live) // each)
        for start in range(0, len(contexts), step):
            batch = contexts.take(np.arange(start, min(len(contexts), start + step)))
            of_agent = np.arange(len(batch), dtype=np.int32).repeat(each)
            scores = self.scores(Contexts(batch, of_agent), live, round_number, key + start)
            if barred is not None:
                scores.bar(barred[start : start + step])
            cells = of_agent * len(live) + scores.best_actions(len(of_agent))
            wins = np.bincount(cells, minlength=len(batch) * len(live))
            shares[start : start + step] = wins.reshape(len(batch), -1) / each
        return shares

    @staticmethod
    def most_groups(live: Integers) -> int:
        return min(MOST_GROUPS, _MOST_DRAWS // len(live))


@kernel
def _rations(pulls: Floats, live: Integers, in_flight: Floats, agents: int) -> Floats:
    first_trial = _FIRST_TRIAL_AGENTS + agents / len(live)
    rations: Floats = first_trial + _IN_FLIGHT_PER_REWARD * pulls[live] - in_flight
    return rations
