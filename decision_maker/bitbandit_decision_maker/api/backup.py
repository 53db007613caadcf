"""The REST calls that make and restore a backup."""

import tempfile
import time
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

from bitbandit_decision_maker.store.backup import restore, write_backup
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.rest.media import BYTES_TYPE
from bitbandit_serving.web.bodies import documented
from bitbandit_serving.web.server import Server


def add_backup_routes(server: Server, end: DecisionMaker) -> None:
    app, run = server.app, server.workers.run

    def scratch() -> tempfile.TemporaryDirectory[str]:
        """Beside the data, since the system's temporary folder is often small."""
        server.options.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        return tempfile.TemporaryDirectory(prefix="backup-", dir=server.options.data_dir)

    @app.get(
        "/v1/backup",
        tags=["service"],
        response_class=FileResponse,
        responses={200: {"content": {BYTES_TYPE: {}}}},
    )
    async def download_backup() -> Response:
        """Every bandit as of one moment, as an SQLite file."""
        try:
            folder = scratch()
            path = await run(lambda: write_backup(end.database, Path(folder.name)))
        except OSError as error:
            raise Unavailable(f"the backup could not be written: {error}") from None
        return FileResponse(
            path,
            media_type=BYTES_TYPE,
            filename="bitbandit.backup",
            background=BackgroundTask(folder.cleanup),
        )

    @app.post(
        "/v1/restore", tags=["service"], openapi_extra=documented(None, binary_type=BYTES_TYPE)
    )
    async def restore_backup(request: Request, replace: bool = False) -> dict[str, list[str]]:
        """Bring back a backup's bandits. Those of the same name go only if `replace` is true."""
        try:
            with scratch() as folder:
                with (path := Path(folder) / "upload").open("wb") as file:
                    async for chunk in request.stream():
                        file.write(chunk)
                names = await run(lambda: restore(end, path, replace, time.time()))
        except (OSError, ClientDisconnect) as error:
            raise Unavailable(f"the backup could not be received: {error}") from None
        await server.deliver_queued()
        return {"restored": names}
