"""`bitbandit decision-maker` and `bitbandit controller`."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from bitbandit_protocol.errors import Invalid
from bitbandit_serving.options import SITE_NAME, Options

_NAMED_URL = re.compile(f"(?:({SITE_NAME})=)?(.*)")
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextmanager
def _starting() -> Iterator[None]:
    """What a start builds lasts as long as the process, so searching it for garbage is wasted."""
    thresholds = gc.get_threshold()
    # Not turned off, since compiling the kernels on a first start does leave much garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
        gc.freeze()
    finally:
        gc.set_threshold(*thresholds)


def decision_maker(options: Options, controller_urls: Sequence[str]) -> None:
    with _starting():
        from bitbandit_decision_maker.service import decision_maker_server

        server = decision_maker_server(replace(options, peers=_controllers(controller_urls)))
    server.run()


def _controllers(urls: Sequence[str]) -> dict[str, str]:
    from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER

    peers: dict[str, str] = {}
    for entry in " ".join(urls).replace(",", " ").split():
        name, url = _NAMED_URL.findall(entry)[0]
        if (name := name or DEFAULT_CONTROLLER) in peers:
            raise Invalid(f"two controllers are named {name!r}; give each as NAME=URL")
        peers[name] = url
    return peers


def controller(options: Options, decision_maker_url: str) -> None:
    with _starting():
        from bitbandit_controller.api import controller_server
        from bitbandit_controller.store.reporting import DECISION_MAKER

        peers = {DECISION_MAKER: decision_maker_url}
        link = "mqtt" if options.broker_url else "either"
        server = controller_server(replace(options, peers=peers, link=link))
    server.run()
