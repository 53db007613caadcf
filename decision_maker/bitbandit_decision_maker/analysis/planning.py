"""What each further bit per agent would earn: the real encoders, run on estimated means."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bitbandit_decision_maker.analysis.feature_gain import (
    gain_by_features,
    gain_by_groups,
    gain_by_learner,
)
from bitbandit_decision_maker.analysis.gain import Gain, gain_by_context
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.learning.draws import Belief, drawn_scores
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.thompson import ThompsonLearner
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.lift import Z_95
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS
from bitbandit_protocol.rest.settings import Settings

# A larger round codes no better, so it is planned as one of this size.
MOST_AGENTS = 100_000
_SETTLING_ROUNDS = 30
# A fleet needs longer: until most agents have moved, or each could have been sent this many bits.
_SETTLING_STAYS = 4
_SETTLING_BITS = 20
_MEASURED_AGENTS = 20_000
_MOST_MEASURED_ROUNDS = 300
# Further bits are not worth having if they would add less than this share to the gain.
_NEGLIGIBLE_SHARE = 0.02
_TIE_BREAKING = 1e-3
_PLANNED_SETTINGS = {"actions", "effort", "reward_model", "fallback_action", "seed"}


class _Settled(ThompsonLearner):
    """A learner that has stopped exploring, since a plan is about what bits earn in the end."""

    def __init__(self, means: Floats) -> None:
        super().__init__(unbounded=False)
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
        means = self._means[list(map(int, contexts.names))]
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


def _check(evidence: Evidence, action_count: int) -> None:
    if not evidence.counts.sum() > 0:
        raise Invalid("there are no rewards to plan from yet")
    if len(evidence.table) * action_count > MAX_CELLS:
        raise Invalid(f"distinct contexts times actions is over {MAX_CELLS}; use fewer columns")


def _surest(gains: list[Gain]) -> Gain:
    """One that another has shown to be too low is out. Of the rest, an answer comes first."""
    shown = max(gain.low for gain in gains if gain is gains[0] or not gain.is_confounded)
    possible = [gain for gain in gains if gain.high >= shown] or gains
    best = min(possible, key=lambda gain: (gain.verdict == "too-thin", gain.high - gain.low))
    return gains[0] if best.verdict == "too-thin" else best


def gain_in_logs(logs: Sequence[Evidence], bandit: Bandit) -> Gain:
    """`logs` are views of one log. They name actions by their place in the bandit's settings."""
    gains, unbounded = [], bandit.learner.unbounded
    for evidence in logs:
        _check(evidence, len(bandit.live))
        evidence = evidence.of_rows(evidence.visits > 0)
        allowed = ~bandit.barred_in(evidence.table)
        gains.append(gain_by_context(evidence, allowed, unbounded))
        if evidence.table.has_objects and len(evidence.table) > 1:
            by_model = gain_by_features(evidence, allowed, unbounded)
            by_groups = gain_by_groups(evidence, allowed, unbounded)
            if by_model and by_groups and by_groups.value > by_model.high:
                by_model = None
            gains += filter(None, [by_model, by_groups])
    return _surest(gains)


def gain_known_to(bandit: Bandit) -> Gain:
    learner, live, gains = bandit.learner, bandit.live, []
    names, visits = learner.known_contexts()
    table, rows = ContextTable(names), np.arange(len(names), dtype=np.int32)
    seen = Evidence(0, table, rows, 0 * rows, visits, 0 * visits, 0 * visits, 0.0)
    _check(seen, len(live))
    allowed = ~bandit.barred_in(table)
    if learner.pulls(table.take(rows[:1]), live, bandit.rounds) is not None:
        _check(evidence := learner.as_evidence(live, bandit.rounds), len(live))
        gains.append(gain_by_context(evidence, allowed, learner.unbounded))
    if not gains or (table.has_objects and learner.takes_numbers):
        gains.append(gain_by_learner(learner, seen, live, allowed, bandit.rounds))
    return _surest(gains)


def plan(
    gain: Gain,
    settings: Settings,
    schemes: Sequence[str] = ("cluster", "trellis"),
    agents: int = 1000,
    done_one: Callable[[], None] = lambda: None,
    stay: float = 0.0,
) -> dict[str, Any]:
    """`stay` is the chance that an agent keeps its context from one round to the next."""
    budgets = budgets_for(len(settings.actions), stay)
    trial = _Trial(gain, settings, agents, stay, budgets[0]) if gain.verdict == "gain" else None

    def budget(scheme: str, bits: float) -> dict[str, float]:
        value, low, high = 0.0, 0.0, gain.high
        if trial:
            share, error = trial.share_earned(scheme, bits)
            value, low = share * gain.value, max(0.0, share - Z_95 * error) * gain.low
            high = min(1.0, share + Z_95 * error) * gain.high
        if settings.reward_model == "bernoulli":
            value, low, high = (min(each, 1 - gain.base) for each in (value, low, high))
        done_one()
        margin = max(value - low, high - value)
        found = {"gain": value, "gain_low": low, "gain_high": high, "gain_margin": margin}
        return {"bits": bits, "reward": gain.base + value} | found

    found = {scheme: [budget(scheme, bits) for bits in budgets] for scheme in schemes}
    return {
        "verdict": gain.verdict,
        "advice": _advice(gain),
        "rewards": gain.rewards,
        "agents": agents,
        "stay": stay,
        "reward_with_no_bits": gain.base,
        "unseen_share": gain.unseen_share,
        "rests_on_a_model": gain.rests_on_a_model,
        "schemes": {
            name: {"enough_bits": _enough(each, gain.verdict), "budgets": each}
            for name, each in found.items()
        },
    }


class _Trial:
    """Rounds of contexts, each named by its row of the gain's means, for the encoders to play."""

    def __init__(
        self, gain: Gain, settings: Settings, agents: int, stay: float, least_bits: float
    ) -> None:
        self._gain, self._stay, self._learner = gain, stay, _Settled(gain.means)
        self._measured = min(_MOST_MEASURED_ROUNDS, -(-_MEASURED_AGENTS // agents))
        rounds = _settling_rounds(least_bits, stay) + self._measured
        self._drawn = _drawn_contexts(gain.frequencies, rounds, min(agents, MOST_AGENTS), stay)
        self._rounds = [RoundRequest(Contexts.checked(row)) for row in self._drawn]
        barring = np.intersect1d(self._drawn, (~gain.allowed).nonzero()[0]).tolist()
        names = np.array(settings.actions, object)
        barred = {str(row): names[~gain.allowed[row]].tolist() for row in barring}
        self._settings = settings.model_dump(include=_PLANNED_SETTINGS) | {"barred": barred}

    def share_earned(self, scheme: str, bits: float) -> tuple[float, float]:
        """Of the gain that every agent's best action would bring; and its standard error."""
        gain, settings = self._gain, self._settings | {"scheme": scheme, "bits_per_agent": bits}
        bandit = Bandit("plan", 0, Settings.checked(settings))
        bandit.learner = self._learner
        bandit.open_channel(DEFAULT_CONTROLLER, 0)
        played = self._rounds[-_settling_rounds(bits, self._stay) - self._measured :]
        actions = [bandit.decide(each, 0).actions for each in played][-self._measured :]
        contexts = self._drawn[-self._measured :].ravel()
        single = gain.means[contexts, gain.single_action]
        earned, most = (
            gain.means[contexts, np.concatenate(actions)] - single,
            gain.best_means[contexts] - single,
        )
        if not most.any():
            return 1.0, 1.0
        share = float(earned.sum() / most.sum())
        return max(0.0, share), float(
            ((earned - share * most) / most.mean()).std() / len(most) ** 0.5
        )


def _advice(gain: Gain) -> str:
    if gain.verdict == "gain":
        return f"Enough bits would add {gain.low:.2g} to {gain.high:.2g} to the mean reward."
    if gain.verdict == "no-gain":
        return (
            f"These contexts need no bits. One action for all earns {gain.base:.3g}, and bits "
            f"could add at most {gain.high:.2g}."
        )
    causes = [
        f"The data is too thin: {gain.rewards:,.0f} reward{'s' * (gain.rewards != 1)} "
        "cannot tell what bits would earn."
    ]
    if gain.means.shape[1] == 1:
        return f"{causes[0]} They are all of one action. Log other actions too, chosen at random."
    if gain.is_confounded:
        causes.append("The actions were chosen by context, so they are hard to compare.")
    if gain.unseen_share >= 0.005:
        causes.append(
            f"{gain.unseen_share:.0%} of the pairs of context and action were never tried."
        )
    rows = max(gain.rows_needed, 2 * gain.rewards * (not gain.is_confounded))
    amount = f"At most about {float(f'{rows:.2g}'):,.0f}" if math.isfinite(rows) else "More"
    return (
        f"{' '.join(causes)} {amount} rows in which the action is chosen at random, as in a "
        "holdout, would settle it. A large gain, or fewer contexts or actions, would take fewer."
    )


def _enough(budgets: list[dict[str, float]], verdict: str) -> float | None:
    if verdict != "gain":
        return 0.0 if verdict == "no-gain" else None
    most = max(each["gain"] for each in budgets)
    return next(each["bits"] for each in budgets if each["gain"] >= (1 - _NEGLIGIBLE_SHARE) * most)
