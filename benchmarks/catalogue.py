"""Bars by site, items that come and go, and a year of daily changes."""

import time
import tracemalloc
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

from benchmarks.rig import Row
from bitbandit import LocalBandit
from tests.catalogues import Shop, gain_with_bars, regret_after_replacing, shop_regret

SCHEMES, SEEDS = ("cluster", "trellis"), range(100, 106)
EXPLORATIONS = ("--epsilon 0.02", "--squarecb --gamma_scale 100", "--squarecb --gamma_scale 1000")


class VowpalWabbit:
    """`--cb_explore_adf`, with each segment crossed with each item's name and kind."""

    def __init__(self, shop: Shop, options: str) -> None:
        from vowpalwabbit import Workspace

        self.workspace = Workspace(f"--cb_explore_adf -q ca {options} --quiet")
        self.random = np.random.default_rng(1)
        self.configure(shop.actions())

    def configure(self, actions: dict) -> None:
        self.lines = [f"|a i{item} {each['kind']}" for item, each in actions.items()]

    def decide(self, segments: np.ndarray) -> SimpleNamespace:
        table = np.array(
            [self.workspace.predict([f"shared |c s{s}", *self.lines]) for s in range(8)]
        )
        totals = table[segments].cumsum(axis=1)
        actions = (totals < self.random.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)
        played = zip(segments, actions, table[segments, actions], strict=True)
        return SimpleNamespace(round=played, action_indices=actions)

    def reward(self, played: Iterator, rewards: np.ndarray) -> None:
        for (segment, action, chance), reward in zip(played, rewards, strict=True):
            lines = self.lines.copy()
            lines[action] = f"0:{-int(reward)}:{chance} {lines[action]}"
            self.workspace.learn([f"shared |c s{segment}", *lines])


def _rivals_regret(seed: int, options: str) -> float:
    return (shop := Shop(seed)).regret(VowpalWabbit(shop, options))


def _year() -> Iterator[Row]:
    """1,000 live items, of which 20 are replaced each day of 3 rounds."""
    random = np.random.default_rng(0)
    items = {number: {"kind": f"k{number % 5}"} for number in range(1000)}
    bandit, seconds = LocalBandit(actions=items, bits_per_agent=2, seed=0), []
    tracemalloc.start()
    for day in range(1, 366):
        started, new = time.perf_counter(), range(980 + 20 * day, 1000 + 20 * day)
        items = dict(list(items.items())[20:]) | {n: {"kind": f"k{n % 5}"} for n in new}
        bandit.configure(actions=items)
        for _ in range(3):
            bandit.reward(
                bandit.decide(random.integers(8, size=200)).round, random.random(200) < 0.2
            )
        seconds.append(time.perf_counter() - started)
        if day in (90, 180, 365):
            megabytes = tracemalloc.get_traced_memory()[0] / 1e6
            yield {
                "Day": day,
                "ms": f"{1e3 * np.median(seconds[-30:]):.0f}",
                "MB": f"{megabytes:.1f}",
            }
    tracemalloc.stop()


def measure() -> Iterator[Row]:
    for shape in ("one best", "scattered"):
        row: Row = {"Share of the gain kept under bars": shape}
        for scheme in SCHEMES:
            gains = [sum(gain_with_bars(scheme, s, b, shape) for s in SEEDS) for b in (True, False)]
            row[scheme] = f"{gains[0] / gains[1]:.2f}"
        yield row
    for scheme, bits in (("cluster", 5), ("cluster", 2), ("trellis", 2)):
        yield {"Regret in the shop": f"{scheme}, {bits} bits"} | {
            str(told): f"{np.mean([shop_regret(s, told, bits, scheme) for s in SEEDS]):.0f}"
            for told in (None, "kinds", "noise")
        }
    for options in (f"{each} -l {rate}" for each in EXPLORATIONS for rate in (0.1, 0.5, 2, 8)):
        regret = np.mean([_rivals_regret(seed, options) for seed in SEEDS])
        yield {"Vowpal Wabbit": options, "Regret": f"{regret:.0f}"}
    for scheme in SCHEMES:
        kept, changed = (
            np.mean([regret_after_replacing(seed, count, scheme) for seed in SEEDS], axis=0)
            for count in (0, 10)
        )
        yield {"10 of 1,000": scheme, "Regret": f"{changed[0] / kept[0]:.3f}", "Bytes": changed[1]}
    yield from _year()
