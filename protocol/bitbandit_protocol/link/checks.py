"""The check that every message carries: a CRC-16, tied to what the message was built on."""

import binascii
import zlib

from bitbandit_protocol.codes.bits import varint
from bitbandit_protocol.errors import Invalid

CHECK_BYTES = 2


def digest(*numbers: int, data: bytes = b"") -> int:
    """Stands for what both ends should already agree on, so that a difference is caught."""
    return zlib.crc32(data, zlib.crc32(b"".join(map(varint, numbers))))


def check_of(data: bytes, context: int = 0) -> bytes:
    """The mask has an even number of ones, as a message and its CRC have between them.

    So one flipped bit is always caught, even if it makes the reader assume another context.
    """
    mask = (context & 0x7FFF) << 1
    return (binascii.crc_hqx(data, 0) ^ mask ^ mask.bit_count() & 1).to_bytes(CHECK_BYTES)


def refuse_odd_parity(message: bytes, subject: str) -> None:
    if int.from_bytes(message).bit_count() & 1:
        raise Invalid(f"the {subject} is damaged or truncated: its check is wrong")


def frame_digest(frame: bytes | None) -> int:
    """Stands for a round. Its frame's check covers the state that it cites, and so its history."""
    return zlib.crc32(frame or b"")
