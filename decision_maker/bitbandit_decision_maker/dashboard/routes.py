"""Serving the dashboard. Its chart library comes from the installed plotly package."""

from importlib.resources import files
from pathlib import Path

from fastapi import Response
from fastapi.responses import FileResponse

from bitbandit_decision_maker.api.bandits import BANDIT_PATH, shown
from bitbandit_decision_maker.dashboard.overview import Overviews
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Unknown
from bitbandit_serving.web.paths import BanditName
from bitbandit_serving.web.server import Server

_HERE = Path(__file__).parent
_ASSETS = {path.name: path for path in (*_HERE.glob("*.js"), *_HERE.glob("*.css"))}
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'"
)


def add_dashboard(server: Server, end: DecisionMaker) -> None:
    app, overviews = server.app, Overviews(end.key_for)
    assets = _ASSETS | {"plotly.js": Path(str(files("plotly") / "package_data/plotly.min.js"))}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_HERE / "index.html", headers={"Content-Security-Policy": _POLICY})

    @app.get("/assets/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in assets:
            raise Unknown("the dashboard has no such file")
        return FileResponse(assets[name])

    @app.get("/v1/overview", tags=["dashboard"])
    async def list_names() -> dict[str, object]:
        """The bandits' names and the link's state. Dashboard calls may change between releases."""
        return await server.workers.run(
            lambda: {"bandits": end.store.names(), "link": server.link_state()}
        )

    @app.get(BANDIT_PATH + "/overview", tags=["dashboard"])
    async def show_overview(name: BanditName) -> Response:
        """What the dashboard shows of one bandit."""
        return await shown(server, end, name, overviews.of)
