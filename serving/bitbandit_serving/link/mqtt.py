"""Frames and reports through an MQTT broker, to which both ends dial out.

Frames go on `prefix/site`, and reports on `prefix/site/up`. Each is answered with a receipt on the
opposite topic. The decision maker says on `prefix` alone that it has come or gone.
"""

import asyncio
import logging
import math
import secrets
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256

from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_serving.link.broker import Attendance, Broker, BrokerAddress
from bitbandit_serving.link.delivery import Fault, LinkDown, PeerAway
from bitbandit_serving.link.http import answer_seconds
from bitbandit_serving.link.signals import Presence, answer_in, is_presence, is_receipt, receipt
from bitbandit_serving.link.sockets import SocketMeter
from bitbandit_serving.options import Options

_log = logging.getLogger("bitbandit.link")
_UP = "/up"
# A sender keeps fewer messages unanswered than a receiver will hold.
_MOST_UNANSWERED, _MOST_UNREAD = 32, 128
_BETWEEN_CALLS_SECONDS = 10.0
# Just after connecting, silence does not yet mean that a peer is away.
_SETTLING_SECONDS = 1.0
_PACKET_OVERHEAD_BYTES = 16
_NO_KEY = LinkKey()


class Switchboard:
    """One end's connection to the broker, and its link to each peer."""

    def __init__(
        self,
        address: BrokerAddress,
        options: Options,
        key: LinkKey,
        meter: SocketMeter,
        tls: ssl.SSLContext | None,
        wake: Callable[[str], None],
    ) -> None:
        site = options.site
        self.is_site, self.wake, self._prefix = site is not None, wake, address.prefix
        self.links: dict[str, MqttLink] = {}
        self.connected_at = -math.inf
        if site is None:
            # Replicas must not take each other's place.
            client_id, own_topic, heard = (
                secrets.token_hex(10),
                self._prefix,
                [f"{self._prefix}/+{_UP}"],
            )
        else:
            # The same id again ends a dead connection at once. With a key, nobody can guess it.
            heard = [f"{self._prefix}/{site}", self._prefix]
            client_id, own_topic = (
                sha256(key.secret + heard[0].encode()).hexdigest()[:20],
                heard[0] + _UP,
            )
        self._own_topic, self.presence_key = own_topic, key if self.is_site else _NO_KEY
        will = Presence.GONE.pack(self.presence_key)
        attendance = Attendance(f"bb{client_id}", own_topic, will, heard, options.keepalive_seconds)
        self.broker = Broker(address, attendance, meter, tls, self._route, self._changed)

    def link(
        self, peer: str, key: LinkKey, receive: Callable[[bytes], Awaitable[None]]
    ) -> "MqttLink":
        topic = self._own_topic if self.is_site else f"{self._prefix}/{peer}"
        self.links[peer] = link = MqttLink(self, peer, topic, key, receive)
        link.call()
        return link

    def _route(self, topic: str, data: bytes) -> None:
        peer = next(iter(self.links), "") if self.is_site else topic.split("/")[-2]
        if link := self.links.get(peer):
            link.take(data)

    def _changed(self) -> None:
        fault = self.broker.fault
        _log.warning("broker down" if fault else "broker up", extra={"reason": fault})
        for link in self.links.values():
            link.lose(fault or link.silence)
        if not fault:
            self.connected_at = time.monotonic()
            self.broker.publish(self._own_topic, Presence.CALLING.pack(self.presence_key))
            asyncio.get_running_loop().call_later(_BETWEEN_CALLS_SECONDS, self._warn_if_unheard)

    def _warn_if_unheard(self) -> None:
        for link in self.links.values() if self.is_site and not self.broker.fault else ():
            if link.absence:
                _log.warning("link down", extra={"reason": link.absence.cause})


class MqttLink:
    def __init__(
        self,
        board: Switchboard,
        peer: str,
        topic: str,
        key: LinkKey,
        receive: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._board, self._peer, self._topic, self._key = board, peer, topic, key
        self._receive = receive
        self.silence = "the site is not connected to the broker"
        if board.is_site:
            self.silence = "the decision maker is away, or does not know this site or its key"
        # Why the peer is taken to be away, or None if it is here.
        self.absence: Fault | None = Fault(board.broker.fault or self.silence, time.time())
        self._here, self._called_at = asyncio.Event(), -math.inf
        self._awaited: dict[asyncio.Future[Refusal | None], bytes] = {}
        self._turns, self._in_order = asyncio.Semaphore(_MOST_UNANSWERED), asyncio.Lock()
        self._answering: set[asyncio.Task[None]] = set()

    def call(self) -> None:
        self._called_at = time.monotonic()
        self._say(Presence.CALLING)

    def _say(self, presence: Presence) -> None:
        self._board.broker.publish(self._topic, presence.pack(self._board.presence_key))

    def lose(self, cause: str) -> None:
        self.absence = Fault.after(self.absence, cause, time.time())
        self._here.clear()
        for future in self._awaited:
            if not future.done():
                future.set_exception(LinkDown(cause, sent=True))

    def take(self, data: bytes) -> None:
        if is_presence(data):
            self._take_presence(data)
        elif is_receipt(data):
            for future, message in self._awaited.items():
                is_own, refusal = answer_in(data, self._key, message, not self._board.is_site)
                if is_own and not future.done():
                    future.set_result(refusal)
        elif len(self._answering) < _MOST_UNREAD:
            self._answering.add(task := asyncio.create_task(self._answer(data)))
            task.add_done_callback(self._answering.discard)

    def _take_presence(self, data: bytes) -> None:
        key = _NO_KEY if self._board.is_site else self._key
        presence = next((each for each in Presence if each.pack(key) == data), None)
        if presence is None:
            if self.absence:
                self.lose("something on the site's topic has another link key")
        elif presence == Presence.GONE:
            # It may be a dead connection's will, or one replica's among several.
            self.lose(self.silence)
            self.call()
        else:
            if presence == Presence.CALLING:
                # It has just connected, so what was on its way may be lost.
                self.lose("the other end connected again")
                self._say(Presence.HERE)
            self.absence = None
            self._here.set()
            self._board.wake(self._peer)

    async def _answer(self, message: bytes) -> None:
        refusal = None
        async with self._in_order:
            try:
                await self._receive(message)
            except Refusal as error:
                refusal = error
        answer = receipt(self._key, message, refusal, self._board.is_site)
        self._board.broker.publish(self._topic, answer)

    async def _await_presence(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(
                self._board.connected_at + _SETTLING_SECONDS - time.monotonic()
            ):
                await self._here.wait()
        if self.absence:
            if time.monotonic() - self._called_at > _BETWEEN_CALLS_SECONDS:
                self.call()
            raise PeerAway(self.absence.cause)

    async def send(self, message: bytes) -> Refusal | None:
        broker = self._board.broker
        async with self._turns:
            if self.absence:
                await self._await_presence()
            if len(message) + len(self._topic) + _PACKET_OVERHEAD_BYTES > broker.most_packet_bytes:
                raise LinkDown(f"the broker takes no packet of {len(message)} bytes", sent=False)
            future: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
            self._awaited[future] = message
            broker.publish(self._topic, message)
            try:
                async with asyncio.timeout(answer_seconds(sum(map(len, self._awaited.values())))):
                    return await future
            except TimeoutError:
                self.lose(
                    cause := f"no answer came to {len(message)} bytes; does the broker limit sizes?"
                )
                self.call()
                raise LinkDown(cause, sent=True) from None
            finally:
                del self._awaited[future]

    async def close(self) -> None:
        self.lose("the site was removed")
        if self._board.links.get(self._peer) is self:
            del self._board.links[self._peer]
        for task in self._answering:
            task.cancel()
