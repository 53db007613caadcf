"""`bitbandit backup` and `bitbandit restore`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from bitbandit.cli.connection import client_for
from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.rest.media import refusal_in


@contextmanager
def _streamed(
    arguments: Namespace, method: str, path: str, **options: Any
) -> Iterator[httpx.Response]:
    """A backup may be larger than memory, so it is streamed, and not tried again."""
    with client_for(arguments) as client:
        service = client.decision_maker
        try:
            with client.http.stream(
                method, service.address(path), headers=service.headers(), timeout=None, **options
            ) as reply:
                if not reply.is_success:
                    raise refusal_in(reply.status_code, reply.read())
                yield reply
        except httpx.TransportError as error:
            raise Unavailable(f"{service.url} did not answer: {error}") from None


def backup(arguments: Namespace) -> None:
    partial = arguments.file.with_name(arguments.file.name + ".partial")
    try:
        with _streamed(arguments, "GET", "/v1/backup") as reply, partial.open("wb") as file:
            file.writelines(reply.iter_bytes())
        partial.replace(arguments.file)
    finally:
        partial.unlink(missing_ok=True)
    print(f"Wrote {arguments.file} ({arguments.file.stat().st_size:,} bytes).")


def restore(arguments: Namespace) -> None:
    query = {"replace": arguments.replace}
    with (
        arguments.file.open("rb") as file,
        _streamed(arguments, "POST", "/v1/restore", content=file, params=query) as reply,
    ):
        reply.read()
    print("Restored:", ", ".join(reply.json()["restored"]) or "no bandit")
