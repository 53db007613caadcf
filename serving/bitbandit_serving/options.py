"""A server's options. The command line and BITBANDIT_* variables both fill these in."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from bitbandit_protocol.errors import Invalid

SHORTEST_KEY_CHARACTERS = 16
# HTTP trims spaces from a header's ends and forbids control characters. UTF-8 has no surrogates.
_UNFIT_FOR_A_HEADER = re.compile(r"^ | $|[\x00-\x1f\x7f\ud800-\udfff]")


def header_bytes(text: str, subject: str) -> bytes:
    """A key as it travels in a header: in UTF-8, which is what curl sends from a terminal."""
    if _UNFIT_FOR_A_HEADER.search(text):
        raise Invalid(f"{subject} must be valid text, with no control character or outer space")
    return text.encode()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Options:
    port: int
    data_dir: Path
    # The other end's URL by name. The controller has one peer at most.
    peers: dict[str, str]
    host: str = "127.0.0.1"
    # "http" or "websocket" at the decision maker. The controller takes "either".
    link: str = "http"
    database_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    link_key: str | None = field(default=None, repr=False)
    allow_keyless: bool = False
    allowed_hosts: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    # How long a request waits for the other end before it is answered with 202.
    delivery_wait_seconds: float = 5.0

    def __post_init__(self) -> None:
        if not (is_loopback(self.host) or self.allow_keyless or (self.api_key and self.link_key)):
            raise Invalid(
                f"listening on {self.host} needs --api-key and --link-key, "
                "or --allow-keyless if something else keeps strangers out"
            )
        for option, key in (("--api-key", self.api_key), ("--link-key", self.link_key)):
            if key and len(key) < SHORTEST_KEY_CHARACTERS:
                raise Invalid(f"{option} must have at least {SHORTEST_KEY_CHARACTERS} characters")
        header_bytes(self.api_key or "", "--api-key")
        if self.link not in ("http", "websocket", "either"):
            raise Invalid("--link must be http or websocket")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise Invalid("--tls-cert and --tls-key go together")
        for name, url in self.peers.items():
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise Invalid(f"the URL of {name!r} must start with http:// or https://")
            if parts.username or parts.password or parts.query:
                raise Invalid(f"the URL of {name!r} takes no password or query; use --link-key")
