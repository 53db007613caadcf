"""A long control frame in parts that fit a cap. Parts from any of its repeats add up."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from bitbandit_protocol.codes.bits import BitReader, varint
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of
from bitbandit_protocol.link.frames import Kind, first_byte

PART_PREFIX = first_byte(Kind.CONTROL, 6)
MOST_PARTS = 2**21


def _key(message: bytes) -> int:
    return zlib.crc32(message) & 0xFF


def in_parts(message: bytes, cap: int | None) -> list[bytes]:
    """The message alone, if it fits."""
    if cap is None or len(message) <= cap:
        return [message]
    stream, start, key = varint(len(message)) + message, 0, bytes([_key(message)])
    parts: list[bytes] = []
    while start < len(stream):
        head = PART_PREFIX + key + varint(len(parts))
        stop = start + max(1, cap - len(head) - CHECK_BYTES)
        parts.append((body := head + stream[start:stop]) + check_of(body))
        start = stop
    return parts


@dataclass(frozen=True)
class Part:
    key: int
    place: int
    data: bytes

    @classmethod
    def read(cls, frame: bytes) -> "Part":
        if frame[-CHECK_BYTES:] != check_of(body := frame[:-CHECK_BYTES]):
            raise Invalid("the part is damaged or truncated: its check is wrong")
        reader = BitReader(body[1:], "part")
        return cls(reader.read(8), reader.read_number("place", 0, MOST_PARTS), reader.read_rest())


def whole_of(key: int, leading: Sequence[bytes]) -> bytes | None:
    """The message that a key's first parts make, if it is all there and none is of another."""
    reader = BitReader(b"".join(leading))
    try:
        message = reader.read_bytes(reader.read_varint())
    except Invalid:
        return None
    is_sound = message[-CHECK_BYTES:] == check_of(message[:-CHECK_BYTES]) and _key(message) == key
    return message if is_sound and not message.startswith(PART_PREFIX) else None
