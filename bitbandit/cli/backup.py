"""`bitbandit backup` and `bitbandit restore`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from bitbandit.cli.connection import client_for
from bitbandit.cli.values import Connection
from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.rest.problems import refusal_in


@contextmanager
def _streamed(
    connection: Connection, method: str, route: str, **options: Any
) -> Iterator[httpx.Response]:
    """A backup may be larger than memory, so it is streamed, and not tried again."""
    with client_for(connection) as client:
        service = client.decision_maker
        try:
            with client.http.stream(
                method, service.address(route), headers=service.headers(), timeout=None, **options
            ) as reply:
                if not reply.is_success:
                    raise refusal_in(reply.status_code, reply.read())
                yield reply
        except httpx.TransportError as error:
            raise Unavailable(f"{service.url} did not answer: {error}") from None


def backup(path: Path, connection: Connection) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with _streamed(connection, "GET", "/v1/backup") as reply, partial.open("wb") as file:
            file.writelines(reply.iter_bytes())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    print(f"Wrote {path} ({path.stat().st_size:,} bytes).")


def restore(path: Path, connection: Connection, replace: bool) -> None:
    query = {"replace": replace}
    with (
        path.open("rb") as file,
        _streamed(connection, "POST", "/v1/restore", content=file, params=query) as reply,
    ):
        reply.read()
    print("Restored:", ", ".join(reply.json()["restored"]) or "no bandit")
