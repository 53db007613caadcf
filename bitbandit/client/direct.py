"""Blocking calls to a service with no proxy between, at under half of httpx's cost."""

import selectors
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field

import h11
import httpx

from bitbandit.client.requests import Answer, NoReply, Request
from bitbandit_serving.link.exchange import READ_BYTES, Exchanges, Reply

# A router may forget an idle connection without a word, so an old one is not trusted.
_IDLE_SECONDS = 5.0
# The cheapest to make. Windows has only the second.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@dataclass
class _Connection:
    socket: socket.socket
    http: Exchanges = field(default_factory=Exchanges)
    used_at: float = 0.0

    @property
    def is_usable(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        with _Selector() as selector:
            selector.register(self.socket, selectors.EVENT_READ)
            return time.monotonic() - self.used_at < _IDLE_SECONDS and not selector.select(0)

    def exchange(self, data: bytes) -> Reply:
        # A server may refuse a request and hang up before all of it is sent.
        with suppress(ConnectionError, ssl.SSLError):
            # `sendall` would limit the whole upload's time, and not each pause in it.
            unsent = memoryview(data)
            while unsent:
                unsent = unsent[self.socket.send(unsent[:READ_BYTES]) :]
        while not (reply := self.http.receive(self.socket.recv(READ_BYTES))):
            pass
        return reply


class DirectConnections:
    """Threads may share it."""

    def __init__(
        self, url: httpx.URL, verify: ssl.SSLContext | bool, timeout_seconds: float
    ) -> None:
        self._tls = httpx.create_ssl_context(verify) if url.scheme == "https" else None
        self._address = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        self._prefix, self._host = url.raw_path.rstrip(b"/"), (b"Host", url.netloc)
        self._timeout_seconds = timeout_seconds
        self._idle: list[_Connection] = []

    def _connection(self) -> _Connection:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_usable:
                connection.socket.close()
            return connection
        opened = socket.create_connection(self._address, self._timeout_seconds)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            opened = self._tls.wrap_socket(opened, server_hostname=self._address[0])
        return _Connection(opened)

    def send(self, request: Request) -> Answer:
        target, connection = self._prefix + request.target.encode(), None
        try:
            connection, headers = self._connection(), [self._host, *request.headers]
            return connection.exchange(
                connection.http.request(request.method, target, headers, request.content)
            )
        except (OSError, h11.ProtocolError) as error:
            return NoReply(error, was_connected=bool(connection))
        finally:
            if connection and connection.http.start_next():
                connection.used_at = time.monotonic()
                self._idle.append(connection)
            elif connection:
                connection.socket.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().socket.close()
