"""Agents' ids on the link: each goes once, and then each round says who has come or gone."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bitbandit_protocol.codes.bits import BitReader, BitWriter
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_ID_CHARACTERS, MAX_IDS, MAX_NAME_CHARACTERS, MAX_ROUND

# UTF-8 never has this byte, so it can end each id.
_END = b"\xff"
_END_AS_TEXT = _END.decode(errors="surrogateescape")
_RAW_DEFLATE = -15


class RosterMark(NamedTuple):
    """Names a list of ids: the round at which it was begun, its length, and a digest of it."""

    generation: int
    size: int
    digest: int


def pack_ids(ids: list[str]) -> bytes:
    return (_END_AS_TEXT.join(ids) + _END_AS_TEXT).encode(errors="surrogateescape")


def read_mark(reader: BitReader) -> RosterMark:
    generation = reader.read_number("roster's first round", 1, MAX_ROUND)
    return RosterMark(generation, reader.read_number("roster's size", 0, MAX_IDS), reader.read(32))


def write_mark(writer: BitWriter, mark: RosterMark) -> None:
    writer.write_varints(mark.generation, mark.size)
    writer.write(mark.digest, 32)


@dataclass(frozen=True)
class Joiners:
    """Ids that go on the end of the roster `before`. `deflated` is their packed text."""

    handle: int
    before: RosterMark
    deflated: bytes

    @classmethod
    def of(cls, handle: int, before: RosterMark, ids: list[str]) -> "Joiners":
        return cls(handle, before, zlib.compress(pack_ids(ids), wbits=_RAW_DEFLATE))

    @cached_property
    def _text(self) -> bytes:
        inflater = zlib.decompressobj(_RAW_DEFLATE)
        try:
            text = inflater.decompress(self.deflated, 4 * MAX_ID_CHARACTERS + MAX_IDS)
        except zlib.error:
            text = b""
        if not (inflater.eof and text.endswith(_END)) or inflater.unused_data:
            raise Invalid("the frame is malformed: its ids are not whole")
        return text

    @cached_property
    def after(self) -> RosterMark:
        generation, size, digest = self.before
        size += self._text.count(_END)
        if size > MAX_IDS:
            raise Invalid(f"the frame is malformed: a roster has at most {MAX_IDS} ids")
        return RosterMark(generation, size, zlib.crc32(self._text, digest))

    @cached_property
    def ids(self) -> list[str]:
        try:
            ids = list(map(bytes.decode, self._text.split(_END)[:-1]))
        except UnicodeDecodeError:
            raise Invalid("the frame is malformed: an id is not UTF-8") from None
        if max(map(len, ids)) > MAX_NAME_CHARACTERS:
            raise Invalid(f"the frame is malformed: an id is over {MAX_NAME_CHARACTERS} characters")
        return ids

    def write(self, writer: BitWriter) -> None:
        writer.write_varints(self.handle)
        write_mark(writer, self.before)
        writer.write_bytes(self.deflated)

    @classmethod
    def read(cls, reader: BitReader) -> "Joiners":
        return cls(reader.read_varint(), read_mark(reader), reader.read_rest())


@dataclass(frozen=True)
class Members:
    """Who is in a round. `unchanged` is a packed mask of the slots that neither come nor go."""

    handle: int
    round: int
    roster: RosterMark
    unchanged: bytes

    def write(self, writer: BitWriter) -> None:
        writer.write_varints(self.handle, self.round)
        write_mark(writer, self.roster)
        writer.write_bytes(self.unchanged)

    @classmethod
    def read(cls, reader: BitReader) -> "Members":
        handle, number = reader.read_varint(), reader.read_number("round", 1, MAX_ROUND)
        return cls(handle, number, read_mark(reader), reader.read_rest())
