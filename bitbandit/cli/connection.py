"""The client of commands that call a running decision maker."""

from argparse import Namespace

from bitbandit.client.clients import Client


def client_for(arguments: Namespace) -> Client:
    return Client(
        arguments.url, None, api_key=arguments.api_key, timeout_seconds=900, patience_seconds=2
    )
