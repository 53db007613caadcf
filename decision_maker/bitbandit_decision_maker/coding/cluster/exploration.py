"""Keeping every action within reach, though a rare one has a long index.

Left to the price alone, an agent would never try a rare action. The learner would then never hear
of it, and its index would never get shorter. But if the action proved best, its context would take
it up, and its index would shrink to match. So where a context knows next to nothing of an action,
its agents are charged only for that shorter index.
"""

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_protocol.arrays import Floats, Integers

# The discount is whole when the doubt about an action is this many times the context's least.
# Below that it shrinks by a bit each time that the action's evidence doubles.
_STARVED_DOUBT = 16.0
# A context with less of the round than this would hardly shorten an index.
_LEAST_SHARE = 2.0**-10
_NO_CAP = 99.0


@kernel
def context_terms(
    centre: Floats, spread: Floats, agent_counts: Integers
) -> tuple[Floats, Floats, Floats, float]:
    """What agents choose by, beside their draws.

    That is each context's score for the even cluster; context by action, the most bits that an
    agent is charged for; and, as means over agents, each action's score with no credit for
    exploring it, and their context's least doubt.
    """
    evens, caps = np.empty(len(spread), np.float32), np.empty_like(spread)
    agents, mean_least, sober = agent_counts.sum(), 0.0, np.zeros(spread.shape[1], np.float32)
    for context in range(len(spread)):
        least, total, share = (
            np.float32(1e30),
            np.float32(0),
            np.float32(agent_counts[context] / agents),
        )
        for action in range(spread.shape[1]):
            least, total = min(least, spread[context, action]), total + centre[context, action]
            sober[action] += share * (centre[context, action] - 2 * spread[context, action])
        evens[context], caps[context] = total / spread.shape[1], _NO_CAP
        mean_least += float(least * share)
        if agent_counts[context] > agents * _LEAST_SHARE:
            adopted = np.log2(agents / agent_counts[context])
            for action in range(spread.shape[1]):
                if spread[context, action] > 2 * least:
                    evidence = max(1.0, _STARVED_DOUBT * least / spread[context, action]) ** 2
                    caps[context, action] = adopted + np.log2(evidence)
    return evens, caps, sober, mean_least
