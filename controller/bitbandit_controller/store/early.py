"""Carried messages that came before what they build on. They are tried again as others come."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from bitbandit_protocol.errors import MissingState, Refusal

_KEPT_MESSAGES = 32
_LONGEST_BYTES = 2**20


class EarlyMessages:
    """They are only in memory, since the link may lose any message anyway."""

    def __init__(self) -> None:
        self._held: deque[bytes] = deque(maxlen=_KEPT_MESSAGES)
        self._lock = threading.Lock()

    def hold(self, message: bytes) -> None:
        with self._lock:
            if len(message) <= _LONGEST_BYTES and message not in self._held:
                self._held.append(message)

    def try_again(self, receive: Callable[[bytes], None]) -> None:
        """Until none gets in, since one may be what another waits for."""
        count = _KEPT_MESSAGES + 1
        while 0 < len(self._held) < count:
            with self._lock:
                waiting, count = list(self._held), len(self._held)
                self._held.clear()
            for message in waiting:
                with suppress(Refusal):
                    try:
                        receive(message)
                    except MissingState:
                        self.hold(message)
