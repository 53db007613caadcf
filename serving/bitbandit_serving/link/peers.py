"""A server's link to each of its peers, which may come and go while it runs."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_serving.link.broker import BrokerAddress
from bitbandit_serving.link.courier import Link
from bitbandit_serving.link.delivery import Fault
from bitbandit_serving.link.http import HttpLink
from bitbandit_serving.link.mqtt import Switchboard
from bitbandit_serving.link.sockets import SocketMeter
from bitbandit_serving.link.websocket import AnsweringLink, DiallingLink
from bitbandit_serving.options import Options

_FIRST_CONNECTION_SECONDS = 1.0


class Peer(NamedTuple):
    """Behind a broker, it needs no URL."""

    url: str | None
    key: LinkKey


class Peers:
    def __init__(
        self,
        options: Options,
        meter: SocketMeter,
        receive: Callable[[str | None, bytes], Awaitable[None]],
    ) -> None:
        self._options, self._meter, self._receive = options, meter, receive
        self._known: dict[str, Peer] = {}
        self._board: Switchboard | None = None
        self.links: dict[str, Link] = {}
        self._broker = None if options.broker_url is None else BrokerAddress.of(options.broker_url)
        try:
            self._tls = ssl.create_default_context(cafile=options.tls_ca)
        except OSError as error:
            raise Invalid(f"--tls-ca {options.tls_ca} cannot be read: {error}") from None

    async def open(
        self, peers: Mapping[str, Peer], key: LinkKey, wake: Callable[[str], None]
    ) -> None:
        if not (address := self._broker):
            await self.become(peers)
            return
        tls = self._tls if address.has_tls else None
        self._board = Switchboard(address, self._options, key, self._meter, tls, wake)
        await self.become(peers)
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_CONNECTION_SECONDS):
                await self._board.broker.tried.wait()

    async def become(self, peers: Mapping[str, Peer]) -> None:
        gone = [
            self.links.pop(n)
            for n, peer in self._known.items()
            if peers.get(n) != peer and n in self.links
        ]
        self._known = dict(peers)
        for name, peer in peers.items():
            if name not in self.links and (self._board or peer.url):
                self.links[name] = self._link(name, peer)
        for link in gone:
            await link.close()

    def _link(self, name: str, peer: Peer) -> Link:
        receive, url, kind = partial(self._receive, name), peer.url or "", self._options.link
        if self._board:
            return self._board.link(name, peer.key, receive)
        if kind == "websocket":
            # A site on the command line may have had another name when its rounds were played.
            return DiallingLink(url, self._meter, self._tls, peer.key, partial(self._receive, None))
        http = HttpLink(url, self._meter, self._tls)
        return AnsweringLink(http, peer.key, receive) if kind == "either" else http

    def absences(self) -> dict[str, Fault]:
        """Only a broker says that a peer is away while nothing is being sent."""
        links = self._board.links.copy() if self._board else {}
        return {name: absence for name, link in links.items() if (absence := link.absence)}

    async def close(self) -> None:
        await self.become({})
        if self._board:
            await self._board.broker.close()
