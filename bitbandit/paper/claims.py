"""Each claim of the paper, and the figure by which we test it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bitbandit.paper.experiments import AGENTS, EVEN, SIZE, Key, Results, target_policies
from bitbandit.paper.verdicts import Claim
from bitbandit.theory.rate_distortion import information_bits
from bitbandit_protocol.arrays import Floats

_STATE = 10
_LEVEL_ABOVE = 0.85


def _target_bits(name: str, results: Results) -> float:
    targets = (target_policies(seed)[name] for seed in results.seeds)
    return float(np.mean([information_bits(target, EVEN) for target in targets]))


def _round_that_needs_more(results: Results) -> float:
    rates = results.series("deterministic", "perfect", "target_rate").mean(axis=0)
    return int(np.append(rates > 2.5, True).argmax()) + 1


def _rounds_between_codebooks(key: Key, results: Results) -> float:
    return float(1 / results.series(*key, "codebook_sent").mean())


def _bits_to_raw(results: Results) -> float:
    bits = partial(results.all_in_bits, "deterministic")
    return bits("paper-cluster") / bits("perfect")


def _log_log_slope(agent: str, results: Results) -> float:
    total = results.series("deterministic", agent, "regret")[..., _STATE].mean(axis=0).cumsum()
    rounds = np.arange(1, len(total) + 1)
    return float(np.polyfit(np.log(rounds[50:]), np.log(total[50:]), 1)[0])


def _late_to_early(key: Key, results: Results) -> Floats:
    """For each state, regret in the last quarter of the run over that in the second."""
    quarters = np.split(results.series(*key, "regret").mean(axis=0), 4)
    ratios: Floats = (quarters[3].sum(axis=0) + 1e-9) / (quarters[1].sum(axis=0) + 1e-9)
    return ratios


def _late_to_early_in_state(agent: str, results: Results) -> float:
    return float(_late_to_early(("deterministic", agent), results)[_STATE])


def _level_states(label: str, results: Results) -> float:
    return int((_late_to_early(("classes", label), results) >= _LEVEL_ABOVE).sum())


def _smallest_step(group: str, results: Results) -> float:
    regrets = np.array([results.total_regret(group, agent) for agent in AGENTS])
    return float((regrets[1:] / regrets[:-1]).min())


def _cluster_to_comm(group: str, results: Results) -> float:
    return results.total_regret(group, "paper-cluster") / results.total_regret(group, "comm")


def _end_to_start(label: str, results: Results) -> float:
    regret = results.regret_per_agent("lemmas", label).mean(axis=0)
    return float(regret[250:].mean() / regret[50:100].mean())


def _rate_claims() -> Iterator[Claim]:
    for name, bits in (("Deterministic", 4), ("Block", 2), ("Random Deterministic", 4)):
        words = f"The {name} target needs about {bits} bits at zero distortion."
        figure = partial(_target_bits, name)
        yield Claim(
            "4.1", words, "Its bits are within 5%.", figure, ".3f", 0.95 * bits, 1.05 * bits
        )
    words = "The rate that Thompson's policy needs passes 2.5 bits near round 40."
    yield Claim("4.2", words, "The round is 30 to 50.", _round_that_needs_more, ".0f", 30, 50)
    for threshold, key in (("0.2", ("deterministic", "paper-cluster")), ("2", ("threshold", "2"))):
        words = f"A new codebook is sent about every 7 rounds (reading β as {threshold})."
        figure = partial(_rounds_between_codebooks, key)
        yield Claim("4.2", words, "The mean gap is 5 to 9 rounds.", figure, ".1f", 5, 9)
    words = "The Cluster agent uses 3 bits per agent, where raw actions take 4."
    test = "Its bytes over those of raw actions are under 1, with codebooks and headers counted."
    yield Claim("4.2", words, test, _bits_to_raw, ".2f", most=1)


def _regret_claims() -> Iterator[Claim]:
    for agent in ("comm", "paper-cluster"):
        words = f"{agent} has sub-linear regret in state {_STATE}."
        test = "The log-log slope of cumulative regret in rounds 51 to 200 is under 1."
        yield Claim("4.2", words, test, partial(_log_log_slope, agent), ".2f", most=1)
        test = "Regret in rounds 151 to 200 over that in rounds 51 to 100 is under 1."
        yield Claim("4.2", words, test, partial(_late_to_early_in_state, agent), ".2f", most=1)
    for section, group in (("4.2", "deterministic"), ("C.3", "block")):
        words = f"Perfect does best, and Marginal worst ({group})."
        test = f"In the order {', '.join(AGENTS)}, the least ratio of neighbours' regret is over 1."
        yield Claim(section, words, test, partial(_smallest_step, group), ".2f", least=1)
        words, test = f"Cluster is close to Comm ({group}).", "Their regrets' ratio is under 1.25."
        yield Claim("5", words, test, partial(_cluster_to_comm, group), ".2f", most=1.25)
    for label in ("B = 1", "B = 2"):
        words = f"With {label}, regret is not sub-linear in several states."
        test = (
            f"At least 3 states have {_LEVEL_ABOVE:.0%} as much regret, or more, "
            "in rounds 151 to 200 as in rounds 51 to 100."
        )
        yield Claim("C.4", words, test, partial(_level_states, label), ".0f", least=3, ceiling=SIZE)


def _lemma_claims() -> Iterator[Claim]:
    test = "At {}, regret in rounds 251 to 300 over that in rounds 51 to 100 is {} 0.5.".format
    words, figure = "Below H(A*), regret per round levels off.", partial(_end_to_start, "2.5 bits")
    yield Claim("Lemma 3.1", words, test("2.5 bits", "over"), figure, ".2f", least=0.5)
    words, figure = "Above H(A*), it goes to zero.", partial(_end_to_start, "3.5 bits")
    yield Claim("Lemma 3.2", words, test("3.5 bits", "under"), figure, ".2f", most=0.5)


def claims() -> list[Claim]:
    return [*_rate_claims(), *_regret_claims(), *_lemma_claims()]
