"""Other libraries behind the interface of `tests.player.Ours`, each in its quickest batch form."""

import numpy as np


class PlainNumpy:
    def __init__(self, contexts: int, actions: int) -> None:
        self.wins, self.losses = np.ones((2, contexts, actions))
        self.random = np.random.default_rng(1)

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        return self.random.beta(self.wins[contexts], self.losses[contexts]).argmax(axis=1)

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        np.add.at(self.wins, (contexts, actions), rewards)
        np.add.at(self.losses, (contexts, actions), 1 - rewards)


def _by_value(values: np.ndarray) -> list[tuple[int, np.ndarray]]:
    order = values.argsort(kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


class Mabwiser:
    """One Thompson sampler for each context, asked once for all of that context's agents."""

    def __init__(self, contexts: int, actions: int) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        policy = LearningPolicy.ThompsonSampling()
        self.samplers = [MAB(list(range(actions)), policy, seed=n) for n in range(contexts)]
        for sampler in self.samplers:
            sampler.fit([0], [0])

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        self.groups, actions = _by_value(contexts), np.empty(len(contexts), int)
        for context, agents in self.groups:
            actions[agents] = self.samplers[context].predict(np.zeros((len(agents), 1)))
        return actions

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        for context, agents in self.groups:
            self.samplers[context].partial_fit(actions[agents], rewards[agents])


class BayesianBandits:
    """A normal model for each action over one-hot contexts, which are sparse when many."""

    def __init__(self, contexts: int, actions: int) -> None:
        from bayesianbandits import Arm, ContextualAgent, NormalRegressor, ThompsonSampling
        from scipy.sparse import eye_array

        sparse = contexts > 64
        self.rows = eye_array(contexts, format="csr") if sparse else np.eye(contexts)
        arms = [Arm(n, learner=NormalRegressor(1.0, 4.0, sparse=sparse)) for n in range(actions)]
        self.agent = ContextualAgent(arms, ThompsonSampling(), random_seed=1)

    def _features(self, contexts: np.ndarray) -> object:
        rows = self.rows[contexts]
        return rows if isinstance(rows, np.ndarray) else rows.tocsc()

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        return np.array(self.agent.pull(self._features(contexts)))

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        for action, agents in _by_value(actions):
            self.agent.select_for_update(action).update(
                self._features(contexts[agents]), rewards[agents]
            )


class VowpalWabbit:
    """SquareCB. It predicts once for each distinct context, and learns from each agent."""

    def __init__(self, contexts: int, actions: int, options: str = "--squarecb") -> None:
        from vowpalwabbit import Workspace

        self.workspace = Workspace(f"--cb_explore {actions} {options} --quiet")
        self.random = np.random.default_rng(1)

    def features(self, context: object) -> str:
        return f"c{context}"

    def decide(self, contexts: np.ndarray) -> np.ndarray:
        self.lines = [self.features(context) for context in contexts.tolist()]
        predicted = {line: self.workspace.predict(f"| {line}") for line in set(self.lines)}
        self.chances = np.array([predicted[line] for line in self.lines])
        totals = self.chances.cumsum(axis=1)
        return (totals < self.random.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)

    def learn(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
        chances = self.chances[np.arange(len(actions)), actions].tolist()
        for line, action, reward, chance in zip(
            self.lines, actions.tolist(), rewards.tolist(), chances, strict=True
        ):
            self.workspace.learn(f"{action + 1}:{-reward}:{chance} | {line}")
