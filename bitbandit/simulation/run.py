"""One run of one scheme in one environment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bitbandit.local import LocalBandit
from bitbandit.simulation.environment import Environment
from decision_maker.meter import Meter
from protocol.arrays import Floats, Integers


@dataclass(frozen=True)
class Experiment:
    """`settings` are any further settings of the bandit."""

    environment: Environment
    scheme: str
    bits: float
    agents: int
    rounds: int
    seed: int
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """One round, for an observer. Contexts and actions are the environment's rows and columns."""

    player: LocalBandit
    contexts: Integers
    actions: Integers
    rewards: Floats


@dataclass(frozen=True)
class Outcome:
    """Arrays have one entry a round. Regret comes from the true means, summed over agents."""

    regrets: Floats
    rewards: Floats
    payload_bytes: Integers
    meter: Meter

    @property
    def regret(self) -> float:
        return float(self.regrets.sum())


def simulate(experiment: Experiment, observe: Callable[[Step], None] | None = None) -> Outcome:
    world, rounds = experiment.environment, experiment.rounds
    player = LocalBandit(
        actions=world.actions,
        scheme=experiment.scheme,
        bits_per_agent=experiment.bits,
        seed=experiment.seed,
        **experiment.settings,
    )
    random = np.random.default_rng(experiment.seed)
    regrets, earned, payload_bytes = np.zeros(rounds), np.zeros(rounds), np.zeros(rounds, int)
    for index in range(rounds):
        contexts = world.draw_contexts(random, experiment.agents)
        decision = player.decide(contexts)
        actions = decision.action_indices
        rewards = world.draw_rewards(random, contexts, actions)
        if observe:
            observe(Step(player, contexts, actions, rewards))
        player.reward(decision.round, rewards)
        regrets[index], earned[index] = world.gaps[contexts, actions].sum(), rewards.sum()
        payload_bytes[index] = decision.payload_bytes
    return Outcome(regrets, earned, payload_bytes, player.meter)


def summary(experiment: Experiment, outcome: Outcome) -> dict[str, Any]:
    """A run's totals. All-in bits count payloads, headers, uncharged codebooks and the set-up."""
    meter, agents = outcome.meter, experiment.agents * experiment.rounds
    return {
        "environment": experiment.environment.name,
        "scheme": experiment.scheme,
        "learner": experiment.settings.get("learner", "pooled"),
        "bits": experiment.bits,
        "agents": experiment.agents,
        "rounds": experiment.rounds,
        "seed": experiment.seed,
        "regret": outcome.regret,
        "mean_reward": float(outcome.rewards.sum()) / agents,
        "budget_bytes": meter.budget_bytes,
        "payload_bytes": meter.payload_bytes,
        "frame_bytes": meter.payload_bytes + meter.header_bytes,
        "codebook_bytes": meter.codebook_bytes,
        "uncharged_codebook_bytes": meter.uncharged_codebook_bytes,
        "report_bytes": meter.report_bytes,
        "all_in_bits_per_agent": meter.summary()["all_in_bits_per_agent"],
    }
