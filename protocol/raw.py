"""Payloads that need no shared state: every action in full, or one action for all."""

import numpy as np

from protocol.arrays import Integers
from protocol.bits import BitReader, BitWriter
from protocol.budget import index_bits, whole_bytes
from protocol.payload import Decoded, Slot

PRESET_PAYLOAD = b"\0"


def raw_bytes(agents: int, action_count: int) -> int:
    return whole_bytes(agents * index_bits(action_count))


def write_raw(slot: Slot, actions: Integers) -> bytes:
    writer = BitWriter(slot.allowance_bytes)
    writer.write_array(actions, index_bits(slot.action_count))
    return writer.to_bytes()


def read_raw(slot: Slot, payload: bytes) -> Decoded:
    reader = BitReader(payload)
    actions = reader.read_array(slot.agents, index_bits(slot.action_count))
    pad_bits = reader.left_bits
    reader.finish()
    if (highest := actions.max()) >= slot.action_count:
        raise reader.malformed(f"it names action {highest} of {slot.action_count}")
    return Decoded(actions, slot.state.after(actions), pad_bits=pad_bits)


def read_preset(slot: Slot, payload: bytes) -> Decoded:
    """The last resort at any budget: every agent plays the fallback action."""
    reader = BitReader(payload)
    if reader.read(8):
        raise reader.malformed("a preset payload is one zero byte")
    reader.finish()
    actions = np.full(slot.agents, slot.setup.fallback or 0)
    return Decoded(actions, slot.state.after(actions))
