"""The cluster payload: any change of codebook, then a cluster index for each agent."""

from dataclasses import replace

import numpy as np

from protocol.arrays import Integers
from protocol.bits import BitReader, BitWriter
from protocol.codebook import Centroid, Codebook
from protocol.control import Family, Setup
from protocol.errors import Invalid, Truncated
from protocol.limits import MAX_CLUSTERS
from protocol.masks import read_positions, write_positions
from protocol.payload import Decoded, Slot
from protocol.prefix_codes import huffman_lengths
from protocol.randomness import Purpose


def first_codebook(setup: Setup) -> Codebook:
    """The actions dealt out to as many clusters as the budget can name, so that all get tried."""
    count = len(setup.actions)
    if setup.fallback is not None:
        return Codebook(count, (Centroid((setup.fallback,)),), (0,))
    clusters = min(1 << int(setup.bits_per_agent), MAX_CLUSTERS, count)
    if setup.family == Family.ONE_CLUSTER:
        clusters = 1
    centroids = tuple(Centroid(tuple(range(first, count, clusters))) for first in range(clusters))
    return Codebook(count, centroids, huffman_lengths([1] * clusters))


def _first_agent(slot: Slot) -> int:
    """Indices start at a random agent, so that those cut off by the budget are not always last."""
    return slot.key(Purpose.ROTATION) % slot.agents


def write_indices(writer: BitWriter, slot: Slot, codebook: Codebook, clusters: Integers) -> None:
    if codebook.sparse:
        if writer.free_bits:
            listed = (clusters != codebook.default).nonzero()[0]
            symbols = clusters[listed]
            write_positions(writer, listed, slot.agents)
            writer.write_bits(codebook.code.encode(symbols - (symbols > codebook.default)))
        return
    first = _first_agent(slot)
    bits = codebook.code.encode(np.concatenate((clusters[first:], clusters[:first])))
    writer.write_bits(bits[: writer.free_bits])


def _read_indices(reader: BitReader, slot: Slot, codebook: Codebook, full: bool) -> Integers:
    """Only a payload that is `full`, as long as its allowance, may stop short of some agents."""
    clusters = np.full(slot.agents, codebook.default)
    if codebook.sparse:
        if reader.left_bits or not full:
            listed = read_positions(reader, slot.agents)
            clusters[listed] = codebook.coded_clusters[codebook.code.read(reader, len(listed))]
        return clusters
    symbols = codebook.code.read_up_to(reader, slot.agents)
    if len(symbols) < slot.agents:
        if not full:
            raise reader.truncated()
        reader.position = len(reader.bits)
    clusters[: len(symbols)] = symbols
    split = slot.agents - _first_agent(slot)
    return np.concatenate((clusters[split:], clusters[:split]))


def cited_codebook(slot: Slot) -> Codebook:
    if not isinstance(slot.state, Codebook):
        raise Invalid("the frame holds cluster indices, and this bandit has no codebook")
    return slot.state


def _play(slot: Slot, codebook: Codebook, clusters: Integers, bits: int, pad_bits: int) -> Decoded:
    actions = codebook.sample(clusters, slot.key(Purpose.SAMPLE))
    return Decoded(actions, codebook, clusters, bits, pad_bits)


def read_cluster(slot: Slot, payload: bytes, changes: bool = False) -> Decoded:
    codebook = cited_codebook(slot)
    full = len(payload) == slot.allowance_bytes
    pending = codebook.pending if changes else b""
    reader = BitReader(pending + payload)
    if changes:
        try:
            codebook = codebook.read_change(reader)
        except Truncated:
            if not full:
                raise
            waiting = replace(codebook, pending=pending + payload)
            return _play(slot, waiting, np.full(slot.agents, waiting.default), 8 * len(payload), 0)
        if reader.position <= 8 * len(pending):
            raise reader.malformed("it continues a change that was already whole")
    elif codebook.pending:
        codebook = replace(codebook, pending=b"")
    codebook_bits = reader.position - 8 * len(pending)
    clusters = _read_indices(reader, slot, codebook, full)
    pad_bits = reader.left_bits
    reader.finish()
    return _play(slot, codebook, clusters, codebook_bits, pad_bits)


def read_change(slot: Slot, payload: bytes) -> Decoded:
    return read_cluster(slot, payload, changes=True)
