"""The link key: a short HMAC-SHA256 tag after each frame and report."""

import hmac
from dataclasses import dataclass, field

from bitbandit_protocol.codes.bits import varint
from bitbandit_protocol.errors import Unauthorized
from bitbandit_protocol.link.setup import Setup

TAG_BYTES = 8
# Set-up and retire frames carry their own token, so their tag needs nothing more.
SELF_CONTAINED = b""


def binding(setup: Setup, round_number: int) -> bytes:
    """What a tag covers beyond the message, so that it cannot be replayed to another place."""
    return varint(setup.token) + varint(round_number) + setup.controller.encode()


@dataclass(frozen=True)
class LinkKey:
    """With no secret, messages pass untagged."""

    secret: bytes = field(default=b"", repr=False)

    @property
    def tag_bytes(self) -> int:
        return TAG_BYTES if self.secret else 0

    def seal(self, message: bytes, bound_to: bytes) -> bytes:
        if not self.secret:
            return message
        signed = varint(len(bound_to)) + bound_to + message
        return message + hmac.digest(self.secret, signed, "sha256")[:TAG_BYTES]

    def strip(self, sealed: bytes) -> bytes:
        """The message, not yet verified: its address is needed to find what the tag binds."""
        return sealed[:-TAG_BYTES] if self.secret else sealed

    def verify(self, sealed: bytes, bound_to: bytes) -> None:
        if self.secret and not hmac.compare_digest(sealed, self.seal(self.strip(sealed), bound_to)):
            raise Unauthorized("the tag is wrong: the message was altered, or the link keys differ")
