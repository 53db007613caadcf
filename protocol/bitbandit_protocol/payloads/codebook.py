"""Codebooks: each cluster's action distribution, and the code that names clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.masks import read_mask, write_mask
from bitbandit_protocol.codes.prefix_codes import (
    PrefixCode,
    huffman_lengths,
    is_complete,
    prefix_code,
)
from bitbandit_protocol.codes.randomness import SCALE, cumulative_table, draws
from bitbandit_protocol.limits import MAX_CLUSTERS

_LENGTH_BITS = 4
_PRECISION_BITS = 5


@dataclass(frozen=True)
class Centroid:
    """A distribution over actions: uniform over `actions`, unless it has `weights` for them."""

    actions: tuple[int, ...]
    weights: tuple[int, ...] | None = None

    @classmethod
    def quantised(cls, probabilities: Floats, precision_bits: int) -> Self:
        levels = np.rint(probabilities / probabilities.max() * (2**precision_bits - 1))
        return cls(tuple(range(len(levels))), tuple(levels.astype(np.int64).tolist()))

    def table(self) -> list[int]:
        if self.weights:
            table: list[int] = cumulative_table(np.array(self.weights)).tolist()
            return table
        count = len(self.actions)
        return [SCALE * place // count for place in range(1, count + 1)]

    def write(self, writer: BitWriter, action_count: int) -> None:
        if self.weights is not None:
            precision = max(self.weights).bit_length()
            writer.write(0b11, 2)
            writer.write(precision - 1, _PRECISION_BITS)
            writer.write_array(np.array(self.weights), precision)
        elif len(self.actions) > 1:
            members = np.zeros(action_count, np.bool_)
            members[list(self.actions)] = True
            writer.write(0b10, 2)
            write_mask(writer, members)
        else:
            writer.write(self.actions[0], 1 + index_bits(action_count))

    @classmethod
    def read(cls, reader: BitReader, action_count: int) -> Self:
        if not reader.read(1):
            action = reader.read(index_bits(action_count))
            if action >= action_count:
                raise reader.malformed(f"a centroid names action {action} of {action_count}")
            return cls((action,))
        if not reader.read(1):
            members = read_mask(reader, action_count)
            if members.any():
                return cls(tuple(members.nonzero()[0].tolist()))
        else:
            weights = reader.read_array(action_count, reader.read(_PRECISION_BITS) + 1)
            if weights.any():
                return cls(tuple(range(action_count)), tuple(weights.tolist()))
        raise reader.malformed("a centroid has no action")


@dataclass(frozen=True)
class Codebook:
    """Clusters that the encoder designs and sends, as the paper's schemes do.

    An agent with no index plays the `default` cluster. In a `sparse` codebook that cluster has no
    codeword, and the payload lists the agents who do not play it. `pending` is the start of a
    change that has not fully arrived.
    """

    action_count: int
    centroids: tuple[Centroid, ...] = ()
    lengths: tuple[int, ...] = ()
    default: int = 0
    sparse: bool = False
    pending: bytes = b""

    @classmethod
    def of_actions(cls, action_count: int, actions: Sequence[int]) -> Self:
        """A cluster for each of `actions`, with even codewords. The first is the default."""
        centroids = tuple(Centroid((int(action),)) for action in actions)
        return cls(action_count, centroids, huffman_lengths([1] * len(centroids)))

    @cached_property
    def coded_clusters(self) -> Integers:
        """The clusters that have a codeword. A symbol of `code` is a position in this array."""
        clusters = np.arange(len(self.centroids))
        return clusters[clusters != self.default] if self.sparse else clusters

    @cached_property
    def code(self) -> PrefixCode:
        return prefix_code(tuple(self.lengths[cluster] for cluster in self.coded_clusters))

    @cached_property
    def _entries(self) -> tuple[Integers, Integers | None]:
        """Every centroid's actions in a row, and their tables laid end to end if any is mixed."""
        actions = np.array([action for centroid in self.centroids for action in centroid.actions])
        if len(actions) == len(self.centroids):
            return actions, None
        tables = [
            index * SCALE + end for index, each in enumerate(self.centroids) for end in each.table()
        ]
        return actions, np.array(tables)

    @cached_property
    def probabilities(self) -> Floats:
        """Cluster by action: exactly what `sample` draws from."""
        actions, tables = self._entries
        matrix = np.zeros((len(self.centroids), self.action_count), np.float32)
        if tables is None:
            matrix[np.arange(len(actions)), actions] = 1
        else:
            clusters = [index for index, each in enumerate(self.centroids) for _ in each.actions]
            matrix[clusters, actions] = (tables - np.concatenate(([0], tables[:-1]))) / SCALE
        return matrix

    @property
    def cluster_count(self) -> int:
        return len(self.centroids)

    def chances(self, clusters: Integers) -> Floats:
        """For each of `clusters`, the chance of each action."""
        return self.probabilities[clusters].astype(float)

    @cached_property
    def _only_actions(self) -> Integers:
        return np.array(
            [each.actions[0] if len(each.actions) == 1 else -1 for each in self.centroids]
        )

    def sample(self, clusters: Integers, key: int) -> Integers:
        actions, tables = self._entries
        if tables is None:
            return actions.take(clusters)
        sampled = self._only_actions.take(clusters)
        mixed = (sampled < 0).nonzero()[0]
        points = clusters[mixed].astype(np.int64) * SCALE + draws(key, mixed)
        sampled[mixed] = actions.take(tables.searchsorted(points, side="right"))
        return sampled

    def after(self, actions: Integers) -> Self:
        """The state after a frame that carries no part of a change."""
        return replace(self, pending=b"") if self.pending else self

    def arranged_after(self, old: "Codebook") -> Self:
        """The same clusters in the order that a change gives: kept ones first, in their order."""
        places = {centroid: place for place, centroid in enumerate(old.centroids)}
        order = sorted(
            range(len(self.centroids)),
            key=lambda index: places.get(self.centroids[index], len(places)),
        )
        return replace(
            self,
            centroids=tuple(self.centroids[index] for index in order),
            lengths=tuple(self.lengths[index] for index in order),
            default=order.index(self.default),
        )

    def write_change(self, writer: BitWriter, new: "Codebook") -> None:
        """Write what turns this codebook into `new`, which must be `arranged_after` it."""
        writer.write(new.sparse, 1)
        kept = 0
        for centroid, length in zip(self.centroids, self.lengths, strict=True):
            if kept == len(new.centroids) or new.centroids[kept] != centroid:
                writer.write(0b10, 2)
                continue
            if new.lengths[kept] == length:
                writer.write(0b0, 1)
            else:
                writer.write(0b11 << _LENGTH_BITS | new.lengths[kept], 2 + _LENGTH_BITS)
            kept += 1
        writer.write_count(len(new.centroids) - kept)
        for centroid, length in zip(new.centroids[kept:], new.lengths[kept:], strict=True):
            writer.write(length, _LENGTH_BITS)
            centroid.write(writer, self.action_count)
        writer.write(new.default, index_bits(len(new.centroids)))

    def read_change(self, reader: BitReader) -> "Codebook":
        sparse = bool(reader.read(1))
        centroids, lengths = [], []
        for centroid, length in zip(self.centroids, self.lengths, strict=True):
            changed = reader.read(1)
            if changed and not reader.read(1):
                continue
            centroids.append(centroid)
            lengths.append(reader.read(_LENGTH_BITS) if changed else length)
        for _ in range(reader.read_count(MAX_CLUSTERS - len(centroids))):
            lengths.append(reader.read(_LENGTH_BITS))
            centroids.append(Centroid.read(reader, self.action_count))
        default = reader.read(index_bits(len(centroids)))
        coded = [length for index, length in enumerate(lengths) if not sparse or index != default]
        if default >= len(centroids) or not is_complete(coded):
            raise reader.malformed("its codebook is not a complete prefix code")
        return Codebook(self.action_count, tuple(centroids), tuple(lengths), default, sparse)

    @cached_property
    def packed(self) -> bytes:
        """The change that builds this codebook from nothing, then any pending bytes."""
        writer = BitWriter()
        Codebook(self.action_count).write_change(writer, self)
        return writer.to_bytes() + self.pending

    @classmethod
    def unpack(cls, data: bytes, action_count: int) -> "Codebook":
        reader = BitReader(data, "state")
        codebook = cls(action_count).read_change(reader)
        return replace(codebook, pending=data[len(data) - reader.left_bits // 8 :])
