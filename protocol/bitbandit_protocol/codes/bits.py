"""The bit stream, most significant bit first. Its writer is what enforces the budget."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np
from bitarray import bitarray

from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.errors import BudgetOverflow, Invalid, Truncated

_LONGEST_NUMBER_BITS = 63


@lru_cache(maxsize=1024)
def varint(value: int) -> bytes:
    """Unsigned LEB128: seven bits a byte, low bits first, the top bit set on all but the last."""
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    groups.append(value)
    return bytes(groups)


class BitWriter:
    def __init__(self, allowance_bytes: int | None = None) -> None:
        self.bits = bitarray(endian="big")
        self._allowance_bits = None if allowance_bytes is None else 8 * allowance_bytes

    @property
    def free_bits(self) -> int:
        assert self._allowance_bits is not None, "a writer with no allowance has no end"
        return self._allowance_bits - len(self.bits)

    def write_bits(self, bits: bitarray | str) -> None:
        """`bits` may be text, such as "101"."""
        if self._allowance_bits is not None and len(bits) > self.free_bits:
            raise BudgetOverflow(f"{len(bits)} bits were written with {self.free_bits} left")
        self.bits.extend(bits)

    def write(self, value: int, width: int) -> None:
        assert value >> width == 0
        self.write_bits(bin(1 << width | value)[3:])

    def write_count(self, count: int) -> None:
        """Elias gamma of count + 1, so that small counts are short."""
        self.write(count + 1, 2 * (count + 1).bit_length() - 1)

    def write_flags(self, flags: Flags) -> None:
        self.write_bits(_as_bits(flags))

    def write_array(self, values: Integers, width: int) -> None:
        self.write_bits(fixed_width_bits(values, width))

    def write_bytes(self, data: bytes) -> None:
        self.write_bits(bitarray(data, endian="big"))

    def write_varints(self, *values: int) -> None:
        self.write_bytes(b"".join(map(varint, values)))

    def write_text(self, text: str) -> None:
        data = text.encode()
        self.write_bytes(varint(len(data)) + data)

    def to_bytes(self) -> bytes:
        """What was written, padded with zero bits to a whole byte."""
        return self.bits.tobytes()


def fixed_width_bits(values: Integers, width: int) -> bitarray:
    planes = np.empty((len(values), width), np.uint8)
    for position in range(width):
        planes[:, position] = values >> (width - 1 - position) & 1
    return _as_bits(planes)


def _as_bits(flags: Flags | Integers) -> bitarray:
    bits = bitarray(np.packbits(flags).tobytes(), endian="big")
    del bits[flags.size :]
    return bits


class BitReader:
    def __init__(self, data: bytes, subject: str = "frame") -> None:
        self._data, self.size_bits, self.position = data, 8 * len(data), 0
        self.subject = subject

    @cached_property
    def bits(self) -> bitarray:
        return bitarray(self._data, endian="big")

    @property
    def left_bits(self) -> int:
        return self.size_bits - self.position

    def truncated(self) -> Truncated:
        return Truncated(f"the {self.subject} is truncated: it ends before its last field")

    def malformed(self, cause: str) -> Invalid:
        return Invalid(f"the {self.subject} is malformed: {cause}")

    def read_bits(self, width: int) -> bitarray:
        if width > self.left_bits:
            raise self.truncated()
        self.position += width
        return self.bits[self.position - width : self.position]

    def read(self, width: int) -> int:
        if (end := self.position + width) > self.size_bits:
            raise self.truncated()
        start, stop, self.position = self.position >> 3, (end + 7) >> 3, end
        covering = (
            self._data[start] if stop - start == 1 else int.from_bytes(self._data[start:stop])
        )
        return covering >> (-end & 7) & ((1 << width) - 1)

    def read_count(self, most: int) -> int:
        first_one = self.bits.find(1, self.position)
        zeros = (len(self.bits) if first_one < 0 else first_one) - self.position
        if zeros >= (most + 1).bit_length() or (count := self.read(2 * zeros + 1) - 1) > most:
            raise self.malformed(f"a count is over {most}")
        return count

    def read_flags(self, count: int) -> Flags:
        return np.frombuffer(self.read_bits(count).unpack(), np.bool_)

    def read_array(self, count: int, width: int) -> Integers:
        planes = self.read_flags(count * width).reshape(count, width)
        values: Integers = np.zeros(count, np.int32)
        if width >= 32:
            values = values.astype(np.int64)
        for position in range(width):
            values <<= 1
            values |= planes[:, position]
        return values

    def read_bytes(self, count: int) -> bytes:
        if self.position & 7 or 8 * count > self.left_bits:
            return self.read_bits(8 * count).tobytes()
        start, self.position = self.position >> 3, self.position + 8 * count
        return bytes(self._data[start : start + count])

    def read_varint(self) -> int:
        value = 0
        for shift in range(0, _LONGEST_NUMBER_BITS, 7):
            group = self.read(8)
            value |= (group & 0x7F) << shift
            if group < 0x80:
                if group == 0 and shift:
                    raise self.malformed("a number is longer than it needs to be")
                return value
        raise self.malformed(f"a number has over {_LONGEST_NUMBER_BITS} bits")

    def read_number(self, field: str, least: int = 0, most: int = 2**63 - 1) -> int:
        if not least <= (value := self.read_varint()) <= most:
            raise self.malformed(f"its {field} is {value}, outside {least} to {most}")
        return value

    def read_rest(self) -> bytes:
        return self.read_bytes(self.left_bits // 8)

    def read_text(self) -> str:
        try:
            return self.read_bytes(self.read_varint()).decode()
        except UnicodeDecodeError:
            raise self.malformed("a name is not UTF-8") from None

    def finish(self) -> None:
        """Refuse anything after the last field but the zero bits that fill its byte."""
        if self.left_bits >= 8:
            raise self.malformed(f"{self.left_bits // 8} bytes follow its last field")
        if self.read(self.left_bits):
            raise self.malformed("its pad bits are not zero")


def joined(messages: Iterable[bytes]) -> bytes:
    """Several messages as one stored value, each after its length."""
    return b"".join(varint(len(message)) + message for message in messages)


def split(data: bytes) -> list[bytes]:
    reader, messages = BitReader(data), []
    while reader.left_bits:
        messages.append(reader.read_bytes(reader.read_varint()))
    return messages
