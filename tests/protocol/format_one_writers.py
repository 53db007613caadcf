"""Writers of wire format 1. The product only reads it, and the fuzzer needs messages to damage."""

import zlib

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.codes.bits import BitWriter, varint
from bitbandit_protocol.codes.budget import as_decimal
from bitbandit_protocol.codes.masks import write_mask, write_positions
from bitbandit_protocol.codes.reward_values import pack_rewards
from bitbandit_protocol.link.checks import CHECK_BYTES
from bitbandit_protocol.link.frames import FROM_SETUP, Kind
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.codebook import Codebook
from bitbandit_protocol.payloads.format_one import _alphabets
from bitbandit_protocol.payloads.shared_round import SharedRound

PRESET_PAYLOAD = b"\0"
_KIND_NUMBERS = {Kind.CLUSTER: 3, Kind.EXACT: 6, Kind.PRESET: 7}


def header(setup: Setup, kind: Kind, agents: int, number: int, cited: int) -> bytes:
    writer = BitWriter()
    writer.write(1 << 3 | _KIND_NUMBERS.get(kind, kind), 5)
    if cited == FROM_SETUP:
        writer.write(1 << 26 | number % 2**20 << 6 | setup.version % 64, 27)
    else:
        writer.write(number % 2**15 << 11 | number - cited, 27)
    writer.write_varints(setup.handle, agents)
    return writer.to_bytes()


def setup_frame(setup: Setup, current_round: int) -> bytes:
    writer = BitWriter()
    writer.write_varints(
        *(0x40, setup.handle, setup.token, setup.version, setup.first_round, current_round),
        *(setup.seed, setup.state_kind, *as_decimal(setup.bits_per_agent)),
        *(setup.max_frame_bytes or 0, setup.unbounded_rewards | setup.external << 1),
        *(setup.keep_rounds, 0 if setup.fallback is None else setup.fallback + 1),
        *(*setup.window_bits, setup.holdout_parts, setup.exploration_parts, setup.notice_ms),
        len(setup.actions),
    )
    for text in (setup.name, setup.controller, *setup.actions):
        writer.write_text(text)
    if setup.uniform_actions:
        write_mask(writer, np.isin(np.arange(len(setup.actions)), setup.uniform_actions))
    return writer.to_bytes()


def converted(message: bytes) -> bytes:
    """A state frame, a retire frame or a report of format 2, with version 1 and no check."""
    return bytes([0x40 | message[0] & 0x3F]) + message[1:-CHECK_BYTES]


def checked_report(setup: Setup, agents: int, body: bytes) -> bytes:
    return body + bytes([zlib.crc32(varint(setup.token) + varint(agents) + body) & 0xFF])


def write_sparse_indices(writer: BitWriter, codebook: Codebook, clusters: Integers) -> None:
    """A payload that is already full lists nobody."""
    if writer.free_bits:
        listed = (clusters != codebook.default).nonzero()[0]
        write_positions(writer, listed, len(clusters))
        symbols = codebook.coded_clusters.searchsorted(clusters[listed])
        writer.write_bits(codebook.code.encode(symbols))


def exact_payload(shared: SharedRound, actions: Integers) -> bytes:
    writer, alphabets = BitWriter(shared.allowance_bytes), _alphabets(shared)
    if len(alphabets) > 1:
        write_positions(writer, np.isin(actions, alphabets[1].actions).nonzero()[0], len(actions))
    for members, code in alphabets:
        writer.write_bits(code.encode(members.searchsorted(actions[np.isin(actions, members)])))
    return writer.to_bytes()


def whole_report(setup, number, rewards):
    form, *packed = pack_rewards(rewards)
    body = bytes([0x48 | form]) + varint(setup.handle) + varint(number) + bytes(packed)
    return checked_report(setup, len(rewards), body)
