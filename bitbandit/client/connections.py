"""HTTP clients that call this machine directly, and others through the environment's proxy."""

import ssl
from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.request import getproxies

import httpx

from bitbandit_protocol.errors import Invalid
from bitbandit_serving.options import is_loopback

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


def _is_this_machine(url: httpx.URL) -> bool:
    host = url.host.rstrip(".")
    return is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")


def needs_httpx(url: httpx.URL) -> bool:
    """Whether a proxy may apply, or the address has more than a scheme, host, port and path."""
    is_plain = url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query)
    return not is_plain or bool(getproxies() and not _is_this_machine(url))


def connections(
    client: Callable[..., Http],
    transport: Callable[..., object],
    urls: Sequence[str],
    verify: ssl.SSLContext | bool,
) -> Http:
    local = [url for url in map(httpx.URL, urls) if _is_this_machine(url)]
    if len(local) == len(urls):
        # Given a transport, httpx does not read the proxy variables, some of which it rejects.
        return client(transport=transport(verify=verify))
    try:
        return client(verify=verify, mounts={f"all://{url.netloc.decode()}": None for url in local})
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise Invalid(f"the environment's proxy settings cannot be used: {error}") from None
