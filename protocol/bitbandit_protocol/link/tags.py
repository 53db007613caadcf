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


def wrong_tag() -> Unauthorized:
    return Unauthorized("the tag is wrong: the message was altered, or the link keys differ")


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

    def fits(self, sealed: bytes, bound_to: bytes) -> bool:
        return hmac.compare_digest(sealed, self.seal(self.strip(sealed), bound_to))

    def verify(self, sealed: bytes, bound_to: bytes) -> None:
        if self.secret and not self.fits(sealed, bound_to):
            raise wrong_tag()

    def for_site(self, salt: bytes) -> "LinkKey":
        """A key of its own, as text. The salt alone, which is all that is stored, gives nothing."""
        digits = hmac.digest(self.secret, b"site" + salt, "sha256")[:16].hex()
        return LinkKey(digits.encode() if self.secret else b"")
