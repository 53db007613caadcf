"""A frame, field by field, for people to read."""

from typing import Any

from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.codes.bits import varint
from bitbandit_protocol.link.control import Setup
from bitbandit_protocol.link.frames import VERSION, Header
from bitbandit_protocol.payloads.codebook import Codebook

_SHOWN_INDICES = 1000


def centroid_shares(codebook: Codebook, setup: Setup) -> list[dict[str, float]]:
    return [
        {setup.actions[action]: float(row[action]) for action in row.nonzero()[0].tolist()}
        for row in codebook.probabilities
    ]


def frame_fields(record: Round, tag_bytes: int) -> list[dict[str, Any]]:
    header, decoded = Header.read(record.frame), record.decoded()
    payload_bits = 8 * (len(record.frame) - header.size_bytes)
    round_bits, state_bits = header.number_bits
    from_setup, state = header.state_age is None, decoded.state
    codebook = None
    if isinstance(state, Codebook):
        codebook = "unfinished" if state.pending else centroid_shares(state, record.setup)
    indices = None if decoded.clusters is None else decoded.clusters[:_SHOWN_INDICES].tolist()
    spans: list[tuple[str, int, Any]] = [
        ("version", 2, VERSION),
        ("kind", 3, header.kind.name.lower()),
        ("cites set-up", 1, from_setup),
        ("round", round_bits, header.round_low_bits),
        ("set-up version", state_bits * from_setup, header.setup_low_bits),
        ("state age", state_bits * (not from_setup), header.state_age),
        ("handle", 8 * len(varint(header.handle)), header.handle),
        ("agents", 8 * len(varint(header.agents)), header.agents),
        ("codebook", decoded.codebook_bits, codebook),
        ("indices", payload_bits - decoded.codebook_bits - decoded.pad_bits, indices),
        ("padding", decoded.pad_bits, 0),
        ("tag", 8 * tag_bytes, None),
    ]
    fields, position = [], 0
    for name, bits, value in spans:
        if bits:
            fields.append({"name": name, "first_bit": position, "bits": bits, "value": value})
            position += bits
    return fields
