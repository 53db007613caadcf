"""The codebook payloads: any change of codebook, then a cluster index for each agent."""

from dataclasses import replace

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.masks import read_positions
from bitbandit_protocol.codes.prefix_codes import huffman_lengths
from bitbandit_protocol.codes.randomness import Purpose
from bitbandit_protocol.errors import Invalid, Truncated
from bitbandit_protocol.limits import MAX_CLUSTERS
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound


def first_codebook(setup: Setup) -> Codebook:
    """The actions dealt out to as many clusters as the budget can name, so that all get tried."""
    count = len(setup.actions)
    if setup.fallback is not None:
        return Codebook(count, (Centroid((setup.fallback,)),), (0,))
    clusters = min(1 << int(setup.bits_per_agent), MAX_CLUSTERS, count)
    if setup.state_kind == StateKind.ONE_CENTROID:
        clusters = 1
    centroids = tuple(Centroid(tuple(range(first, count, clusters))) for first in range(clusters))
    return Codebook(count, centroids, huffman_lengths([1] * clusters))


def _first_agent(shared: SharedRound) -> int:
    """Indices start at a random agent, so that those cut off by the budget are not always last."""
    return shared.key(Purpose.ROTATION) % shared.agents


def write_indices(
    writer: BitWriter, shared: SharedRound, codebook: Codebook, clusters: Integers
) -> None:
    assert not codebook.sparse, "only format 1 was written with sparse codebooks"
    first = _first_agent(shared)
    bits = codebook.code.encode(np.concatenate((clusters[first:], clusters[:first])))
    writer.write_bits(bits[: writer.free_bits])


def _read_indices(
    reader: BitReader, shared: SharedRound, codebook: Codebook, full: bool
) -> Integers:
    """Only a payload that is `full`, as long as its allowance, may stop short of some agents."""
    clusters = np.full(shared.agents, codebook.default)
    if codebook.sparse:
        if reader.left_bits or not full:
            listed = read_positions(reader, shared.agents)
            clusters[listed] = codebook.coded_clusters[codebook.code.read(reader, len(listed))]
        return clusters
    symbols = codebook.code.read_up_to(reader, shared.agents)
    if len(symbols) < shared.agents:
        if not full:
            raise reader.truncated()
        reader.position = len(reader.bits)
    clusters[: len(symbols)] = symbols
    split = shared.agents - _first_agent(shared)
    return np.concatenate((clusters[split:], clusters[:split]))


def cited_codebook(shared: SharedRound) -> Codebook:
    if not isinstance(shared.state.model, Codebook):
        raise Invalid("the frame holds cluster indices, and this bandit has no codebook")
    return shared.state.model


def _play(
    shared: SharedRound, codebook: Codebook, clusters: Integers, bits: int, pad_bits: int
) -> Decoded:
    actions = codebook.sample(clusters, shared.key(Purpose.SAMPLE))
    return Decoded(actions, codebook, clusters, codebook, bits, pad_bits)


def read_cluster(shared: SharedRound, payload: bytes, changes: bool = False) -> Decoded:
    codebook = cited_codebook(shared)
    full = len(payload) == shared.allowance_bytes
    pending = codebook.pending if changes else b""
    reader = BitReader(pending + payload)
    if changes:
        try:
            codebook = codebook.read_change(reader)
        except Truncated:
            if not full:
                raise
            waiting = replace(codebook, pending=pending + payload)
            return _play(
                shared, waiting, np.full(shared.agents, waiting.default), 8 * len(payload), 0
            )
        if reader.position <= 8 * len(pending):
            raise reader.malformed("it continues a change that was already whole")
    elif codebook.pending:
        codebook = replace(codebook, pending=b"")
    codebook_bits = reader.position - 8 * len(pending)
    clusters = _read_indices(reader, shared, codebook, full)
    pad_bits = reader.left_bits
    reader.finish()
    return _play(shared, codebook, clusters, codebook_bits, pad_bits)


def read_change(shared: SharedRound, payload: bytes) -> Decoded:
    return read_cluster(shared, payload, changes=True)
