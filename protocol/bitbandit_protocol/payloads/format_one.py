"""Reading the two payloads that only wire format 1 has: exact, and preset.

An exact payload is every agent's action. The agents with rare actions are listed first, and the
common and the rare actions each have a Huffman code of their frequencies in the marginal.
"""

from typing import NamedTuple

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitReader
from bitbandit_protocol.codes.masks import read_positions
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
    return Decoded(actions, shared.state.model.after(actions), pad_bits=pad_bits)


def read_preset(shared: SharedRound, payload: bytes) -> Decoded:
    """Every agent plays the fallback action."""
    if payload != b"\0":
        raise BitReader(payload).malformed("a preset payload is one zero byte")
    actions = np.full(shared.agents, shared.setup.fallback or 0)
    return Decoded(actions, shared.state.model.after(actions))
