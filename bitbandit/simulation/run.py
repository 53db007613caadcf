"""One run of one scheme in one environment."""

import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bitbandit.local import LocalBandit
from bitbandit.simulation.environment import Environment
from bitbandit.simulation.fleet import Fleet
from bitbandit.simulation.ideal import IdealBandit
from bitbandit.simulation.rivals import RIVALS, EachAlone, Rival
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.errors import Invalid

Player = LocalBandit | IdealBandit | Rival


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
    fleet: Fleet = field(default_factory=Fleet)


@dataclass(frozen=True)
class Step:
    """One round, for an observer. Contexts and actions are the environment's rows and columns."""

    player: Player
    contexts: Integers
    actions: Integers
    rewards: Floats


@dataclass(frozen=True)
class Outcome:
    """Arrays have one entry a round. Regret comes from the true means, summed over agents."""

    regrets: Floats
    rewards: Floats
    payload_bytes: Integers
    # How many positions got another action than in the round before.
    switches: Integers
    # `comm` sends no bytes. It has the mean I(S;A) of its policies in their place.
    meter: Meter | None
    ideal_bits_per_agent: float | None = None

    @property
    def regret(self) -> float:
        return float(self.regrets.sum())


def own_or_named(name: str) -> Any:
    """The object that `module:name` stands for. Any other text is a name in the registry."""
    if ":" not in name:
        return name
    # A script's own folder is on the path, but a console command's working folder is not.
    if (folder := os.getcwd()) not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Invalid(f"{name} cannot be loaded: {error}") from None


def player_for(experiment: Experiment) -> Player:
    settings: dict[str, Any] = experiment.settings | {
        "actions": experiment.environment.actions,
        "bits_per_agent": experiment.bits,
        "seed": experiment.seed,
    }
    if "learner" in settings:
        settings["learner"] = own_or_named(str(settings["learner"]))
    if experiment.scheme == IdealBandit.scheme_name:
        return IdealBandit(**settings)
    if rival := RIVALS.get(experiment.scheme):
        return rival(experiment.agents, **settings)
    return LocalBandit(scheme=own_or_named(experiment.scheme), **settings)


def simulate(experiment: Experiment, observe: Callable[[Step], None] | None = None) -> Outcome:
    world, rounds = experiment.environment, experiment.rounds
    player = player_for(experiment)
    random = np.random.default_rng(experiment.seed)
    regrets, earned, payload_bytes = np.zeros(rounds), np.zeros(rounds), np.zeros(rounds, int)
    switches, last_actions = np.zeros(rounds, int), None
    arriving = experiment.fleet.contexts(world, random, experiment.agents)
    for index in range(rounds):
        contexts = next(arriving)
        decision = player.decide(contexts)
        actions = decision.action_indices
        rewards = world.draw_rewards(random, contexts, actions)
        if observe:
            observe(Step(player, contexts, actions, rewards))
        player.reward(decision.round, rewards)
        regrets[index], earned[index] = world.gaps[contexts, actions].sum(), rewards.sum()
        payload_bytes[index] = decision.payload_bytes
        if last_actions is not None:
            switches[index] = np.count_nonzero(actions != last_actions)
        last_actions = actions
    by_round = regrets, earned, payload_bytes, switches
    if isinstance(player, IdealBandit):
        return Outcome(*by_round, None, float(np.mean(player.rates_bits)))
    return Outcome(*by_round, player.meter)


def summary(experiment: Experiment, outcome: Outcome) -> dict[str, Any]:
    """A run's totals. All-in bits count payloads, headers, uncharged codebooks and the set-up."""
    meter, agents = outcome.meter, experiment.agents * experiment.rounds
    earned, switches = float(outcome.rewards.sum()), int(outcome.switches.sum())
    switch_cost = float(experiment.settings.get("switch_cost") or 0)
    return {
        "environment": experiment.environment.name,
        "fleet": str(experiment.fleet),
        "scheme": experiment.scheme,
        "learner": "thompson"
        if experiment.scheme == EachAlone.scheme_name
        else experiment.settings.get("learner", "pooled"),
        "bits": experiment.bits,
        "agents": experiment.agents,
        "rounds": experiment.rounds,
        "seed": experiment.seed,
        "regret": outcome.regret,
        "mean_reward": earned / agents,
        "switches": switches,
        "mean_reward_net_of_switching": (earned - switch_cost * switches) / agents,
        "budget_bytes": meter and meter.budget_bytes,
        "payload_bytes": meter and meter.payload_bytes,
        "frame_bytes": meter and meter.payload_bytes + meter.header_bytes,
        "codebook_bytes": meter and meter.codebook_bytes,
        "uncharged_codebook_bytes": meter and meter.uncharged_codebook_bytes,
        "report_bytes": meter and meter.report_bytes,
        "all_in_bits_per_agent": meter.summary()["all_in_bits_per_agent"]
        if meter
        else outcome.ideal_bits_per_agent,
        "bound": meter is None,
    }
