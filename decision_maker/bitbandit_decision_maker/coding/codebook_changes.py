"""Sending a change of codebook inside the budget, over several rounds if it needs them."""

from collections.abc import Callable

from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.cluster import cited_codebook, write_indices
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.shared_round import SharedRound

IndexWriter = Callable[[BitWriter, Codebook], None]


def packed_change(old: Codebook, new: Codebook) -> bytes:
    writer = BitWriter()
    old.write_change(writer, new)
    return writer.to_bytes()


def unfinished_change(given: EncoderInput) -> bytes:
    """The change whose start the cited state holds, or nothing.

    The encoder's memory is the packed codebook that it is changing, then the whole change.
    """
    codebook = cited_codebook(given.shared)
    # On a lossy link the cited state may belong to an earlier change than the one in memory.
    if not codebook.pending or not given.memory.startswith(codebook.packed):
        return b""
    return given.memory[len(codebook.packed) - len(codebook.pending) :]


def send(shared: SharedRound, change: bytes, write_indices: IndexWriter) -> Encoded:
    """As much of `change` as fits, and the indices if it is then whole or there is none."""
    codebook = cited_codebook(shared)
    writer = BitWriter(shared.allowance_bytes)
    if not change:
        write_indices(writer, codebook)
        return Encoded(Kind.CLUSTER, writer.to_bytes())
    reader = BitReader(change)
    new = codebook.read_change(reader)
    rest = reader.bits[8 * len(codebook.pending) : reader.position]
    writer.write_bits(rest[: writer.free_bits])
    if len(rest) <= 8 * shared.allowance_bytes:
        write_indices(writer, new)
    base = codebook.packed[: len(codebook.packed) - len(codebook.pending)]
    return Encoded(Kind.CHANGE, writer.to_bytes(), memory=base + change)


def send_clusters(
    given: EncoderInput, wanted: Codebook, cluster_of_agent: Callable[[Codebook], Integers]
) -> Encoded:
    """Move the controller to the `wanted` codebook within the budget, and send the indices.

    A long change takes several rounds, and is finished before another starts. So the agents'
    clusters are asked for in the codebook that the controller will really hold.
    """
    shared, current = given.shared, cited_codebook(given.shared)
    change, wanted = unfinished_change(given), wanted.arranged_after(current)
    if not current.pending and wanted != current:
        change = packed_change(current, wanted)

    def indices(writer: BitWriter, codebook: Codebook) -> None:
        write_indices(writer, shared, codebook, cluster_of_agent(codebook))

    return send(shared, change, indices)
