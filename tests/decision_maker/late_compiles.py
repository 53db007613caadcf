"""Prints the kernels that some input compiles after the warm-up. It needs a fresh process."""

import gc
import itertools

import numba
import numpy as np

from bitbandit import LocalBandit
from bitbandit_decision_maker.analysis.planning import gain_known_to, plan
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.warm_up import warm_up


def signatures():
    kernels = [
        each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)
    ]
    return {(each.py_func.__name__, str(types)) for each in kernels for types in each.signatures}


warm_up()
warm = signatures()
extras = [
    {},
    {"reward_model": "gaussian"},
    {"holdout": 0.1, "half_life_rounds": 5},
    {"distortion": "forward-kl"},
]
schemes, learners = (
    ["cluster", "trellis", "paper-cluster", "marginal"],
    ["pooled", "thompson", "linear"],
)
for scheme, learner, (actions, agents, bits), extra in itertools.product(
    schemes, learners, [(1, 1, 1), (5, 3, 1), (9, 700, 0.3), (9, 700, 6)], extras
):
    bandit = LocalBandit(
        actions=list(range(actions)), bits_per_agent=bits, scheme=scheme, learner=learner, **extra
    )
    for _ in range(2):
        decision = bandit.decide(np.arange(agents, dtype=np.uint16) % 3)
        bandit.reward(decision.round, decision.action_indices % 2)
    bandit.decision_maker.policy(ContextTable(["0"]))
for extra in extras:
    bandit = LocalBandit(actions=[0, 1], bits_per_agent=1, **extra)
    for number in range(1, 40):
        mixed = [{"a": str(n % 2), "b": n % 3 == 0, "c": n % 5} for n in range(60)] + ["x"] * (
            number % 2
        )
        right = (
            bandit.decide(mixed).action_indices
            == np.arange(len(mixed)) // (1 + number // 30) % 6 % 5 // 3
        )
        bandit.reward(number, right)
for scheme in schemes[:2]:
    bandit = LocalBandit(
        actions=list(range(300)),
        bits_per_agent=2,
        scheme=scheme,
        barred={0: [1]},
        fallback_action=0,
    )
    bandit.reward(1, bandit.decide(np.arange(20_000) % 3).action_indices % 2)
    kinds = {action: {"kind": action % 3, "name": str(action % 4)} for action in range(1, 30)}
    bandit.configure(actions={0: {}} | kinds)
    for number in range(2, 30):
        decision = bandit.decide(np.arange(900) % 3, exclude=[[2], [3], []] * 300)
        bandit.reward(number, decision.action_indices % 3 == np.arange(900) % 3)
maker = bandit.decision_maker
plan(gain_known_to(maker), bandit.settings, agents=500)
print(len(warm) > 10, sorted(signatures() - warm))
