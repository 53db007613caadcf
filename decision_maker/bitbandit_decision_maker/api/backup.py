"""The REST calls that make and restore a backup."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from bitbandit_decision_maker.api.sites import follow_sites
from bitbandit_decision_maker.store.backup import Part, restore, write_backup
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.rest.media import BYTES_TYPE
from bitbandit_protocol.rest.messages import BanditName
from bitbandit_serving.web.bodies import documented, next_chunk
from bitbandit_serving.web.server import Server

# Unlike any name that someone would give a copy of their own.
_SCRATCH_PREFIX = ".scratch-"


def _clear_scratch(data_dir: Path) -> None:
    """What a service that was killed during a backup or a restore left behind."""
    for folder in data_dir.glob(_SCRATCH_PREFIX + "*"):
        shutil.rmtree(folder, ignore_errors=True)


def add_backup_routes(server: Server, end: DecisionMaker) -> None:
    app, run = server.app, server.workers.run
    _clear_scratch(server.options.data_dir)

    def scratch() -> tempfile.TemporaryDirectory[str]:
        """Beside the data, since the system's temporary folder is often small."""
        server.options.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        return tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=server.options.data_dir)

    @app.get(
        "/v1/backup",
        tags=["service"],
        response_class=FileResponse,
        responses={200: {"content": {BYTES_TYPE: {}}}},
    )
    async def download_backup(name: BanditName | None = None, rounds: bool = True) -> Response:
        """Every bandit, or the one with `name`, as of one moment, as an SQLite file.

        One bandit can be had without its `rounds`.
        """

        def part() -> Part | None:
            if name is None:
                return None
            with end.store.open(name) as session:
                return Part(session.handle, 0 if rounds else session.bandit.rounds)

        try:
            folder = scratch()
            path = await run(lambda: write_backup(end.database, Path(folder.name), part()))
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
    async def restore_backup(
        request: Request, replace: bool = False, name: BanditName | None = None
    ) -> dict[str, list[str]]:
        """Bring back a backup's bandits. Those of the same name go only if `replace` is true.

        `name` picks one bandit of the file, or renames its only one.
        """
        try:
            with scratch() as folder:
                with (path := Path(folder) / "upload").open("wb") as file:
                    more = True
                    while more:
                        chunk, more = await next_chunk(request)
                        await run(partial(file.write, chunk))
                names = await run(lambda: restore(end, path, replace, time.time(), name))
        except OSError as error:
            raise Unavailable(f"the backup could not be received: {error}") from None
        await follow_sites(server, end)
        await server.deliver_queued()
        return {"restored": names}
