"""What two ends tell each other through a broker, besides frames and reports.

A broker's own acknowledgement says only that the broker has a message, so the other end answers
each one with a receipt. A signal's first two bits, unlike a message's, are 00 or 11.
"""

import zlib
from enum import Enum
from hmac import compare_digest

from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.link.tags import TAG_BYTES, LinkKey
from bitbandit_protocol.rest.problems import refusal_in, refusal_text

_KEYLESS_MARK_BYTES = 4


class Presence(Enum):
    """These are only hints of when to send. Nothing is taken as delivered on their word."""

    CALLING = b"\xc0"
    HERE = b"\xc1"
    GONE = b"\xc2"

    def pack(self, key: LinkKey) -> bytes:
        return key.seal(self.value, b"presence")


def is_receipt(data: bytes) -> bool:
    return data[0] >> 6 == 0


def is_presence(data: bytes) -> bool:
    return data[0] >> 6 == 3


def _mark(key: LinkKey, message: bytes, problem: bytes, by_controller: bool) -> bytes:
    """It names who answers, or an end's refusal of its own reflected message could be replayed."""
    if key.secret:
        mark = key.seal(problem, b"receipt" + bytes([by_controller]) + message)[-TAG_BYTES:]
    else:
        mark = zlib.crc32(message).to_bytes(_KEYLESS_MARK_BYTES)
    return bytes([mark[0] & 0x3F]) + mark[1:]


def receipt(key: LinkKey, message: bytes, refusal: Refusal | None, by_controller: bool) -> bytes:
    problem = refusal_text(refusal).encode() if refusal else b""
    return _mark(key, message, problem, by_controller) + problem


def answer_in(
    data: bytes, key: LinkKey, message: bytes, by_controller: bool
) -> tuple[bool, Refusal | None]:
    """Whether a receipt is for this message, and its refusal if it has one."""
    problem = data[key.tag_bytes or _KEYLESS_MARK_BYTES :]
    if not compare_digest(data, _mark(key, message, problem, by_controller) + problem):
        return False, None
    return True, refusal_in(0, problem) if problem else None
