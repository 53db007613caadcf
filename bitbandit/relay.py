"""A TCP relay on loopback that counts what passes, and can slow it to a thin link's rate."""

import socket
import threading
import time
from contextlib import suppress
from typing import Self

_SLOW_CHUNK_BYTES = 256


class Relay:
    def __init__(self, target_port: int, bits_per_second: float | None = None) -> None:
        self.bits_per_second, self._target_port = bits_per_second, target_port
        self.forward_bytes = self.backward_bytes = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._open: set[socket.socket] = set()
        self._counting = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=[near], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        address = ("127.0.0.1", self._target_port)
        with suppress(OSError), near, socket.create_connection(address) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open |= {near, far}
            back = threading.Thread(target=self._copy, args=[far, near, False], daemon=True)
            back.start()
            self._copy(near, far, True)
            back.join()
            self._open -= {near, far}

    def _copy(self, source: socket.socket, sink: socket.socket, forward: bool) -> None:
        with suppress(OSError):
            while data := source.recv(_SLOW_CHUNK_BYTES if self.bits_per_second else 65536):
                if rate := self.bits_per_second:
                    time.sleep(8 * len(data) / rate)
                self.pass_on(data, sink, forward)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def pass_on(self, data: bytes, sink: socket.socket, forward: bool) -> None:
        with self._counting:
            self.forward_bytes += len(data) * forward
            self.backward_bytes += len(data) * (not forward)
        sink.sendall(data)

    def cut(self) -> None:
        """Drop every open connection. New ones still get through."""
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
