"""Payloads that need no shared state: every action in full, or one action for all."""

from functools import lru_cache

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.budget import index_bits, whole_bytes
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound


@lru_cache(maxsize=64)
def raw_bytes(agents: int, action_count: int) -> int:
    return whole_bytes(agents * index_bits(action_count))


def write_raw(shared: SharedRound, actions: Integers) -> bytes:
    writer = BitWriter(shared.allowance_bytes)
    writer.write_array(actions, index_bits(shared.action_count))
    return writer.to_bytes()


def read_raw(shared: SharedRound, payload: bytes) -> Decoded:
    """An empty one is the last resort at any budget: every agent plays the fallback action."""
    if not payload and not shared.setup.format_one:
        return Decoded(np.full(shared.agents, shared.setup.fallback or 0), shared.state.model)
    reader = BitReader(payload)
    actions = reader.read_array(shared.agents, index_bits(shared.action_count))
    pad_bits = reader.left_bits
    reader.finish()
    if (highest := actions.max()) >= shared.action_count:
        raise reader.malformed(f"it names action {highest} of {shared.action_count}")
    return Decoded(actions, shared.state.model.after(actions), pad_bits=pad_bits)
