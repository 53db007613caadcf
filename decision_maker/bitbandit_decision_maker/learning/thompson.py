"""The paper's learner: Thompson sampling for each context on its own, with exact draws."""

import numpy as np

from bitbandit_decision_maker.learning.exact_policy import thompson_policy
from bitbandit_decision_maker.learning.tabular import (
    PULLS,
    SQUARES,
    SUMS,
    TabularLearner,
    revive_starved,
)
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.scores import Scores, draw_groups
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.arrays import Flags, Floats, Integers


class ThompsonLearner(TabularLearner):
    """Beta(1, 1) priors. For unbounded rewards, a normal prior worth one typical reward."""

    name = "thompson"

    def beta_parameters(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        """A reward of 0.3 counts as 0.3 of a success and 0.7 of a failure."""
        cells = self.cells(contexts, live, round_number)
        return 1 + cells[SUMS], 1 + cells[PULLS] - cells[SUMS]

    def estimates(
        self, contexts: ContextTable, live: Integers, round_number: int
    ) -> tuple[Floats, Floats]:
        if not self.unbounded:
            return _beta_moments(*self.beta_parameters(contexts, live, round_number))
        cells = self.cells(contexts, live, round_number)
        weight, typical = 1 + cells[PULLS], self.scale.mean
        means = (typical + cells[SUMS]) / weight
        scatter = np.maximum(0, typical**2 + cells[SQUARES] - weight * means**2)
        # A cell that has seen only zeros, say, is not taken to vary less than rewards do overall.
        variance = np.maximum(self.scale.deviation**2, scatter / weight)
        return self.scale.origin + means, np.sqrt(variance / weight)

    def policy(
        self,
        contexts: ContextTable,
        live: Integers,
        round_number: int,
        key: int,
        barred: Flags | None = None,
    ) -> Floats:
        if self.unbounded:
            return super().policy(contexts, live, round_number, key, barred)
        return thompson_policy(*self.beta_parameters(contexts, live, round_number), barred)

    def scores(
        self,
        contexts: Contexts,
        live: Integers,
        round_number: int,
        key: int,
        in_flight: Floats | None = None,
        steadiness: Steadiness | None = None,
    ) -> Scores:
        """Exact draws, as in the paper, so they are never rationed or steadied."""
        random = np.random.default_rng(key)
        group_of_agent, rows = draw_groups(contexts, self.most_groups(live))
        if self.unbounded:
            centre, spread = self.estimates(contexts.table, live, round_number)
            centre -= self.scale.origin + self.scale.mean
            centre /= self.scale.deviation
            spread /= self.scale.deviation
            revive_starved(self.pulls(contexts.table, live, round_number), centre, spread)
            draws = random.normal(centre[rows], spread[rows])
        else:
            alpha, beta = self.beta_parameters(contexts.table, live, round_number)
            centre, spread = _beta_moments(alpha, beta)
            draws = random.beta(alpha[rows], beta[rows])
        single = np.float32
        return Scores(
            draws.astype(single),
            group_of_agent,
            rows,
            contexts.counts,
            centre.astype(single),
            spread.astype(single),
            self.scale.deviation if self.unbounded else 1.0,
        )


def _beta_moments(alpha: Floats, beta: Floats) -> tuple[Floats, Floats]:
    means = alpha / (alpha + beta)
    return means, np.sqrt(means * (1 - means) / (alpha + beta + 1))
