"""What a learner hands to an encoder."""

from dataclasses import dataclass, replace

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_protocol.arrays import Flags, Floats, Integers

# Far below any score, yet finite, so that sums over a path stay ordered.
BARRED = np.float32(-1e12)
LEAST_ALLOWED = BARRED / 2
# Past this many rows of draws in a round, agents of one context share rows.
MOST_GROUPS = 2**17
_POSITIONS = np.arange(MOST_GROUPS, dtype=np.int32)


@dataclass(slots=True)
class Scores:
    """Posterior draws, in float32, for groups of like agents. Columns are the live actions."""

    draws: Floats
    group_of_agent: Integers
    context_of_group: Integers
    # How many agents each context has.
    agent_counts: Integers
    # Context by action: what the draws scatter about, and by how much.
    centre: Floats
    spread: Floats
    # The reward that a difference of 1 in scores stands for.
    unit: float = 1.0
    # The spread, as a share of the posterior's deviation.
    narrowing: float = 1.0

    def bar(self, barred: Flags) -> None:
        """`barred` is context by action."""
        self.draws[barred[self.context_of_group]] = self.centre[barred] = BARRED

    def only(self, actions: Integers) -> "Scores":
        draws, centre, spread = (
            x.take(actions, axis=1) for x in (self.draws, self.centre, self.spread)
        )
        return replace(self, draws=draws, centre=centre, spread=spread)

    def shuffle_some(self, share: float, key: int) -> None:
        """Have this share of the agents want an action at random."""
        random = np.random.default_rng(key)
        chosen = random.random(len(self.draws)) < share
        self.draws[chosen] = random.permuted(self.draws[chosen], axis=1)

    def best_actions(self, agents: int) -> Integers:
        return best_columns(self.draws, self.group_of_agent[:agents])


@kernel
def best_columns(draws: Floats, groups: Integers) -> Integers:
    """`argmax(axis=1)[groups]`, which NumPy is slow at for short rows."""
    is_sample = len(groups) < len(draws)
    best = np.empty(min(len(groups), len(draws)), np.int32)
    for row in range(len(best)):
        group = np.uint64(groups[row] if is_sample else row)
        top, place = draws[group, 0], 0
        for action in range(1, draws.shape[1]):
            value = draws[group, action]
            place, top = action if value > top else place, max(top, value)
        best[row] = place
    return best if is_sample else best[groups]


@dataclass(frozen=True)
class Policy:
    """Action probabilities for every context so far, with how often each occurs."""

    probabilities: Floats
    frequencies: Floats
    context_of_agent: Integers
    # The first this many rows have evidence, and keep their places in later rounds.
    known: int
    means: Floats


def draw_groups(contexts: Contexts, most_groups: int) -> tuple[Integers, Integers]:
    """A draw for each agent or, in a huge round, for each few agents of one context.

    Returns the group of each agent and the context of each group.
    """
    agents = len(contexts.of_agent)
    if agents <= most_groups:
        return _POSITIONS[:agents], contexts.of_agent
    sizes = np.maximum(1, contexts.counts * most_groups // agents).astype(np.int32)
    starts = np.cumsum(sizes, dtype=np.int32) - sizes
    # A multiplicative hash of the position, since positions may follow a pattern of contexts.
    lots = np.arange(agents, dtype=np.uint32) * np.uint32(0x9E3779B1) >> np.uint32(1)
    groups = starts.take(contexts.of_agent) + lots.view(np.int32) % sizes.take(contexts.of_agent)
    return groups, np.arange(len(sizes), dtype=np.int32).repeat(sizes)
