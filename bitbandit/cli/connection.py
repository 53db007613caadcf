"""The client of commands that call a running decision maker."""

from bitbandit.cli.values import Connection
from bitbandit.client.clients import Client


def client_for(connection: Connection) -> Client:
    return Client(
        connection.url, None, api_key=connection.api_key, timeout_seconds=900, patience_seconds=2
    )
