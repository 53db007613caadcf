"""How often each cluster has been chosen lately. Both ends track it, at no cost in bits.

Clusters 0 to K - 1 each play one action. Cluster K plays every action evenly. A last cluster, which
only agents with no index can join, samples the marginal.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.codes.randomness import SCALE, draws
from bitbandit_protocol.payloads.marginal import WEIGHT_SCALE, Marginal

_MOST_STOOD_FOR = 8
_FULL_WEIGHT_ACTIONS = 16


@compilable
def action_weights(weights: Integers) -> Integers:
    """The actions' own weights, with the even cluster's dealt out among them."""
    dealt: Integers = weights[:-1] - -weights[-1] // (len(weights) - 1)
    return dealt


@lru_cache(maxsize=16)
def _even_table(action_count: int) -> Integers:
    return np.arange(SCALE, SCALE * action_count + 1, SCALE) // action_count


@dataclass(slots=True, eq=False)
class Shares:
    # Over the clusters that an index can name.
    named: Marginal
    _marginal: Marginal | None = None

    @classmethod
    def first(cls, action_count: int) -> Self:
        """The even cluster starts with an eighth, and the actions share the rest.

        A few shares need fewer agents to measure, so their first guess has less weight.
        """
        eighth = WEIGHT_SCALE // 8 // _FULL_WEIGHT_ACTIONS * min(action_count, _FULL_WEIGHT_ACTIONS)
        weights = np.full(action_count + 1, eighth * 7 // action_count, np.int64)
        weights[-1] = eighth
        return cls(Marginal(weights))

    @property
    def even_cluster(self) -> int:
        return len(self.named.weights) - 1

    @property
    def marginal_cluster(self) -> int:
        return self.even_cluster + 1

    @property
    def cluster_count(self) -> int:
        return self.marginal_cluster + 1

    @property
    def marginal(self) -> Marginal:
        """Over the actions."""
        if self._marginal is None:
            self._marginal = Marginal(action_weights(self.named.weights))
        return self._marginal

    def _mixed_tables(self) -> dict[int, Integers]:
        return {
            self.even_cluster: _even_table(self.even_cluster),
            self.marginal_cluster: self.marginal.table,
        }

    def chances(self, clusters: Integers) -> Floats:
        """For each of `clusters`, the chance of each action."""
        rows: Floats = (clusters[:, None] == np.arange(self.even_cluster)).astype(float)
        for cluster, table in self._mixed_tables().items():
            rows[clusters == cluster] = np.diff(table, prepend=0) / SCALE
        return rows

    def sample(self, clusters: Integers, key: int) -> Integers:
        if not len(mixed := (clusters >= self.even_cluster).nonzero()[0]):
            return clusters
        actions, points, own = clusters.copy(), draws(key, mixed), clusters[mixed]
        for cluster, table in self._mixed_tables().items():
            actions[mixed[own == cluster]] = table.searchsorted(
                points[own == cluster], side="right"
            )
        return actions

    def after(self, clusters: Integers, agents: int = 0) -> Self:
        """`clusters` may be those of only some of the round's `agents`, and then stand for more."""
        stands_for = min(_MOST_STOOD_FOR, max(1, agents // max(1, len(clusters))))
        return type(self)(self.named.after(clusters, stands_for))

    @property
    def packed(self) -> bytes:
        return self.named.packed

    @classmethod
    def unpack(cls, data: bytes, action_count: int) -> Self:
        return cls(Marginal.unpack(data, action_count + 1))
