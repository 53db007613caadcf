"""The calling side of one HTTP/1.1 connection, with no I/O."""

from collections.abc import Iterable
from typing import NamedTuple

import h11

READ_BYTES = 2**16
# The reply to a deletion has a header with a message for every site.
_LONGEST_HEAD_BYTES = 2**23


class Reply(NamedTuple):
    status: int
    # Their names are in lower case.
    headers: dict[bytes, bytes]
    content: bytes


class Exchanges:
    def __init__(self) -> None:
        self._http = h11.Connection(h11.CLIENT, _LONGEST_HEAD_BYTES)
        self._head: h11.Response | None = None
        self._chunks: list[bytes] = []

    def request(
        self, method: str, target: bytes, headers: Iterable[tuple[bytes, bytes]], body: bytes | None
    ) -> bytes:
        """What to write: in one piece, so that head and body share a packet."""
        length = [] if body is None else [(b"Content-Length", b"%d" % len(body))]
        head = self._http.send(
            h11.Request(method=method, target=target, headers=[*headers, *length])
        )
        data = self._http.send(h11.Data(body)) if body else b""
        self._http.send(h11.EndOfMessage())
        self._head, self._chunks = None, []
        return (head or b"") + (data or b"")

    def receive(self, data: bytes) -> Reply | None:
        """Take what was read, which is empty at the end. Returns the reply once it is whole."""
        if not (data or self._head):
            raise ConnectionError("the connection closed before the answer came")
        self._http.receive_data(data)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if type(event) is h11.Response:
                self._head = event
            elif type(event) is h11.Data:
                self._chunks.append(event.data)
            elif type(event) is h11.EndOfMessage and (head := self._head):
                return Reply(head.status_code, dict(head.headers), b"".join(self._chunks))
        return None

    def start_next(self) -> bool:
        """Returns whether the connection can take another request."""
        if is_reusable := self._http.our_state is self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        self._chunks = []
        return is_reusable
