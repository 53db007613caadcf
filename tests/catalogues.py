"""Worlds whose actions are barred by site, or come and go."""

import numpy as np

from tests.two_ends import LocalBandit


def gain_with_bars(scheme, seed, barring, shape="one best", rounds=100):
    """200 sites each lack 3 of 30 actions. The mean gain over random play, at half a bit."""
    random = np.random.default_rng(seed)
    means = {
        "one best": 0.1 + 0.7 * np.eye(30)[random.integers(30, size=200)],
        "scattered": random.random((200, 30)),
        "poor fallback": random.random((200, 30)) * (np.arange(30) > 0),
    }[shape]
    lacks = np.array([1 + random.permutation(29)[:3] for _ in range(200)])
    allowed = np.ones(means.shape, bool)
    allowed[np.arange(200)[:, None], lacks] = not barring
    bars = {"barred": dict(enumerate(lacks)), "fallback_action": 0} if barring else {}
    bandit = LocalBandit(actions=range(30), bits_per_agent=0.5, scheme=scheme, seed=seed, **bars)
    chance, gains = means.mean(axis=1, where=allowed), []
    for _ in range(rounds):
        sites = random.integers(200, size=1000)
        actions = (decision := bandit.decide(sites)).action_indices
        assert allowed[sites, actions].all()
        bandit.reward(decision.round, random.random(1000) < means[sites, actions])
        gains.append((means[sites, actions] - chance[sites]).mean())
    return np.mean(gains)


class Shop:
    """30 live items of 5 kinds, of which a third are replaced every 10 rounds.

    Each of 8 segments has a taste for each kind, and each item is a little better or worse.
    """

    def __init__(self, seed, told="kinds", contexts="names", rate=0.5, quality=0.03):
        self.random = random = np.random.default_rng(seed)
        self.tastes, self.contexts, self.rate = random.uniform(0.1, 0.9, (8, 5)), contexts, rate
        self.kinds, self.quality = random.integers(5, size=9999), random.normal(0, quality, 9999)
        self.labels = {"kinds": self.kinds, "noise": random.integers(5, size=9999)}.get(told)
        self.live = np.arange(30)

    def actions(self):
        if self.labels is None:
            return self.live
        return {item: {"kind": f"k{self.labels[item]}"} for item in self.live.tolist()}

    def regret(self, player, rounds=150, agents=100):
        regret = 0.0
        for number in range(rounds):
            if number and number % 10 == 0:
                self.live[self.random.permutation(30)[:10]] = np.arange(20, 30) + number
                player.configure(actions=self.actions())
            segments, noise = self.random.integers(8, size=agents), self.random.random(agents)
            contexts = segments
            if self.contexts == "objects":
                contexts = [
                    {"segment": f"s{s}", "x": x} for s, x in zip(segments, noise, strict=True)
                ]
            means = self.tastes[segments][:, self.kinds[self.live]] + self.quality[self.live]
            means *= 2 * self.rate
            decision = player.decide(contexts)
            earned = means[np.arange(agents), decision.action_indices]
            player.reward(decision.round, self.random.random(agents) < earned)
            regret += (means.max(axis=1) - earned).sum()
        return regret


def shop_regret(seed, told, bits=5, scheme="cluster", rounds=150, **world):
    shop = Shop(seed, told, **world)
    bandit = LocalBandit(actions=shop.actions(), bits_per_agent=bits, scheme=scheme, seed=seed)
    return shop.regret(bandit, rounds)


def regret_after_replacing(seed, count, scheme="cluster"):
    """Of 1,000 actions, as many poor ones are replaced. The next 10 rounds, and the bytes sent."""
    random, names = np.random.default_rng(seed), [f"item-{number}" for number in range(1000)]
    means = random.uniform(0, 0.5, (8, 1000))
    means[np.arange(8), 500 + random.permutation(500)[:8]] = 0.8
    bandit = LocalBandit(actions=names, bits_per_agent=2, scheme=scheme, seed=seed)
    regrets, sent_bytes = [], 0
    for number in range(70):
        if number == 60:
            for new in range(count):
                names[37 * new] = f"new-{new}"
            before = bandit.meter.setup_bytes
            bandit.configure(actions=names)
            sent_bytes = bandit.meter.setup_bytes - before
        contexts = random.integers(8, size=1000)
        earned = means[contexts, (decision := bandit.decide(contexts)).action_indices]
        bandit.reward(decision.round, random.random(1000) < earned)
        regrets.append((0.8 - earned).sum())
    return sum(regrets[60:]), sent_bytes
