"""The parts of a service that do not depend on which end it is."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from bitbandit_protocol.errors import Invalid, Refusal, Unavailable
from bitbandit_protocol.limits import MAX_BODY_BYTES
from bitbandit_protocol.rest.media import PROBLEM_TYPE
from bitbandit_protocol.rest.messages import Problem
from bitbandit_serving.link.courier import Courier, Link
from bitbandit_serving.link.delivery import DurableEndpoint
from bitbandit_serving.link.http import LINK_PATH, HttpLink
from bitbandit_serving.link.sockets import CountingSocket, SocketMeter, listen
from bitbandit_serving.link.websocket import AnsweringLink, DiallingLink
from bitbandit_serving.logs import set_up_logs
from bitbandit_serving.options import Options
from bitbandit_serving.storage.outbox import Lane
from bitbandit_serving.web.bodies import Body
from bitbandit_serving.web.guard import Guard
from bitbandit_serving.web.metrics import Metrics
from bitbandit_serving.web.problems import problem, problem_for
from bitbandit_serving.workers import Workers

_log = logging.getLogger("bitbandit.server")
_TICK_SECONDS = 0.25
# The sender closes the link when it likes. Closing it here could only race with a message.
_IDLE_SECONDS = 7 * 24 * 3600
_SHUTDOWN_SECONDS = 8
# The guard checks the key. This only gives the OpenAPI page a place to enter it.
_BEARER = HTTPBearer(auto_error=False)


class Server:
    """An app with the link, health and error replies in place. Each end adds its routes."""

    def __init__(
        self, title: str, description: str, end: DurableEndpoint, options: Options
    ) -> None:
        self.end, self.options = end, options
        self.socket_meter = SocketMeter()
        self._listener: CountingSocket | None = None
        self.links = {name: self._link(url) for name, url in options.peers.items()}
        self.workers = Workers(may_run_inline=not end.database.shared)
        self.courier = Courier(end, self.links, self.workers, options.delivery_wait_seconds)
        # More work for each tick of the clock.
        self.chores: list[Callable[[], Awaitable[None]]] = []
        content = {PROBLEM_TYPE: {"schema": Problem.model_json_schema()}}
        self.metrics = Metrics()
        self.app = app = FastAPIOffline(
            title=title,
            description=description,
            version=version("bitbandit"),
            lifespan=self._lifespan,
            redoc_url=None,
            static_url="/assets/docs",
            dependencies=[Security(_BEARER)] if options.api_key else [],
            responses={"4XX": {"description": "Refused. Nothing changed.", "content": content}},
        )
        for kind in (Refusal, HTTPException, RequestValidationError, Exception):
            app.add_exception_handler(kind, _error_reply)

        @app.get("/healthz", tags=["service"])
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

    def _link(self, url: str) -> Link:
        tls, key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.end.link_key
        if url.startswith("https"):
            tls = ssl.create_default_context(cafile=self.options.tls_ca)
        if self.options.link == "websocket":
            return DiallingLink(url, self.socket_meter, tls, key, self.receive)
        http = HttpLink(url, self.socket_meter, tls)
        return AnsweringLink(http, key, self.receive) if self.options.link == "either" else http

    def count_as_link(self, scope: Scope) -> None:
        if self._listener and (connection := self._listener.accepted.get(tuple(scope["client"]))):
            self.socket_meter.add(connection)

    async def receive(self, message: bytes) -> None:
        """One message from the other end."""
        work = partial(self.end.receive, message, time.time())
        await self.workers.run(work, "message", len(message))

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
            await self.receive((await Body.of(Request(scope, receive))).data)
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

        await self.app(scope, receive, note_status)

    async def deliver_queued(self) -> None:
        """Wait, as a round would, for all that is queued to reach the peers that can be reached."""
        lanes = await self.workers.run(self.queued)
        await asyncio.gather(
            *(self.courier.deliver(lane, 2**63) for lane in lanes), return_exceptions=True
        )

    def queued(self) -> dict[Lane, int]:
        with self.end.database.transaction() as transaction:
            return self.end.outbox.lanes(transaction)

    def link_state(self) -> dict[str, Any]:
        queued = self.queued()
        with self.end.database.transaction() as transaction:
            refused = self.end.outbox.refused(transaction)
        peers = {
            name: {
                "queued": sum(count for lane, count in queued.items() if lane.peer == name),
                "fault": self.courier.faults.get(name),
            }
            for name in sorted({*self.links, *(lane.peer for lane in queued)} - {""})
        }
        return {"peers": peers, "refused": refused}

    def _tick(self) -> dict[Lane, int]:
        self.end.tick(time.time())
        return self.queued()

    async def _keep_time(self) -> None:
        while True:
            try:
                for lane in await self.workers.run(self._tick, "tick"):
                    self.courier.start(lane)
                for chore in self.chores:
                    await chore()
            except Exception as error:
                trace = None if isinstance(error, Unavailable) else error
                _log.error("background work failed", extra={"reason": str(error)}, exc_info=trace)
            await asyncio.sleep(_TICK_SECONDS)

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        for link in self.links.values():
            link.open()
        clock = asyncio.create_task(self._keep_time())
        yield
        clock.cancel()
        await self.courier.close()
        with suppress(Unavailable):
            for chore in self.chores:
                await chore()
        self.workers.close()
        self.end.database.close()
        _log.info("stopped")

    def run(self) -> None:
        options = self.options
        set_up_logs()
        config = uvicorn.Config(
            Guard(self._dispatch, options),
            log_config=None,
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=False,
            ws="websockets-sansio",
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            ws_max_size=MAX_BODY_BYTES,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        try:
            self._listener = listen(options.host, options.port)
        except OSError as error:
            raise Invalid(f"cannot listen on {options.host}:{options.port}: {error}") from None
        _log.info("serving", extra={"host": options.host, "port": options.port})
        # Only the selector loop reads and writes through the counting sockets.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(uvicorn.Server(config).serve([self._listener]))


async def _error_reply(_: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return problem_for(error)
    if isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return problem_for(Invalid("; ".join(faults)))
    if isinstance(error, HTTPException):
        return problem(error.status_code, "no-such-call", error.detail, dict(error.headers or {}))
    return problem(500, "internal", "the service failed; its log has the cause")
