"""Reading a frame of either format."""

from bitbandit_protocol.link import control, format_one
from bitbandit_protocol.link.control import Control, SetupFrame
from bitbandit_protocol.link.format_one import FormatOneHeader, is_format_one
from bitbandit_protocol.link.frames import Header, Kind


def read_header(frame: bytes) -> Header:
    return (FormatOneHeader if is_format_one(frame) else Header).read(frame)


def read_frame(frame: bytes) -> Control | Header:
    """A control frame whole, or the header of a round's frame."""
    if not frame or frame[0] >> 3 & 7 != Kind.CONTROL:
        return read_header(frame)
    return format_one.read_control(frame) if is_format_one(frame) else control.read_control(frame)


def stored_setup(frame: bytes) -> SetupFrame:
    message = read_frame(frame)
    assert isinstance(message, SetupFrame)
    return message
