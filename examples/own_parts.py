"""A scheme and a learner of your own, with no change to the package. See docs/extending.md."""

import numpy as np

import bitbandit
from bitbandit.extend import Codebook, Scheme, TabularLearner, send_clusters


class Shortlist(Scheme):
    """Lists the 2^R actions that the most agents want, and gives each agent its best of those."""

    name = "shortlist"
    uses_clusters = True

    def encode(self, given):
        shared, scores = given.shared, given.scores()
        votes = np.bincount(scores.best_actions(shared.agents), minlength=shared.action_count)
        size = 2 ** min(8, 8 * shared.allowance_bytes // shared.agents)
        wanted = Codebook.of_actions(shared.action_count, sorted(np.argsort(-votes)[:size]))

        def best_cluster(codebook):
            return (scores.draws @ codebook.probabilities.T).argmax(axis=1)[scores.group_of_agent]

        return send_clusters(given, wanted, best_cluster)


class Hopeful(TabularLearner):
    """Takes each cell to have started with one success. The table is kept and stored for it."""

    name = "hopeful"

    def estimates(self, contexts, live, round_number):
        pulls, sums = self.cells(contexts, live, round_number)[:2]
        return (sums + 1) / (pulls + 1), 0.5 / np.sqrt(pulls + 1)


if __name__ == "__main__":
    bandit = bitbandit.LocalBandit(
        actions=list("abcdef"), bits_per_agent=1, scheme=Shortlist(), learner=Hopeful, seed=1
    )
    contexts = np.arange(200) % 2
    for _ in range(40):
        decision = bandit.decide(contexts)
        rewards = decision.action_indices == 2 + contexts
        bandit.reward(decision.round, rewards)
    print(f"{rewards.mean():.0%} get their best action, in {decision.payload_bytes} bytes")
