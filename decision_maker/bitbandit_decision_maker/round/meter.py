"""Bytes of frames and reports by layer, for one bandit and one controller."""

import json
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

import numpy as np

from bitbandit_decision_maker.kernels import kernel
from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.budget import budget_bytes, whole_bytes
from bitbandit_protocol.payloads.raw import raw_bytes
from bitbandit_protocol.payloads.shared_round import Decoded


@dataclass
class Meter:
    rounds: int = 0
    agents: int = 0
    budget_bytes: int = 0
    payload_bytes: int = 0
    # The part of the payloads that was codebook changes.
    charged_codebook_bits: int = 0
    uncharged_codebook_bytes: int = 0
    codebooks: int = 0
    header_bytes: int = 0
    setup_bytes: int = 0
    # Ids, and changes of membership.
    roster_bytes: int = 0
    resent_bytes: int = 0
    tag_bytes: int = 0
    reports: int = 0
    report_bytes: int = 0
    resent_report_bytes: int = 0
    report_tag_bytes: int = 0
    # What the same actions would have taken as fixed-width numbers, and as a JSON list of names.
    raw_bytes: int = 0
    json_bytes: int = 0

    def __add__(self, other: Self) -> Self:
        names = (field.name for field in fields(self))
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))

    @property
    def codebook_bytes(self) -> int:
        return whole_bytes(self.charged_codebook_bits) + self.uncharged_codebook_bytes

    @property
    def index_bytes(self) -> int:
        return self.payload_bytes - whole_bytes(self.charged_codebook_bits)

    @property
    def overhead_bytes(self) -> int:
        """What any scheme would have paid on the way to the controller."""
        control_bytes = self.setup_bytes + self.roster_bytes
        return self.header_bytes + control_bytes + self.resent_bytes + self.tag_bytes

    def bits_per_agent(self, size_bytes: int) -> float:
        return 8 * size_bytes / self.agents if self.agents else 0.0

    def count_round(
        self, record: Round, decoded: Decoded, payload_bytes: int, tag_bytes: int
    ) -> None:
        agents, names = record.agents, record.setup.actions
        self.rounds += 1
        self.agents += agents
        self.budget_bytes += budget_bytes(agents, record.setup.bits_per_agent)
        self.payload_bytes += payload_bytes
        self.header_bytes += len(record.frame) - payload_bytes
        self.charged_codebook_bits += decoded.codebook_bits
        self.uncharged_codebook_bytes += len(record.codebook_frame or b"")
        self.codebooks += bool(decoded.codebook_bits or record.codebook_frame)
        self.tag_bytes += tag_bytes * (2 if record.codebook_frame else 1)
        self.raw_bytes += raw_bytes(agents, len(names))
        self.json_bytes += json_bytes(names, record.actions)

    def count_report(self, size_bytes: int, tag_bytes: int = 0) -> None:
        self.reports += 1
        self.report_bytes += size_bytes
        self.report_tag_bytes += tag_bytes

    def summary(self) -> dict[str, Any]:
        out = {
            "indices": self.index_bytes,
            "codebook": self.codebook_bytes,
            "header": self.header_bytes,
            "setup": self.setup_bytes,
            "roster": self.roster_bytes,
            "resent": self.resent_bytes,
            "tags": self.tag_bytes,
        }
        back = {
            "reports": self.report_bytes,
            "resent": self.resent_report_bytes,
            "tags": self.report_tag_bytes,
        }

        def all_in(size_bytes: int) -> dict[str, float]:
            total = size_bytes + self.overhead_bytes
            return {"bytes": total, "bits_per_agent": self.bits_per_agent(total)}

        return {
            "rounds": self.rounds,
            "agents": self.agents,
            "budget_bytes": self.budget_bytes,
            "payload_bytes": self.payload_bytes,
            "to_controller": out | {"total": sum(out.values())},
            "from_controller": back | {"total": sum(back.values())},
            "all_in_bits_per_agent": self.bits_per_agent(sum(out.values())),
            "as_raw_actions": all_in(self.raw_bytes),
            "as_json": all_in(self.json_bytes),
        }


def json_bytes(names: tuple[str, ...], actions: Integers) -> int:
    """The size of these actions as a JSON list of names."""
    return _total(_json_sizes(names), actions.astype(np.int32, copy=False)) + 1


@kernel
def _total(sizes: Integers, actions: Integers) -> int:
    total = 0
    for action in actions:
        total += sizes[action]
    return total


@lru_cache(maxsize=64)
def _json_sizes(names: tuple[str, ...]) -> Integers:
    return np.array([len(json.dumps(name, ensure_ascii=False).encode()) + 1 for name in names])
