"""Who may call: API keys, and keeping other sites' pages away from a keyless service."""

import hmac
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from bitbandit_protocol.errors import Forbidden, Refusal, Unauthorized
from bitbandit_serving.link.http import LINK_PATH
from bitbandit_serving.options import Options
from bitbandit_serving.web.problems import problem_for

# These hold no data. The link has its own key.
_OPEN_PATHS = frozenset({"/", "/healthz", "/docs", "/openapi.json"})
_OPEN_PREFIX = "/assets/"
_TAGGED_PATHS = frozenset({LINK_PATH, "/v1/frames", "/v1/reports"})


class Guard:
    def __init__(self, app: ASGIApp, options: Options) -> None:
        self._app, self._options = app, options
        self._key = (options.api_key or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] != "lifespan":
                self._check(scope)
        except Refusal as refusal:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            else:
                await problem_for(refusal)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        headers, options, path = dict(scope["headers"]), self._options, scope["path"]
        host = headers.get(b"host", b"").decode("latin-1")
        is_asset = path.startswith(_OPEN_PREFIX)
        if not is_asset and _is_from_another_site(headers, (host, *options.allowed_hosts)):
            raise Forbidden(
                "the Origin header is another site's, and other sites may not call; "
                "behind a proxy, list the site's name and port in --allowed-hosts"
            )
        tagged = path in _TAGGED_PATHS and scope.get("method", "POST") == "POST"
        if tagged and options.link_key:
            return
        if not options.api_key or path == LINK_PATH:
            if not _is_our_name(host, (*options.allowed_hosts, options.host)):
                raise Forbidden("the Host header is not this service's; see --allowed-hosts")
        elif not (path in _OPEN_PATHS or is_asset or self._has_key(headers)):
            raise Unauthorized("this call needs the header Authorization: Bearer <API key>")

    def _has_key(self, headers: dict[bytes, bytes]) -> bool:
        """The scheme may be in any case, and be followed by several spaces (RFC 9110, 11.4)."""
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(key.lstrip(b" "), self._key)


def _is_from_another_site(headers: dict[bytes, bytes], our_sites: tuple[str, ...]) -> bool:
    """A proxy may rewrite Host, so the browser's own word counts first. No page can forge it.

    Browsers give it only over HTTPS and to loopback.
    """
    if b"origin" not in headers or headers.get(b"sec-fetch-site") == b"same-origin":
        return False
    site = headers[b"origin"].decode("latin-1").partition("://")[2]
    return not site or site not in our_sites


@lru_cache(maxsize=64)
def _is_our_name(host: str, allowed: tuple[str, ...]) -> bool:
    """An address, localhost or a listed name. A stranger can point only names of his own here."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        listed = name in {each.partition(":")[0] for each in allowed} - {""}
        return name == "localhost" or listed or ip_address(name) is not None
    except ValueError:
        return False
