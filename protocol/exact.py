"""The exact payload: every agent's action, entropy-coded under the trellis's marginal.

A Huffman code spends at least a bit on each agent, and wastes more by making room for rare actions.
So the agents with rare actions are listed first, and each kind has a Huffman code of its own.
"""

from typing import NamedTuple

import numpy as np

from protocol.arrays import Integers
from protocol.bits import BitReader, BitWriter
from protocol.masks import read_positions, write_positions
from protocol.payload import Decoded, Slot
from protocol.prefix_codes import PrefixCode, huffman_lengths, prefix_code
from protocol.randomness import SCALE
from protocol.trellis import cited_marginal

_ONLY_COMMON_FROM = SCALE * 5 // 8
_RARE_IN_ALL = SCALE // 32


class _Alphabet(NamedTuple):
    actions: Integers
    code: PrefixCode


def _alphabets(slot: Slot) -> list[_Alphabet]:
    """The common actions, then the rare ones if there are any. Each is in order of action."""
    frequencies = cited_marginal(slot).frequencies
    order = frequencies.argsort(kind="stable")
    rare = len(order) - 1
    if frequencies[order[-1]] < _ONLY_COMMON_FROM:
        rare = int(frequencies[order].cumsum().searchsorted(_RARE_IN_ALL, side="right"))
    groups = [np.sort(group) for group in (order[rare:], order[:rare]) if len(group)]
    return [_Alphabet(g, prefix_code(huffman_lengths(frequencies[g].tolist()))) for g in groups]


def write_exact(slot: Slot, actions: Integers) -> bytes:
    """May be longer than the allowance: the caller compares, and sends a path if it is."""
    writer, alphabets = BitWriter(), _alphabets(slot)
    symbols, is_rare = np.empty(slot.action_count, np.int32), np.ones(slot.action_count, np.bool_)
    for alphabet in alphabets:
        symbols[alphabet.actions] = np.arange(len(alphabet.actions))
    is_rare[alphabets[0].actions] = False
    listed = is_rare.take(actions)
    if len(alphabets) > 1:
        write_positions(writer, listed.nonzero()[0], slot.agents)
    for alphabet, agents in zip(alphabets, (~listed, listed), strict=False):
        writer.write_bits(alphabet.code.encode(symbols.take(actions[agents])))
    return writer.to_bytes()


def read_exact(slot: Slot, payload: bytes) -> Decoded:
    reader, alphabets = BitReader(payload), _alphabets(slot)
    listed, actions = np.zeros(slot.agents, np.bool_), np.empty(slot.agents, np.int64)
    if len(alphabets) > 1:
        listed[read_positions(reader, slot.agents)] = True
    for alphabet, agents in zip(alphabets, (~listed, listed), strict=False):
        symbols = alphabet.code.read(reader, int(np.count_nonzero(agents)))
        actions[agents] = alphabet.actions.take(symbols)
    pad_bits = reader.left_bits
    reader.finish()
    return Decoded(actions, slot.state.after(actions), pad_bits=pad_bits)
