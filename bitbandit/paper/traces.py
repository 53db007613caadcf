"""One run of the paper's bandit experiments, with everything that its figures show."""

from dataclasses import dataclass

import numpy as np

from bitbandit.local import LocalBandit
from bitbandit.simulation.rivals import Rival
from bitbandit.simulation.run import Experiment, Step, simulate, summary
from bitbandit.theory.rate_distortion import information_bits
from bitbandit_decision_maker.coding.paper.divergence import mean_kl_nats
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_protocol.arrays import Floats


@dataclass(frozen=True)
class Trace:
    """Each of `series` has a row for every round. pi is Thompson's policy, and Q the one played."""

    series: dict[str, Floats]
    all_in_bits_per_agent: float


def trace(experiment: Experiment) -> Trace:
    world = experiment.environment
    count, weights = len(world.contexts), world.frequencies
    names, best = list(map(str, range(count))), world.means.argmax(axis=1)
    played = np.full(world.means.shape, 1 / len(world.actions))
    last, rows = played.copy(), []

    def policies(step: Step) -> dict[str, float]:
        assert not isinstance(step.player, Rival)
        player, bandit = step.player, step.player.decision_maker
        target = bandit.learner.policy(
            ContextTable(names), bandit.live, bandit.rounds, bandit.rounds
        )
        drift, sent = mean_kl_nats(last, target, weights), False
        if not isinstance(player, LocalBandit):
            played[step.contexts] = player.agent_policies
        elif (decoded := (record := player.record(bandit.rounds)).decoded()).clusters is None:
            played[:] = target
        else:
            assert decoded.sampled_from is not None
            played[step.contexts] = decoded.sampled_from.chances(decoded.clusters)
            if sent := record.codebook_frame is not None:
                last[:] = target
        return {
            "target_rate": information_bits(target, weights),
            "played_rate": information_bits(played, weights),
            "target_best": weights @ target[np.arange(count), best],
            "played_best": weights @ played[np.arange(count), best],
            "divergence": mean_kl_nats(played, target, weights),
            "drift": drift,
            "codebook_sent": sent,
        }

    def observe(step: Step) -> None:
        gaps = world.gaps[step.contexts, step.actions]
        outcomes = {
            "regret": np.bincount(step.contexts, gaps, count),
            "reward": np.bincount(step.contexts, step.rewards, count),
            "visits": np.bincount(step.contexts, minlength=count),
        }
        samples_thompson = experiment.settings.get("learner") == "thompson"
        rows.append(outcomes | (policies(step) if samples_thompson else {}))

    totals = summary(experiment, simulate(experiment, observe))
    series = {key: np.array([row[key] for row in rows], float) for key in rows[0]}
    return Trace(series, totals["all_in_bits_per_agent"])
