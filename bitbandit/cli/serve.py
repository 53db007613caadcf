"""`bitbandit decision-maker` and `bitbandit controller`."""

import re
from argparse import Namespace
from typing import Any

from bitbandit_protocol.errors import Invalid
from bitbandit_serving.options import Options

_NAMED_URL = re.compile(r"(?:([A-Za-z0-9._-]{1,64})=)?(.*)")


def _options(arguments: Namespace, peers: dict[str, str], **more: Any) -> Options:
    return Options(
        port=arguments.port,
        data_dir=arguments.data_dir,
        peers=peers,
        host=arguments.host,
        api_key=arguments.api_key,
        link_key=arguments.link_key,
        allow_keyless=arguments.allow_keyless,
        allowed_hosts=tuple(arguments.allowed_hosts.lower().replace(",", " ").split()),
        tls_cert=arguments.tls_cert,
        tls_key=arguments.tls_key,
        tls_ca=arguments.tls_ca,
        delivery_wait_seconds=arguments.delivery_wait,
        **more,
    )


def decision_maker(arguments: Namespace) -> None:
    from bitbandit_decision_maker.round.channel import DEFAULT_CONTROLLER
    from bitbandit_decision_maker.service import decision_maker_server

    peers: dict[str, str] = {}
    for entry in arguments.controller_url.replace(",", " ").split():
        name, url = _NAMED_URL.findall(entry)[0]
        if (name := name or DEFAULT_CONTROLLER) in peers:
            raise Invalid(f"two controllers are named {name!r}; give each as NAME=URL")
        peers[name] = url
    options = _options(arguments, peers, link=arguments.link, database_url=arguments.database_url)
    decision_maker_server(options).run()


def controller(arguments: Namespace) -> None:
    from bitbandit_controller.api import controller_server
    from bitbandit_controller.store.endpoint import DECISION_MAKER

    peers = {DECISION_MAKER: arguments.decision_maker_url}
    controller_server(_options(arguments, peers, link="either")).run()
