"""Serving the dashboard. Its chart library comes from the installed plotly package."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import FileResponse

from bitbandit_decision_maker.api.bandits import BANDIT_PATH, shown
from bitbandit_decision_maker.dashboard.history import Histories
from bitbandit_decision_maker.dashboard.lookup import Kind, look_up, search
from bitbandit_decision_maker.dashboard.overview import overview
from bitbandit_decision_maker.dashboard.simulation import Simulation
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.errors import Unknown
from bitbandit_serving.web.paths import BanditName
from bitbandit_serving.web.server import Server

_HERE = Path(__file__).parent
_ASSETS = {path.name: path for path in (*_HERE.glob("*.js"), *_HERE.glob("*.css"))}
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'"
)
_Text = Annotated[str, Query(max_length=4096)]


def add_dashboard(server: Server, end: DecisionMaker) -> None:
    app, histories, simulation = server.app, Histories(), Simulation(server, end)
    assets = _ASSETS | {"plotly.js": Path(str(files("plotly") / "package_data/plotly.min.js"))}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_HERE / "index.html", headers={"Content-Security-Policy": _POLICY})

    @app.get("/assets/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in assets:
            raise Unknown("the dashboard has no such file")
        return FileResponse(assets[name])

    # These calls serve the page alone, and may change between releases.
    @app.get("/v1/overview", include_in_schema=False)
    async def list_names() -> dict[str, object]:
        options = server.options
        controller_url = options.shown_controller_url or next(iter(options.peers.values()), None)
        return {
            "bandits": await server.workers.run(end.store.names),
            "controller": end.sites.fixed[0],
            "controller_url": controller_url,
            "needs_key": bool(options.api_key),
        }

    @app.get(BANDIT_PATH + "/overview", include_in_schema=False)
    async def show_overview(name: BanditName) -> Response:
        peers = (await server.workers.run(server.link_state))["peers"]

        def view(session: Session) -> dict[str, object]:
            return overview(session, end.key_for, peers) | {
                "history": histories.of(session),
                "fault": end.faults.get(name),
                "simulation_seconds": simulation.seconds_left(name),
            }

        return await shown(server, end, name, view)

    @app.get(BANDIT_PATH + "/search", include_in_schema=False)
    async def search_names(name: BanditName, text: _Text) -> Response:
        return await shown(server, end, name, lambda session: search(session, text))

    @app.get(BANDIT_PATH + "/lookup", include_in_schema=False)
    async def show_one(name: BanditName, kind: Kind, text: _Text) -> Response:
        return await shown(server, end, name, lambda session: look_up(session, kind, text))

    @app.put("/v1/simulation", include_in_schema=False)
    async def start_simulation(bits: Annotated[float, Query(gt=0, le=3)]) -> dict[str, str]:
        return {"name": await simulation.start(bits)}

    @app.delete("/v1/simulation", include_in_schema=False, status_code=204)
    async def stop_simulation() -> None:
        simulation.stop()
