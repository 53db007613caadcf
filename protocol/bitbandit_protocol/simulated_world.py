"""The world of the dashboard's simulated bandit.

Both ends draw it from shared randomness, so a controller can reward its own rounds, and the reports
cross the real link. Context c's best action is action c.
"""

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import Purpose, draws, round_key

CONTEXTS = (
    "north",
    "north-east",
    "east",
    "south-east",
    "south",
    "south-west",
    "west",
    "north-west",
)
_BEST_MEAN, _OTHER_MEAN = 0.8, 0.2
_CONTEXT_BITS, _LUCK_BITS = 3, 16


def _lots(seed: int, round_number: int, agents: int) -> Integers:
    key = round_key(seed, round_number, Purpose.SIMULATION)
    return draws(key, np.arange(agents), _CONTEXT_BITS + _LUCK_BITS)


def contexts_of(seed: int, round_number: int, agents: int) -> Integers:
    return _lots(seed, round_number, agents) >> _LUCK_BITS


def rewards_of(seed: int, round_number: int, actions: Integers) -> Floats:
    contexts, luck = np.divmod(_lots(seed, round_number, len(actions)), 1 << _LUCK_BITS)
    rewards: Floats = 1.0 * (
        luck < np.where(actions == contexts, _BEST_MEAN, _OTHER_MEAN) * 2**_LUCK_BITS
    )
    return rewards
