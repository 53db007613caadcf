"""`bitbandit backup` and `bitbandit restore`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from bitbandit.cli.connection import client_for
from bitbandit.cli.values import Connection
from bitbandit.files.replacing import replacing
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
                method, service.address(route), headers=service.headers({}), timeout=None, **options
            ) as reply:
                if not reply.is_success:
                    raise refusal_in(reply.status_code, reply.read())
                yield reply
        except httpx.TransportError as error:
            raise Unavailable(f"{service.url} did not answer: {error}") from None


def backup(path: Path, connection: Connection, name: str | None) -> None:
    query = {"name": name} if name else {}
    with _streamed(connection, "GET", "/v1/backup", params=query) as reply, replacing(path) as file:
        file.writelines(reply.iter_bytes())
    print(f"Wrote {path} ({path.stat().st_size:,} bytes).")


def restore(path: Path, connection: Connection, replace: bool, name: str | None) -> None:
    query = {"replace": replace} | ({"name": name} if name else {})
    with (
        path.open("rb") as file,
        _streamed(connection, "POST", "/v1/restore", content=file, params=query) as reply,
    ):
        reply.read()
    print("Restored:", ", ".join(reply.json()["restored"]) or "no bandit")
