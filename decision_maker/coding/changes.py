"""Sending a change of codebook inside the budget, over several rounds if it needs them."""

from collections.abc import Callable

from decision_maker.coding.job import Encoded, Job
from protocol.bits import BitReader, BitWriter
from protocol.cluster import cited_codebook
from protocol.codebook import Codebook
from protocol.frames import Kind
from protocol.payload import Slot

IndexWriter = Callable[[BitWriter, Codebook], None]


def packed_change(old: Codebook, new: Codebook) -> bytes:
    writer = BitWriter()
    old.write_change(writer, new)
    return writer.to_bytes()


def unfinished_change(job: Job) -> bytes:
    """The change whose start the cited state holds, or nothing.

    The encoder's memory is the packed codebook that it is changing, then the whole change.
    """
    codebook = cited_codebook(job.slot)
    # On a lossy link the cited state may belong to an earlier change than the one in memory.
    if not codebook.pending or not job.memory.startswith(codebook.packed):
        return b""
    return job.memory[len(codebook.packed) - len(codebook.pending) :]


def send(slot: Slot, change: bytes, write_indices: IndexWriter) -> Encoded:
    """As much of `change` as fits, and the indices if it is then whole or there is none."""
    codebook = cited_codebook(slot)
    writer = BitWriter(slot.allowance_bytes)
    if not change:
        write_indices(writer, codebook)
        return Encoded(Kind.CLUSTER, writer.to_bytes())
    reader = BitReader(change)
    new = codebook.read_change(reader)
    rest = reader.bits[8 * len(codebook.pending) : reader.position]
    writer.write_bits(rest[: writer.free_bits])
    if len(rest) <= 8 * slot.allowance_bytes:
        write_indices(writer, new)
    base = codebook.packed[: len(codebook.packed) - len(codebook.pending)]
    return Encoded(Kind.CHANGE, writer.to_bytes(), memory=base + change)
