"""A server's options. The command line and BITBANDIT_* variables both fill these in."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from bitbandit_protocol.errors import Invalid

SHORTEST_KEY_CHARACTERS = 16
SITE_NAME = "[A-Za-z0-9._-]{1,64}"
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
    # "http", "websocket" or "mqtt". With no broker, the controller takes "either" of the first two.
    link: str = "http"
    broker_url: str | None = field(default=None, repr=False)
    keepalive_seconds: int = 60
    # Where a user's terminal reaches the controller, if that is not its URL in `peers`.
    shown_controller_url: str | None = None
    # The controller's name at the broker.
    site: str | None = None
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
        if self.link not in ("http", "websocket", "either", "mqtt"):
            raise Invalid("--link must be http, websocket or mqtt")
        if (self.link == "mqtt") != (self.broker_url is not None):
            raise Invalid("--link mqtt and --broker-url go together")
        if self.site is not None and not re.fullmatch(SITE_NAME, self.site):
            raise Invalid("--site is up to 64 letters, digits, dots, underscores and hyphens")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise Invalid("--tls-cert and --tls-key go together")
        for name, url in self.peers.items():
            check_peer_url(name, url)


def check_peer_url(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not (is_sound and url.isprintable() and " " not in url):
        raise Invalid(f"the URL of {name!r} must start with http:// or https://, and name a host")
    if parts.username or parts.password or parts.query:
        raise Invalid(f"the URL of {name!r} takes no password or query; use --link-key")
