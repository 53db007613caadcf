"""The parts of a service that do not depend on which end it is."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from bitbandit_protocol.errors import Refusal, Unavailable
from bitbandit_serving.link.courier import Courier
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.link.http import LINK_PATH
from bitbandit_serving.link.peers import Peer, Peers
from bitbandit_serving.link.sockets import CountingSocket, SocketMeter
from bitbandit_serving.link.websocket import AnsweringLink
from bitbandit_serving.options import Options
from bitbandit_serving.storage.outbox import Lane
from bitbandit_serving.web.app import new_app
from bitbandit_serving.web.bodies import Body
from bitbandit_serving.web.listening import listener_for, serve
from bitbandit_serving.web.metrics import Metrics
from bitbandit_serving.web.problems import problem_for
from bitbandit_serving.workers import Workers

_log = logging.getLogger("bitbandit.server")
_TICK_SECONDS = 0.25
# A bandit whose background work failed is left alone for this long.
_FAILURE_SECONDS = 5.0
_LAST_LOOKS = 30
_HEALTH_PATH = "/healthz"


class Server:
    """An app with the link, health and error replies in place. Each end adds its routes."""

    def __init__(
        self, title: str, description: str, end: DurableEndpoint, options: Options
    ) -> None:
        self.end, self.options = end, options
        self.socket_meter = SocketMeter()
        self._listener: CountingSocket | None = None
        self.peers = Peers(options, self.socket_meter, self.receive)
        self.links = self.peers.links
        self.first_peers = {name: Peer(url, end.link_key) for name, url in options.peers.items()}
        # Set when a signal comes, so that calls which only wait need not be waited for.
        self.stopping = asyncio.Event()
        self.workers = Workers()
        self.courier = Courier(end, self.links, self.workers, options.delivery_wait_seconds)
        # More work for each tick of the clock.
        self.chores: list[Callable[[], Awaitable[None]]] = []
        self._ticking: dict[int, asyncio.Task[None]] = {}
        self._few_ticks = asyncio.Semaphore(8)
        self.metrics = Metrics()
        self.app = app = new_app(title, description, options, self._lifespan)

        @app.get(_HEALTH_PATH, tags=["service"])
        async def health() -> dict[str, str]:
            """Answers as soon as the service is ready. It never calls the other end."""
            return {"status": "ok"}

        @app.get("/v1/link", tags=["link"])
        async def show_link() -> dict[str, Any]:
            """What waits for the other end and why, and what it refused for good."""
            return await self.workers.run(self.link_state)

        @app.get("/metrics", tags=["service"], response_class=PlainTextResponse)
        async def show_metrics() -> Response:
            """For Prometheus."""
            traffic = self.socket_meter.traffic()
            text = await self.workers.run(
                lambda: self.metrics.text(traffic, self.link_state()["peers"])
            )
            return Response(text, media_type=CONTENT_TYPE_LATEST)

    def count_as_link(self, scope: Scope) -> None:
        if self._listener and (connection := self._listener.accepted.get(tuple(scope["client"]))):
            self.socket_meter.add(connection)

    async def receive(self, sender: str | None, message: bytes) -> None:
        """One message from the other end."""
        await self.workers.run(partial(self.end.receive, message, time.time(), sender=sender))

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The link's own path skips the web framework, which would double its cost."""
        if scope.get("path") != LINK_PATH or scope.get("method", "POST") != "POST":
            await self._answer_timed(scope, receive, send)
            return
        self.count_as_link(scope)
        if scope["type"] == "websocket":
            socket, link = WebSocket(scope, receive, send), next(iter(self.links.values()), None)
            await (link.answer(socket) if isinstance(link, AnsweringLink) else socket.close())
            return
        try:
            await self.receive(None, (await Body.of(Request(scope, receive))).data)
            response = Response(status_code=204)
        except Refusal as refusal:
            response = problem_for(refusal)
        await response(scope, receive, send)

    async def _answer_timed(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def note_status(message: Message) -> None:
            await send(message)
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                seconds = time.perf_counter() - started
                self.metrics.observe(scope["method"], route, message["status"], seconds)

        if scope.get("path") != _HEALTH_PATH:
            await self.courier.caught_up()
        await self.app(scope, receive, note_status)

    async def deliver_queued(self) -> None:
        """Wait, as a round would, for all that is queued to reach the peers that can be reached."""
        lanes = await self.workers.run(self.queued)
        await asyncio.gather(*map(self.courier.wait_for, lanes))

    def queued(self) -> dict[Lane, int]:
        with self.end.database.transaction() as transaction:
            return self.end.outbox.lanes(transaction)

    def link_state(self) -> dict[str, Any]:
        queued: Counter[str] = Counter()
        for lane, count in self.queued().items():
            queued[lane.peer] += count
        with self.end.database.transaction() as transaction:
            refused = self.end.outbox.refused(transaction)
        faults = self.courier.faults() | self.peers.absences()
        peers = {}
        for name in sorted({*self.links, *queued} - {""}):
            cause, since = faults.get(name) or (None, None)
            if name not in self.links:
                cause = "no address is known for it"
            peers[name] = {"queued": queued[name], "fault": cause, "down_since": since}
        return {"peers": peers, "refused": refused}

    async def _keep_time(self) -> None:
        while True:
            with _logged_failures():
                due, queued = await self.workers.run(
                    lambda: (self.end.due_bandits(time.time()), self.queued())
                )
                for handle in set(due) - self._ticking.keys():
                    self._ticking[handle] = asyncio.create_task(self._tick(handle))
                for lane in queued:
                    self.courier.start(lane)
                for chore in self.chores:
                    await chore()
            await asyncio.sleep(_TICK_SECONDS)

    async def _tick(self, handle: int) -> None:
        """Each bandit has its own task, so that one that is slow or fails delays no other."""
        pause = _FAILURE_SECONDS
        with _logged_failures(handle=handle):
            async with self._few_ticks:
                await self.workers.run(lambda: self.end.tick(handle, time.time()))
            pause = 0
        await asyncio.sleep(pause)
        del self._ticking[handle]

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        await self.peers.open(self.first_peers, self.end.link_key, self.courier.wake)
        clock = asyncio.create_task(self._keep_time())
        yield
        for task in (clock, *self._ticking.values()):
            task.cancel()
        await self.courier.close()
        with suppress(Unavailable):
            for chore in self.chores:
                await chore()
        await self.peers.close()
        self.workers.close()
        for _ in range(_LAST_LOOKS):
            if not self.workers.busy:
                break
            await asyncio.sleep(0.01)
        _log.info("stopped", extra={"abandoned_calls": self.workers.busy})
        if self.workers.busy:
            # Python would wait for the threads. What they have not committed was never promised.
            os._exit(0)
        self.end.database.close()

    def run(self) -> None:
        self._listener = listener_for(self.options)
        serve(self._dispatch, self._listener, self.options, self.stopping)


@contextmanager
def _logged_failures(**details: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        trace = None if isinstance(error, Unavailable) else error
        _log.error(
            "background work failed", extra={"reason": str(error), **details}, exc_info=trace
        )
