"""Counting bytes where they meet the kernel, below HTTP, WebSocket and TLS."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

# An IPv4 and a TCP header with timestamps. IPv6 adds 20 more.
_PACKET_HEADER_BYTES = {socket.AF_INET: 52, socket.AF_INET6: 72}
_TYPICAL_SEGMENT_BYTES = 1448
# tcpi_segs_out and tcpi_segs_in, in Linux's struct tcp_info.
_SEGMENT_COUNTS = struct.Struct("136xII")
PACKETS_ARE_MEASURED = sys.platform == "linux"


@dataclass
class Traffic:
    sent_bytes: int = 0
    received_bytes: int = 0
    packets: int = 0
    packet_header_bytes: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class CountingSocket(socket.socket):
    """asyncio's selector loop does all its I/O through these methods."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._traffic = Traffic()
        self.meter: SocketMeter | None = None
        self.accepted: dict[Any, CountingSocket] = {}
        self._listed_in: tuple[dict[Any, CountingSocket], Any] | None = None

    def _count(self, sent: int, received: int) -> None:
        self._traffic.sent_bytes += sent
        self._traffic.received_bytes += received
        self._traffic.packets += -(-(sent + received) // _TYPICAL_SEGMENT_BYTES)

    def send(self, *arguments: Any) -> int:
        self._count(size := super().send(*arguments), 0)
        return size

    def sendmsg(self, *arguments: Any) -> int:
        self._count(size := super().sendmsg(*arguments), 0)
        return size

    def recv(self, *arguments: Any) -> bytes:
        data = super().recv(*arguments)
        self._count(0, len(data))
        return data

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self._count(0, size := super().recv_into(*arguments, **options))
        return size

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        connection = CountingSocket(plain.family, plain.type, plain.proto, plain.detach())
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.accepted[address[:2]] = connection
        connection._listed_in = self.accepted, address[:2]
        return connection, address

    def traffic(self) -> Traffic:
        if sys.platform == "linux":
            with suppress(OSError, struct.error):
                info = self.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SEGMENT_COUNTS.size)
                self._traffic.packets = sum(_SEGMENT_COUNTS.unpack(info))
        header_bytes = _PACKET_HEADER_BYTES[self.family]
        self._traffic.packet_header_bytes = self._traffic.packets * header_bytes
        return self._traffic

    def close(self) -> None:
        if self.meter:
            self.meter.remove(self)
        if self._listed_in and self._listed_in[0].get(self._listed_in[1]) is self:
            del self._listed_in[0][self._listed_in[1]]
        super().close()


class SocketMeter:
    """Every connection that has carried link traffic, counted from its first byte."""

    def __init__(self) -> None:
        self._closed = Traffic()
        self._open: set[CountingSocket] = set()

    def add(self, connection: CountingSocket) -> None:
        connection.meter = self
        self._open.add(connection)

    def remove(self, connection: CountingSocket) -> None:
        self._closed += connection.traffic()
        self._open.remove(connection)
        connection.meter = None

    def traffic(self) -> Traffic:
        return sum((connection.traffic() for connection in self._open), self._closed)

    async def connect(self, host: str, port: int) -> CountingSocket:
        loop = asyncio.get_running_loop()
        failure: BaseException = OSError(f"{host} has no address")
        for family, kind, proto, _, address in await loop.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        ):
            connection = CountingSocket(family, kind, proto)
            try:
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.sock_connect(connection, address)
            except BaseException as error:
                connection.close()
                if not isinstance(failure := error, OSError):
                    raise
            else:
                self.add(connection)
                return connection
        raise failure


def listen(host: str, port: int) -> CountingSocket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    plain = socket.create_server((host, port), family=family, backlog=1024)
    return CountingSocket(plain.family, plain.type, plain.proto, plain.detach())
