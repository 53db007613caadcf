"""A time limit on each call to PostgreSQL.

The server cannot keep one for us, since it may be the thing that has stopped. So a thread watches
the calls, and shuts the socket of any that is overdue. The driver then fails that call.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_LOOK_SECONDS = 0.25


class TimeLimits:
    def __init__(self) -> None:
        self._deadlines: dict[Any, float] = {}
        self._changing, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch, name="bitbandit-time-limits", daemon=True).start()

    @contextmanager
    def on(self, connection: Any, seconds: float) -> Iterator[None]:
        self._deadlines[connection] = time.monotonic() + seconds
        try:
            yield
        finally:
            with self._changing:
                del self._deadlines[connection]

    def _watch(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            with self._changing:
                for connection, deadline in list(self._deadlines.items()):
                    if deadline < time.monotonic():
                        # The connection may have failed by itself in the meantime.
                        with (
                            suppress(Exception),
                            socket.socket(fileno=os.dup(connection.fileno())) as copy,
                        ):
                            copy.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed.set()
