"""Agents picked by shared randomness, who play uniformly whatever the payload says.

They are the holdout, and the vanishing exploration rho_t of the paper's section 3.3.
"""

import numpy as np

from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.codes.randomness import SCALE, Purpose, draws, round_key
from bitbandit_protocol.link.setup import Setup

_CHOICE_BITS = 31


def uniform_parts(setup: Setup, round_number: int) -> int:
    """How many agents in SCALE play uniformly. Exploration falls as 1 / round."""
    return min(SCALE, setup.holdout_parts + setup.exploration_parts // round_number)


def _lots(setup: Setup, round_number: int, agents: int) -> Integers:
    return draws(round_key(setup.seed, round_number, Purpose.UNIFORM_AGENT), np.arange(agents))


def held_out(setup: Setup, round_number: int, agents: int) -> Flags:
    return _lots(setup, round_number, agents) < setup.holdout_parts


def plays_uniformly(setup: Setup, round_number: int, agents: int) -> Flags:
    return _lots(setup, round_number, agents) < uniform_parts(setup, round_number)


def with_uniform_play(
    setup: Setup, round_number: int, actions: Integers, among: tuple[int, ...]
) -> Integers:
    picked = plays_uniformly(setup, round_number, len(actions)).nonzero()[0]
    key = round_key(setup.seed, round_number, Purpose.UNIFORM_ACTION)
    choices = draws(key, picked, _CHOICE_BITS) * len(among) >> _CHOICE_BITS
    played = actions.copy()
    played[picked] = np.array(among)[choices]
    return played
