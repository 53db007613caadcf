"""Compiling every kernel, or loading it from the cache, before the first request."""

from typing import Any

import numpy as np

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.coding.schemes import ENCODERS
from bitbandit_decision_maker.learning.learners import LEARNERS
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.round.channel import DEFAULT_CONTROLLER
from bitbandit_protocol.rest.settings import Settings


def warm_up() -> None:
    """Play a few rounds down every path. A test checks that no other input compiles anything."""
    choices: list[dict[str, Any]] = [
        *({"scheme": scheme, "bits_per_agent": 3} for scheme in ENCODERS),
        *({"scheme": scheme} for scheme in ENCODERS if scheme != "perfect"),
        *({"learner": learner} for learner in LEARNERS),
    ]
    contexts = Contexts.checked(np.arange(600) % 7)
    for choice in choices:
        base = {"actions": list(range(8)), "bits_per_agent": 0.7, "seed": 0, "learner": "thompson"}
        bandit = Bandit("warm-up", 0, Settings.checked(base | choice))
        bandit.open_channel(DEFAULT_CONTROLLER, 0)
        for _ in range(2):
            record = bandit.decide(contexts, DEFAULT_CONTROLLER, 0)
            bandit.reward(record, (record.actions == contexts.of_agent).astype(float), 0)
        bandit.learner.policy(contexts.names, bandit.live, 1, 0)
