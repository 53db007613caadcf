"""Compiling every kernel, or loading it from the cache, before the first request."""

from typing import Any

import numpy as np

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.registry import BUILT_IN
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_protocol.link.reports import Report, whole_report
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards


def warm_up() -> None:
    """Play a few rounds down every path. A test checks that no other input compiles anything."""
    choices: list[dict[str, Any]] = [
        *({"scheme": name, "bits_per_agent": 3} for name in BUILT_IN.schemes),
        *(
            {"scheme": name, "bits_per_agent": scheme.compared_at(0.7, 8)}
            for name, scheme in BUILT_IN.schemes.items()
        ),
        *({"learner": name} for name in BUILT_IN.learners),
        {"learner": "pooled", "half_life_rounds": 10},
    ]
    numbers = np.arange(1100) % 7
    plays = [(choice, Contexts.checked(numbers)) for choice in choices]
    objects = Contexts.checked([{"kind": str(n), "size": n} for n in numbers.tolist()])
    described = {"learner": "pooled", "actions": {n: {"kind": str(n % 2)} for n in range(8)}}
    plays += [({"learner": "pooled"}, objects), (described, objects), (described, plays[0][1])]
    for choice, contexts in plays:
        base = {"actions": list(range(8)), "bits_per_agent": 0.7, "seed": 0, "learner": "thompson"}
        bandit = Bandit("warm-up", 0, Settings.checked(base | choice))
        bandit.open_channel(DEFAULT_CONTROLLER, 0)
        for _ in range(3):
            record = bandit.decide(RoundRequest(contexts), 0)
            rewards = GivenRewards.checked(record.actions % 2 == contexts.of_agent % 2).rewards
            bandit.reward(record, Report.read(whole_report(record, rewards)).said(record), 0)
        bandit.learner.policy(contexts.table, bandit.live, 1, 0)
