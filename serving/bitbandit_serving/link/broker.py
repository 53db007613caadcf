"""One connection to an MQTT 5 broker, kept open. Paho speaks the protocol, and asyncio moves bytes.

Everything is published at QoS 0 in a clean session, since the outbox does the retrying.
"""

import asyncio
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from bitbandit_protocol import backoff
from bitbandit_protocol.errors import Invalid
from bitbandit_serving.link.http import CONNECT_SECONDS
from bitbandit_serving.link.sockets import SocketMeter

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_DEFAULT_PREFIX = "bb"
_CLOCK_SECONDS = 0.5
# Each try costs a handshake, on a link that may be paid for by the byte.
_REFUSED_PAUSE_SECONDS = 30.0
# This many connections in a row that each end so soon are being pushed out by another client.
_MOST_BRIEF, _BRIEF_SECONDS = 6, 1.0
_ALIASED = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
_ALIASED.TopicAlias = 1


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    has_tls: bool
    prefix: str
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def of(cls, url: str) -> Self:
        shape = "--broker-url must look like mqtt://user:password@host:1883/prefix, or mqtts://"
        try:
            parts = urlsplit(url)
            port, prefix = parts.port or _PORTS[parts.scheme], unquote(parts.path).strip("/")
        except (ValueError, KeyError):
            raise Invalid(f"{shape}; write a password's / as %2F") from None
        if not parts.hostname or parts.query or parts.fragment or {*prefix} & {*"+#@\0"}:
            raise Invalid(f"{shape}, with no ?, # or + in it")
        user, password = (each and unquote(each) for each in (parts.username, parts.password))
        has_tls = parts.scheme == "mqtts"
        return cls(parts.hostname, port, has_tls, prefix or _DEFAULT_PREFIX, user, password)


@dataclass(frozen=True)
class Attendance:
    """How one end appears at the broker. `will` is published on `own_topic` when it leaves."""

    client_id: str
    own_topic: str
    will: bytes
    subscriptions: list[str]
    keepalive_seconds: int


class _Pipe(asyncio.Protocol):
    """Paho's socket. Its own would not be counted, nor would TLS's bytes."""

    transport: asyncio.Transport

    def __init__(self, client: Client) -> None:
        self._client, self._unread, self.over = client, bytearray(), asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while self._unread and self._client.socket():
            self._client.loop_read()
        self._client.loop_write()

    def connection_lost(self, error: Exception | None) -> None:
        self.over.set()

    def recv(self, most_bytes: int) -> bytes:
        if not (data := bytes(self._unread[:most_bytes])):
            raise BlockingIOError
        del self._unread[:most_bytes]
        return data

    def send(self, data: bytes) -> int:
        if not self.transport.is_closing():
            self.transport.write(bytes(data))
        return len(data)

    def setblocking(self, flag: bool) -> None:
        """It never blocks."""

    def close(self) -> None:
        self.transport.abort()


class _PipedClient(Client):
    pipe: _Pipe

    def _create_socket(self) -> Any:
        return self.pipe


class Broker:
    def __init__(
        self,
        address: BrokerAddress,
        attendance: Attendance,
        meter: SocketMeter,
        tls: ssl.SSLContext | None,
        on_message: Callable[[str, bytes], None],
        on_change: Callable[[], None],
    ) -> None:
        self._address, self._attendance, self._meter, self._tls = address, attendance, meter, tls
        self._on_message, self._on_change = on_message, on_change
        self._client: Client | None = None
        self._may_alias = self._has_alias = self._was_refused = False
        self.most_packet_bytes = 2**28
        # Why there is no connection, or None once subscribed.
        self.fault: str | None = "not connected yet"
        self.tried = asyncio.Event()
        self._task = asyncio.create_task(self._stay_connected())

    def publish(self, topic: str, payload: bytes) -> None:
        """Dropped if there is no connection. An alias spares our own topic's name."""
        if self._client is None or self.fault:
            return
        if topic == self._attendance.own_topic and self._may_alias:
            self._client.publish("" if self._has_alias else topic, payload, properties=_ALIASED)
            self._has_alias = True
        else:
            self._client.publish(topic, payload)

    async def _stay_connected(self) -> None:
        pauses, brief = backoff.pauses(), 0
        while True:
            self._was_refused, started = False, time.monotonic()
            try:
                await self._converse()
                cause = "it closed the connection"
            except (OSError, ValueError) as error:
                cause = str(error) or "it did not answer"
            if self.fault is None:
                pauses = backoff.pauses()
                brief = brief + 1 if time.monotonic() - started < _BRIEF_SECONDS else 0
                if brief >= _MOST_BRIEF:
                    self._refused(
                        "the broker keeps hanging up; has another controller the same --site?"
                    )
            if not self._was_refused:
                self._become(f"the broker cannot be reached: {cause}")
            await asyncio.sleep(_REFUSED_PAUSE_SECONDS if self._was_refused else next(pauses))

    def _become(self, fault: str | None) -> None:
        is_news, self.fault = fault != self.fault, fault
        self.tried.set()
        if is_news:
            self._on_change()

    async def _converse(self) -> None:
        address, attendance, loop = self._address, self._attendance, asyncio.get_running_loop()
        client = _PipedClient(
            CallbackAPIVersion.VERSION2,
            attendance.client_id,
            protocol=MQTTProtocolVersion.MQTTv5,
            reconnect_on_failure=False,
        )
        client.pipe = pipe = _Pipe(client)
        client.username_pw_set(address.user, address.password)
        client.will_set(attendance.own_topic, attendance.will)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_message = self._take
        async with asyncio.timeout(3 * CONNECT_SECONDS):
            sock = await self._meter.connect(address.host, address.port)
            name = address.host if self._tls else None
            await loop.create_connection(
                lambda: pipe, sock=sock, ssl=self._tls, server_hostname=name
            )
        try:
            self._client = client
            client.connect(address.host, address.port, attendance.keepalive_seconds)
            while not pipe.over.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CLOCK_SECONDS):
                        await pipe.over.wait()
                client.loop_misc()
        finally:
            # With no goodbye, so that the broker publishes the will.
            self._client = None
            pipe.close()

    def _take(self, client: Client, _: Any, message: MQTTMessage) -> None:
        if message.payload and not message.retain:
            self._on_message(message.topic, bytes(message.payload))

    def _connected(self, client: Client, _: Any, __: Any, reason: ReasonCode, limits: Any) -> None:
        if reason.is_failure:
            self._refused(f"the broker refused the connection: {reason}")
            return
        self._may_alias, self._has_alias = getattr(limits, "TopicAliasMaximum", 0) > 0, False
        self.most_packet_bytes = getattr(limits, "MaximumPacketSize", 2**28)
        options = SubscribeOptions(qos=0)
        client.subscribe([(topic, options) for topic in self._attendance.subscriptions])

    def _subscribed(
        self, client: Client, _: Any, __: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        if failures := [reason for reason in reasons if reason.is_failure]:
            self._refused(f"the broker refused a subscription: {failures[0]}")
            client.disconnect()
        else:
            self._become(None)

    def _refused(self, cause: str) -> None:
        self._was_refused = True
        self._become(cause)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
