"""One HTTP request, and what can come of it, whichever way it is carried."""

from typing import NamedTuple

import httpx

from bitbandit_serving.link.exchange import Reply


class Request(NamedTuple):
    method: str
    # The service's address, and the path and query that follow it.
    url: str
    target: str
    headers: list[tuple[bytes, bytes]]
    content: bytes | None

    def for_httpx(self, timeout_seconds: float) -> httpx.Request:
        return httpx.Request(
            self.method,
            self.url.rstrip("/") + self.target,
            headers=self.headers,
            content=self.content,
            extensions={"timeout": httpx.Timeout(timeout_seconds).as_dict()},
        )


class NoReply(NamedTuple):
    error: Exception
    # If not, the request surely did not arrive.
    was_connected: bool


Answer = Reply | NoReply


def from_httpx(outcome: httpx.Response | httpx.TransportError) -> Answer:
    if isinstance(outcome, httpx.TransportError):
        return NoReply(outcome, not isinstance(outcome, httpx.ConnectError))
    headers = {name.lower(): value for name, value in outcome.headers.raw}
    return Reply(outcome.status_code, headers, outcome.content)
