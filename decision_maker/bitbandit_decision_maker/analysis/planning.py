"""What each further bit per agent would earn: the real encoders, run on shrunk estimates."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bitbandit_decision_maker.analysis.shrinkage import Shrunk, shrink
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.learning.draws import Belief, drawn_scores
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.thompson import ThompsonLearner
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.lift import Z_95
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS
from bitbandit_protocol.rest.settings import Settings

_SETTLING_ROUNDS = 30
# A fleet needs longer: until most agents have moved, or each could have been sent this many bits.
_SETTLING_STAYS = 4
_SETTLING_BITS = 20
_MEASURED_AGENTS = 20_000
_MOST_MEASURED_ROUNDS = 300
# Contexts must differ in what they prefer by this many standard errors before any gain is claimed.
_CONVINCING_ERRORS = 3.0
# With less, the data is too thin if it hints at a gain, or could hide this share of the mean.
_HINTING_ERRORS = 1.5
_THIN_SHARE = 0.1
# Further bits are not worth having if they would add less than this share to the gain.
_NEGLIGIBLE_SHARE = 0.02
_TIE_BREAKING = 1e-3


class _Settled(ThompsonLearner):
    """A learner that has stopped exploring, since a plan is about what bits earn in the end."""

    def __init__(self, names: list[str], means: Floats) -> None:
        super().__init__(unbounded=False)
        self._places = {name: place for place, name in enumerate(names)}
        self._means = ((means - means.mean()) / (means.std() or 1)).astype(np.float32)

    def scores(
        self,
        contexts: Contexts,
        live: Integers,
        round_number: int,
        key: int,
        in_flight: object = None,
        steadiness: object = None,
    ) -> Scores:
        means = self._means[[self._places[name] for name in contexts.names]]
        belief = Belief(means, np.full_like(means, _TIE_BREAKING), means)
        return drawn_scores(contexts, belief, key, self.most_groups(live))


def budgets_for(action_count: int, stay: float = 0.0) -> list[float]:
    most = max(1, math.ceil(math.log2(action_count)))
    small = (0.1, 0.25, 0.5, 1.0, 1.5) if stay else (0.25, 0.5, 1.0, 1.5)
    return [bits for bits in small if bits < most] + [
        float(b) for b in range(min(2, most), most + 1)
    ]


def _settling_rounds(bits: float, stay: float) -> int:
    if not stay:
        return _SETTLING_ROUNDS
    until_moved = _SETTLING_STAYS / (1 - stay) if stay < 1 else math.inf
    return _SETTLING_ROUNDS + math.ceil(min(until_moved, _SETTLING_BITS / bits))


def _drawn_contexts(frequencies: Floats, rounds: int, agents: int, stay: float) -> Integers:
    """Round by agent. An agent keeps its context with chance `stay`, or else draws a new one."""
    random = np.random.default_rng(0)
    drawn = random.choice(len(frequencies), (rounds, agents), p=frequencies)
    if stay:
        # Luck in a slow fleet's first round would never average out, so it starts in proportion.
        quantiles = (random.permutation(agents) + 0.5) / agents
        drawn[0] = np.searchsorted(frequencies.cumsum(), quantiles)
        for before, now in pairwise(drawn):
            np.copyto(now, before, where=random.random(agents) < stay)
    return drawn


def _verdict(shrunk: Shrunk, mean: float) -> str:
    if shrunk.interaction > _CONVINCING_ERRORS * shrunk.interaction_error:
        return "gain"
    could_hide = (shrunk.interaction + Z_95 * shrunk.interaction_error) ** 0.5
    hinted = shrunk.interaction > _HINTING_ERRORS * shrunk.interaction_error
    return "too-thin" if hinted or could_hide > _THIN_SHARE * abs(mean) else "no-gain"


def plan(
    evidence: Evidence,
    settings: Settings,
    schemes: Sequence[str] = ("cluster", "trellis"),
    agents: int = 1000,
    done_one: Callable[[], None] = lambda: None,
    stay: float = 0.0,
) -> dict[str, Any]:
    """`evidence` names actions by their place in `settings.actions`.

    `stay` is the chance that an agent keeps its context from one round to the next.
    """
    names, width = evidence.table.names, len(settings.actions)
    if not evidence.counts.sum() > 0:
        raise Invalid("there are no rewards to plan from yet")
    if len(names) * width > MAX_CELLS:
        raise Invalid(f"distinct contexts times actions is over {MAX_CELLS}; use fewer columns")
    shrunk = shrink(evidence, width)
    frequencies, means = shrunk.visits / shrunk.visits.sum(), evidence.origin + shrunk.means
    single = int((frequencies @ means).argmax())
    base = float(frequencies @ means[:, single])
    verdict = _verdict(shrunk, base)

    measured = min(_MOST_MEASURED_ROUNDS, -(-_MEASURED_AGENTS // agents))
    budgets = budgets_for(width, stay)
    drawn = _drawn_contexts(
        frequencies, _settling_rounds(budgets[0], stay) + measured, agents, stay
    )
    rounds = [Contexts.of_names([names[place] for place in row]) for row in drawn.tolist()]
    contexts, learner = drawn[-measured:].ravel(), _Settled(names, shrunk.means)

    def budget(scheme: str, bits: float) -> dict[str, float]:
        bandit = Bandit("plan", 0, settings.changed({"scheme": scheme, "bits_per_agent": bits}))
        bandit.learner = learner
        bandit.open_channel(DEFAULT_CONTROLLER, 0)
        played = rounds[-_settling_rounds(bits, stay) - measured :]
        actions = np.concatenate(
            [bandit.decide(RoundRequest(each), 0).actions for each in played][-measured:]
        )
        # The gain is a weighted sum of cells: those played, less those of the single action.
        cells, places = np.unique(
            np.concatenate((contexts * width + actions, contexts * width + single)),
            return_inverse=True,
        )
        weights = np.bincount(places, np.repeat([1, -1], len(contexts))) / len(contexts)
        gain = float(weights @ shrunk.means.ravel()[cells])
        margin = Z_95 * float(weights**2 @ shrunk.variances.ravel()[cells]) ** 0.5
        done_one()
        gain = max(gain, 0.0) if verdict == "gain" else 0.0
        return {"bits": bits, "reward": base + gain, "gain": gain, "gain_margin": margin}

    found = {scheme: [budget(scheme, bits) for bits in budgets] for scheme in schemes}
    if verdict == "gain" and not any(
        b["gain"] > b["gain_margin"] for each in found.values() for b in each
    ):
        # Contexts differ, yet the same action is best in all that can be told.
        verdict = "no-gain"
    return {
        "verdict": verdict,
        "rewards": float(shrunk.visits.sum()),
        "agents": agents,
        "stay": stay,
        "reward_with_no_bits": base,
        "schemes": {
            name: {"enough_bits": _enough(each, verdict), "budgets": each}
            for name, each in found.items()
        },
    }


def _enough(budgets: list[dict[str, float]], verdict: str) -> float | None:
    if verdict != "gain":
        return 0.0 if verdict == "no-gain" else None
    most = max(each["gain"] for each in budgets)
    return next(each["bits"] for each in budgets if each["gain"] >= (1 - _NEGLIGIBLE_SHARE) * most)
