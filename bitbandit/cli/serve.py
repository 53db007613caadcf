"""`bitbandit decision-maker` and `bitbandit controller`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from bitbandit_protocol.errors import Invalid
from bitbandit_serving.options import Options

_NAMED_URL = re.compile(r"(?:([A-Za-z0-9._-]{1,64})=)?(.*)")


def decision_maker(options: Options, controller_urls: Sequence[str]) -> None:
    from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER
    from bitbandit_decision_maker.service import decision_maker_server

    peers: dict[str, str] = {}
    for entry in " ".join(controller_urls).replace(",", " ").split():
        name, url = _NAMED_URL.findall(entry)[0]
        if (name := name or DEFAULT_CONTROLLER) in peers:
            raise Invalid(f"two controllers are named {name!r}; give each as NAME=URL")
        peers[name] = url
    decision_maker_server(replace(options, peers=peers)).run()


def controller(options: Options, decision_maker_url: str) -> None:
    from bitbandit_controller.api import controller_server
    from bitbandit_controller.store.endpoint import DECISION_MAKER

    peers = {DECISION_MAKER: decision_maker_url}
    controller_server(replace(options, peers=peers, link="either")).run()
