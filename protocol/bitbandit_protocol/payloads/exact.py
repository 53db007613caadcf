"""The exact payload: every agent's action, entropy-coded under the trellis's marginal.

A Huffman code spends at least a bit on each agent, and wastes more by making room for rare actions.
So the agents with rare actions are listed first, and each kind has a Huffman code of its own.
"""

from typing import NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.codes.masks import read_positions, write_positions
from bitbandit_protocol.codes.prefix_codes import PrefixCode, huffman_lengths, prefix_code
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.payloads.shared_round import Decoded, SharedRound
from bitbandit_protocol.payloads.trellis import cited_marginal

_ONLY_COMMON_FROM = SCALE * 5 // 8
_RARE_IN_ALL = SCALE // 32


class _Alphabet(NamedTuple):
    actions: Integers
    code: PrefixCode


def _alphabets(shared: SharedRound) -> list[_Alphabet]:
    """The common actions, then the rare ones if there are any. Each is in order of action."""
    frequencies = cited_marginal(shared).frequencies
    order = frequencies.argsort(kind="stable")
    rare = len(order) - 1
    if frequencies[order[-1]] < _ONLY_COMMON_FROM:
        rare = int(frequencies[order].cumsum().searchsorted(_RARE_IN_ALL, side="right"))
    groups = [np.sort(group) for group in (order[rare:], order[:rare]) if len(group)]
    return [_Alphabet(g, prefix_code(huffman_lengths(frequencies[g].tolist()))) for g in groups]


def write_exact(shared: SharedRound, actions: Integers) -> bytes:
    """May be longer than the allowance: the caller compares, and sends a path if it is."""
    writer, alphabets = BitWriter(), _alphabets(shared)
    symbols, is_rare = (
        np.empty(shared.action_count, np.int32),
        np.ones(shared.action_count, np.bool_),
    )
    for alphabet in alphabets:
        symbols[alphabet.actions] = np.arange(len(alphabet.actions))
    is_rare[alphabets[0].actions] = False
    listed = is_rare.take(actions)
    if len(alphabets) > 1:
        write_positions(writer, listed.nonzero()[0], shared.agents)
    for alphabet, agents in zip(alphabets, (~listed, listed), strict=False):
        writer.write_bits(alphabet.code.encode(symbols.take(actions[agents])))
    return writer.to_bytes()


def read_exact(shared: SharedRound, payload: bytes) -> Decoded:
    reader, alphabets = BitReader(payload), _alphabets(shared)
    listed, actions = np.zeros(shared.agents, np.bool_), np.empty(shared.agents, np.int64)
    if len(alphabets) > 1:
        listed[read_positions(reader, shared.agents)] = True
    for alphabet, agents in zip(alphabets, (~listed, listed), strict=False):
        symbols = alphabet.code.read(reader, int(np.count_nonzero(agents)))
        actions[agents] = alphabet.actions.take(symbols)
    pad_bits = reader.left_bits
    reader.finish()
    return Decoded(actions, shared.state.after(actions), pad_bits=pad_bits)
