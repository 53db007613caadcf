"""POSTing messages with as few bytes around them as HTTP allows."""

import asyncio
import ssl
from dataclasses import dataclass, field

import h11
import httpx

from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.rest.problems import refusal_in
from bitbandit_serving.link.delivery import LinkDown
from bitbandit_serving.link.exchange import READ_BYTES, Exchanges, Reply
from bitbandit_serving.link.sockets import SocketMeter

LINK_PATH = "/l"
CONNECT_SECONDS = 10.0
_SLOWEST_BYTES_PER_SECOND = 100
_ACCEPTED = 204
_MOST_CONNECTIONS = 16


def answer_seconds(size_bytes: int) -> float:
    """How long to wait for an answer, allowing for a link of under 1 kbit/s."""
    return 30 + size_bytes / _SLOWEST_BYTES_PER_SECOND


@dataclass
class _Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    http: Exchanges = field(default_factory=Exchanges)

    @property
    def is_open(self) -> bool:
        return not (self.reader.at_eof() or self.writer.is_closing())

    async def post(self, url: httpx.URL, body: bytes) -> Reply:
        self.writer.write(self.http.request("POST", url.raw_path, [(b"Host", url.netloc)], body))
        while not (reply := self.http.receive(await self.reader.read(READ_BYTES))):
            pass
        return reply


class HttpLink:
    """Connections are made as messages need them. Idle ones stay open, and say nothing."""

    def __init__(self, url: str, meter: SocketMeter, tls: ssl.SSLContext) -> None:
        self._url, self._meter = httpx.URL(url.rstrip("/") + LINK_PATH), meter
        self._tls = tls if self._url.scheme == "https" else None
        self._idle: list[_Connection] = []
        self._turns = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def _connection(self) -> _Connection:
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                return connection
            connection.writer.transport.abort()
        host, tls = self._url.raw_host.decode(), self._tls
        async with asyncio.timeout(CONNECT_SECONDS):
            sock = await self._meter.connect(host, self._url.port or (443 if tls else 80))
        name = host if tls else None
        return _Connection(*await asyncio.open_connection(sock=sock, ssl=tls, server_hostname=name))

    async def send(self, message: bytes) -> Refusal | None:
        connection = None
        try:
            async with asyncio.timeout(answer_seconds(len(message))), self._turns:
                reply = await (connection := await self._connection()).post(self._url, message)
        except (OSError, h11.ProtocolError) as error:
            raise LinkDown(str(error) or type(error).__name__, sent=bool(connection)) from None
        finally:
            if connection and connection.http.start_next():
                self._idle.append(connection)
            elif connection:
                connection.writer.transport.abort()
        return None if reply.status == _ACCEPTED else refusal_in(reply.status, reply.content)

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().writer.transport.abort()
