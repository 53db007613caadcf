"""POSTing messages with as few bytes around them as HTTP allows."""

import asyncio
import ssl
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import httpcore
import httpx

from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.rest.problems import refusal_in
from bitbandit_serving.link.delivery import LinkDown
from bitbandit_serving.link.sockets import SocketMeter

LINK_PATH = "/l"
CONNECT_SECONDS = 10.0
_SLOWEST_BYTES_PER_SECOND = 100
_LINK_ERRORS = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException, OSError)
# httpcore gives a stream no way to tell its request that bytes have left.
_has_sent: ContextVar[bool] = ContextVar("has_sent")


def answer_seconds(size_bytes: int) -> float:
    """How long to wait for an answer, allowing for a link of under 1 kbit/s."""
    return 30 + size_bytes / _SLOWEST_BYTES_PER_SECOND


class _Stream(httpcore.AsyncNetworkStream):
    """Holds writes back until the first read, so that head and body share a packet."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._unsent: list[bytes] = []

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            self._writer.write(b"".join(self._unsent))
            self._unsent.clear()
            _has_sent.set(True)
        return await self._reader.read(max_bytes)

    async def aclose(self) -> None:
        self._writer.transport.abort()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> "_Stream":
        await self._writer.start_tls(ssl_context, server_hostname=server_hostname)
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return self._reader.at_eof() or self._writer.is_closing()
        return None


class _Network(httpcore.AsyncNetworkBackend):
    def __init__(self, meter: SocketMeter) -> None:
        self._meter = meter

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> _Stream:
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await self._meter.connect(host, port)
        return _Stream(*await asyncio.open_connection(sock=connection))


class HttpLink:
    def __init__(self, url: str, meter: SocketMeter, tls: ssl.SSLContext) -> None:
        # httpcore alone neither escapes a URL nor puts an IPv6 host in brackets.
        parts = httpx.URL(url.rstrip("/") + LINK_PATH)
        self._url = httpcore.URL(
            scheme=parts.raw_scheme, host=parts.raw_host, port=parts.port, target=parts.raw_path
        )
        self._headers = [(b"Host", parts.netloc)]
        # Idle connections stay open, and say nothing.
        self._connections = httpcore.AsyncConnectionPool(
            ssl_context=tls, max_connections=16, network_backend=_Network(meter)
        )

    async def send(self, message: bytes) -> Refusal | None:
        _has_sent.set(False)
        try:
            async with asyncio.timeout(answer_seconds(len(message))):
                # httpcore adds only Content-Length. An httpx client would add four more headers.
                response = await self._connections.request(
                    "POST", self._url, headers=self._headers, content=message
                )
        except _LINK_ERRORS as error:
            raise LinkDown(str(error) or type(error).__name__, _has_sent.get()) from None
        if response.status == httpx.codes.NO_CONTENT:
            return None
        return refusal_in(response.status, response.content)

    async def close(self) -> None:
        await self._connections.aclose()
