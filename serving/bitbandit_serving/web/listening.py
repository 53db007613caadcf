"""Running an app under uvicorn, on a socket that counts its bytes."""

import asyncio
import logging
import socket

import uvicorn
from starlette.types import ASGIApp

from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_BODY_BYTES
from bitbandit_serving.link.sockets import CountingSocket, listen
from bitbandit_serving.logs import set_up_logs
from bitbandit_serving.options import Options
from bitbandit_serving.web.guard import Guard

_log = logging.getLogger("bitbandit.server")
# The sender closes the link when it likes. Closing it here could only race with a message.
_IDLE_SECONDS = 7 * 24 * 3600
# With the rest of stopping, this keeps within the 8 seconds that the manual gives.
_SHUTDOWN_SECONDS = 7


def listener_for(options: Options) -> CountingSocket:
    try:
        return listen(options.host, options.port)
    except OSError as error:
        raise Invalid(f"cannot listen on {options.host}:{options.port}: {error}") from None


class _Server(uvicorn.Server):
    stopping: asyncio.Event

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.stopping.set()
        await super().shutdown(sockets)


def serve(
    app: ASGIApp, listener: CountingSocket, options: Options, stopping: asyncio.Event
) -> None:
    """Until a signal stops it."""
    set_up_logs()
    # An offer of HTTP/2 is rightly answered in HTTP/1.1. A warning for each would fill the log.
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: record.msg != "Unsupported upgrade request."
    )
    config = uvicorn.Config(
        Guard(app, options),
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        # httptools drops the body of a request with `Upgrade: h2c`, which Java sends by default.
        http="h11",
        ws="websockets-sansio",
        ws_ping_interval=None,
        ws_per_message_deflate=False,
        ws_max_size=MAX_BODY_BYTES,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
    )
    _log.info("serving", extra={"host": options.host, "port": options.port})
    # Only the selector loop reads and writes through the counting sockets.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        (server := _Server(config)).stopping = stopping
        runner.run(server.serve([listener]))
