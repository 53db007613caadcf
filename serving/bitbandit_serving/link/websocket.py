"""Frames and reports on one kept-open WebSocket, which the decision maker opens.

Each binary message gets an answer, in order: an empty binary message, or a problem as text.
What was unanswered when a connection ends is still in the outbox, and goes again on the next.
"""

import asyncio
import secrets
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from bitbandit_protocol import backoff
from bitbandit_protocol.errors import Refusal, Unauthorized
from bitbandit_protocol.limits import MAX_BODY_BYTES
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.problems import refusal_in, refusal_text
from bitbandit_serving.link.courier import Link
from bitbandit_serving.link.delivery import LinkDown
from bitbandit_serving.link.http import CONNECT_SECONDS, LINK_PATH, answer_seconds
from bitbandit_serving.link.sockets import SocketMeter

Message = bytes | str
Receive = Callable[[bytes], Awaitable[None]]
_BROKEN = (OSError, WebSocketException, WebSocketDisconnect)
_MOST_UNREAD = 64
# With a link key, the decision maker opens by tagging a challenge. A stranger would get reports.
_CHALLENGE_BYTES = 16
_WRONG_KEY, _KEYS_DIFFER = 1008, "the link keys differ"
_CHALLENGE = b"challenge"


class _Conversation:
    """One connection, as either end sees it."""

    def __init__(self, write: Callable[[Message], Awaitable[None]], receive: Receive) -> None:
        self._write, self._receive = write, receive
        self._awaited: deque[asyncio.Future[Refusal | None]] = deque()
        self._unread: asyncio.Queue[bytes] = asyncio.Queue(_MOST_UNREAD)
        self._writing = asyncio.Lock()
        self._over = asyncio.Event()
        self._unanswered_bytes = 0

    async def run(self, read: Callable[[], Awaitable[Message]]) -> None:
        """Until the connection breaks, or a message goes unanswered for too long."""
        tasks = [
            asyncio.create_task(each)
            for each in (self._read(read), self._answer(), self._over.wait())
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(*_BROKEN):
                done.pop().result()
        finally:
            self._over.set()
            for task in tasks:
                task.cancel()
            for future in self._awaited:
                if not future.done():
                    future.set_exception(LinkDown("the connection closed", sent=True))

    async def _read(self, read: Callable[[], Awaitable[Message]]) -> None:
        while True:
            message = await read()
            if isinstance(message, bytes) and message:
                await self._unread.put(message)
            elif self._awaited and not (future := self._awaited.popleft()).done():
                future.set_result(
                    refusal_in(0, message.encode()) if isinstance(message, str) else None
                )

    async def _answer(self) -> None:
        while True:
            try:
                await self._receive(await self._unread.get())
                await self._write(b"")
            except Refusal as refusal:
                await self._write(refusal_text(refusal))

    async def send(self, message: bytes) -> Refusal | None:
        if self._over.is_set():
            raise LinkDown("the connection closed", sent=False)
        future: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
        self._unanswered_bytes += len(message)
        try:
            async with asyncio.timeout(answer_seconds(self._unanswered_bytes)):
                async with self._writing:
                    self._awaited.append(future)
                    await self._write(message)
                return await future
        except (*_BROKEN, RuntimeError) as error:
            future.cancel()
            self._over.set()
            raise LinkDown(str(error) or type(error).__name__, sent=True) from None
        finally:
            self._unanswered_bytes -= len(message)


class DiallingLink:
    """The decision maker's end. It reconnects by itself, since reports need the connection too."""

    def __init__(
        self, url: str, meter: SocketMeter, tls: ssl.SSLContext, key: LinkKey, receive: Receive
    ) -> None:
        self._url = urlsplit("ws" + url.rstrip("/").removeprefix("http") + LINK_PATH)
        self._meter, self._key, self._receive = meter, key, receive
        self._tls = tls if self._url.scheme == "wss" else None
        self._conversation: _Conversation | None = None
        self._fault = "not connected yet"
        self._wanted, self._tried = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._stay_connected())

    async def _stay_connected(self) -> None:
        pauses = backoff.pauses()
        while True:
            try:
                await self._converse()
                self._fault, pauses = "the connection closed", backoff.pauses()
            except Exception as error:
                self._fault = str(error) or type(error).__name__
                self._wanted.clear()
                self._tried.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(next(pauses)):
                    await self._wanted.wait()

    async def _converse(self) -> None:
        url = self._url
        async with asyncio.timeout(3 * CONNECT_SECONDS):
            sock = await self._meter.connect(
                url.hostname or "", url.port or (443 if self._tls else 80)
            )
            connection = await connect(
                url.geturl(),
                sock=sock,
                proxy=None,
                ssl=self._tls,
                compression=None,
                ping_interval=None,
                open_timeout=None,
                user_agent_header=None,
                max_size=MAX_BODY_BYTES,
            )
        try:
            if self._key.secret:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await connection.send(
                        self._key.seal(await connection.recv(decode=False), _CHALLENGE)
                    )
            self._conversation = _Conversation(connection.send, self._receive)
            self._wanted.clear()
            self._tried.set()
            await self._conversation.run(connection.recv)
            if connection.close_code == _WRONG_KEY:
                raise Unauthorized(_KEYS_DIFFER)
        finally:
            self._conversation = None
            connection.transport.abort()

    async def send(self, message: bytes) -> Refusal | None:
        if self._conversation is None:
            self._tried.clear()
            self._wanted.set()
            await self._tried.wait()
        if self._conversation is None:
            raise LinkDown(self._fault, sent=False)
        try:
            return await self._conversation.send(message)
        except LinkDown as error:
            raise LinkDown(
                _KEYS_DIFFER if self._fault == _KEYS_DIFFER else str(error), error.sent
            ) from None

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)


class AnsweringLink:
    """The controller's end. With no WebSocket open, reports go by `otherwise`."""

    def __init__(self, otherwise: Link, key: LinkKey, receive: Receive) -> None:
        self._otherwise, self._key, self._receive = otherwise, key, receive
        self._conversations: list[_Conversation] = []

    async def answer(self, socket: WebSocket) -> None:
        async def read() -> Message:
            event = await socket.receive()
            if event["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            return event.get("text") or event.get("bytes") or b""

        async def write(message: Message) -> None:
            await (
                socket.send_text(message)
                if isinstance(message, str)
                else socket.send_bytes(message)
            )

        with suppress(*_BROKEN):
            await socket.accept()
            if self._key.secret:
                await write(challenge := secrets.token_bytes(_CHALLENGE_BYTES))
                async with asyncio.timeout(CONNECT_SECONDS):
                    reply = await read()
                expected = self._key.seal(challenge, _CHALLENGE)
                if not (isinstance(reply, bytes) and secrets.compare_digest(reply, expected)):
                    await socket.close(_WRONG_KEY, _KEYS_DIFFER)
                    return
            self._conversations.append(conversation := _Conversation(write, self._receive))
            try:
                await conversation.run(read)
            finally:
                self._conversations.remove(conversation)

    async def send(self, message: bytes) -> Refusal | None:
        link = self._conversations[-1] if self._conversations else self._otherwise
        return await link.send(message)

    async def close(self) -> None:
        await self._otherwise.close()
