"""A frame, field by field, for people to read."""

from typing import Any

import numpy as np

from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.marginal import Marginal
from bitbandit_protocol.payloads.shared_round import Model

_SHOWN_INDICES = 1000


def cluster_shares(model: Model, setup: Setup) -> list[dict[str, float]]:
    """Each cluster's chance of each action that it can play."""
    assert not isinstance(model, Marginal), "a channel moves to format 2 when the service starts"
    rows = (model.chances(np.array([cluster]))[0] for cluster in range(model.cluster_count))
    return [{setup.actions[a]: float(row[a]) for a in row.nonzero()[0].tolist()} for row in rows]


def frame_fields(record: Round, tag_bytes: int) -> list[dict[str, Any]]:
    decoded, codebook = record.decoded(), None
    if isinstance(model := decoded.model, Codebook):
        codebook = "unfinished" if model.pending else cluster_shares(model, record.setup)
    indices = None if decoded.clusters is None else decoded.clusters[:_SHOWN_INDICES].tolist()
    spans: list[tuple[str, int, Any]] = [
        *record.header.spans(),
        ("codebook", decoded.codebook_bits, codebook),
        ("indices", 8 * record.payload_bytes - decoded.codebook_bits - decoded.pad_bits, indices),
        ("padding", decoded.pad_bits, 0),
        ("tag", 8 * tag_bytes, None),
    ]
    fields, position = [], 0
    for name, bits, value in spans:
        if bits:
            fields.append({"name": name, "first_bit": position, "bits": bits, "value": value})
            position += bits
    return fields
