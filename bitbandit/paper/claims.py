"""Each claim of the paper, the test that we put it to, and what we measured."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bitbandit.paper.experiments import AGENTS, EVEN, Results, target_policies
from bitbandit.theory.rate_distortion import information_bits
from bitbandit_protocol.arrays import Floats

# Cumulative regret grows as t to some power, which is 1 if it is linear.
_SUBLINEAR_BELOW = 0.8
_SUBLINEAR_TEST = f"regret grows as t^p after the first quarter, with p under {_SUBLINEAR_BELOW}"


class Claim(NamedTuple):
    section: str
    claim: str
    test: str
    measured: str
    holds: bool


def _growth(results: Results, group: str, label: str) -> Floats:
    """For each state, the p in t^p, from regret in the second and the last quarter of the run."""
    quarters = np.split(results.series(group, label, "regret").mean(axis=0), 4)
    second, last = (quarters[place].sum(axis=0) + 1e-9 for place in (1, 3))
    powers: Floats = 1 + np.log(last / second) / np.log(3.5 / 1.5)
    return powers


def _rate_claims(results: Results) -> Iterator[Claim]:
    for name, expected in (("Deterministic", 4), ("Block", 2), ("Random Deterministic", 4)):
        rate = information_bits(target_policies()[name], EVEN)
        claim = f"The {name} target needs about {expected} bits at zero distortion."
        yield Claim("4.1", claim, "within 5%", f"{rate:.3f} bits", abs(rate / expected - 1) < 0.05)
    needed = results.series("deterministic", "perfect", "target_rate").mean(axis=0) > 2.5
    passed = int(needed.argmax()) + 1
    yield Claim(
        "4.2",
        "The rate that Thompson's policy needs passes 2.5 bits near round 40.",
        "rounds 30 to 50",
        f"round {passed}" if needed.any() else "never",
        30 <= passed <= 50,
    )
    for threshold, key in (("0.2", ("deterministic", "paper-cluster")), ("2", ("threshold", "2"))):
        every = 1 / results.series(*key, "codebook_sent").mean()
        claim = f"A new codebook is sent about every 7 rounds (reading β as {threshold})."
        yield Claim(
            "4.2", claim, "5 to 9 rounds", f"every {every:.1f} rounds", bool(5 <= every <= 9)
        )
    raw_bits = results.all_in_bits("deterministic", "perfect")
    bits = results.all_in_bits("deterministic", "paper-cluster")
    yield Claim(
        "4.2",
        "The Cluster agent uses 3 bits per agent, where raw actions take 4.",
        "fewer than raw actions, with the 8-bit codebook and headers counted",
        f"{bits:.2f} bits, and {raw_bits:.2f} for raw actions",
        bits < raw_bits,
    )


def _regret_claims(results: Results) -> Iterator[Claim]:
    for agent in ("comm", "paper-cluster"):
        power = _growth(results, "deterministic", agent)[10]
        claim = f"{agent} has sub-linear regret in state 10."
        yield Claim(
            "4.2", claim, _SUBLINEAR_TEST, f"p = {power:.2f}", bool(power < _SUBLINEAR_BELOW)
        )
    for section, group in (("4.2", "deterministic"), ("C.3", "block")):
        regret = {a: results.series(group, a, "regret").sum(axis=(1, 2)).mean() for a in AGENTS}
        listed = ", ".join(f"{agent} {total:,.0f}" for agent, total in regret.items())
        in_order = list(regret.values()) == sorted(regret.values())
        yield Claim(
            section,
            "Perfect does best, and Marginal worst.",
            "total regret rises in the order listed",
            listed,
            in_order,
        )
        ratio = regret["paper-cluster"] / regret["comm"]
        claim = f"Cluster is close to Comm ({group})."
        yield Claim(
            "5", claim, "regret within 1.25 times", f"{ratio:.2f} times", bool(ratio <= 1.25)
        )
    linear = {
        label: int((_growth(results, "classes", label) >= _SUBLINEAR_BELOW).sum())
        for label in results.labels("classes")
    }
    yield Claim(
        "C.4",
        "With 1 or 2 bits, regret is not sub-linear in several states.",
        f"p is {_SUBLINEAR_BELOW} or more in at least 3 states",
        ", ".join(f"{count} of 16 at {label}" for label, count in linear.items()),
        min(linear["B = 1"], linear["B = 2"]) >= 3,
    )


def _lemma_claims(results: Results) -> Iterator[Claim]:
    for lemma, label, claim, vanishes in (
        ("3.1", "2.5 bits", "Below H(A*), regret per round levels off.", False),
        ("3.2", "3.5 bits", "Above H(A*), regret per round goes to zero.", True),
    ):
        regret = results.regret_per_agent("lemmas", label).mean(axis=0)
        early, late = regret[50:100].mean(), regret[250:].mean()
        measured = f"at {label}: {early:.4f} per agent in rounds 51–100, {late:.4f} in 251–300"
        test = "it more than halves between the two" if vanishes else "it does not halve"
        yield Claim(f"Lemma {lemma}", claim, test, measured, bool(late < early / 2) == vanishes)


def claims(results: Results) -> list[Claim]:
    return [*_rate_claims(results), *_regret_claims(results), *_lemma_claims(results)]
