"""The REST calls that add, list and remove sites."""

from functools import partial
from typing import Annotated, Any

from fastapi import Path, Request, Response
from pydantic import BaseModel, ConfigDict

from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Invalid
from bitbandit_serving.link.peers import Peer
from bitbandit_serving.options import SITE_NAME, check_peer_url
from bitbandit_serving.web.bodies import Body, documented, json_reply
from bitbandit_serving.web.server import Server

_SiteName = Annotated[str, Path(pattern=f"^{SITE_NAME}$", examples=["north"])]


class NewSite(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    url: str | None = None
    """Its controller's URL. Leave it out under MQTT, or if you carry the messages yourself."""


def _peers(server: Server, end: DecisionMaker) -> dict[str, Peer]:
    urls = server.options.peers
    return {name: Peer(urls.get(name), end.link_key) for name in end.sites.fixed} | end.sites.added


async def follow_sites(server: Server, end: DecisionMaker) -> None:
    """Give each site a link, and drop what waits for those that were removed."""
    await server.peers.become(_peers(server, end))
    if removed := end.sites.removed:
        lanes = [lane for lane in await server.workers.run(server.queued) if lane.peer in removed]
        await server.workers.run(partial(end.drop_queues, lanes))
        for name in {lane.peer for lane in lanes}:
            server.courier.wake(name)


def add_site_routes(server: Server, end: DecisionMaker) -> None:
    app, run = server.app, server.workers.run
    server.first_peers = _peers(server, end)

    async def keep_up() -> None:
        if end.database.shared:
            await run(end.sites.refresh)
        if end.database.shared or end.sites.removed:
            await follow_sites(server, end)

    server.chores.append(keep_up)

    @app.get("/v1/sites", tags=["sites"])
    async def list_sites() -> list[dict[str, Any]]:
        """Each site, how many messages wait for it, and why it cannot be reached, if it cannot."""
        states, idle = (
            (await run(server.link_state))["peers"],
            {"queued": 0, "fault": None, "down_since": None},
        )
        return [
            {"name": name, "url": None if server.options.broker_url else peer.url}
            | states.get(name, idle)
            for name, peer in _peers(server, end).items()
        ]

    body = documented(NewSite, {})
    body["requestBody"]["required"] = False

    @app.put(
        "/v1/sites/{name}",
        tags=["sites"],
        status_code=201,
        responses={200: {"description": "It was there already, and keeps its key."}},
        openapi_extra=body,
    )
    async def put_site(name: _SiteName, request: Request) -> Response:
        """Add a site. With keys in use, `link_key` is for that site's controller alone."""
        given = await Body.of(request)
        if (url := given.parsed(NewSite).url if given.data else None) is not None:
            if server.options.broker_url:
                raise Invalid("under MQTT a site has no url, since it dials the broker")
            check_peer_url(name, url)
        is_new = await run(partial(end.sites.put, name, url))
        await follow_sites(server, end)
        key = end.key_for(name).secret.decode() or None
        return json_reply(
            {"name": name, "url": end.sites.added[name].url, "link_key": key},
            201 if is_new else 200,
        )

    @app.delete("/v1/sites/{name}", tags=["sites"], status_code=204)
    async def remove_site(name: _SiteName) -> None:
        """Its key stops working, and rounds that have not reached it are withdrawn."""
        await run(partial(end.sites.remove, name))
        await follow_sites(server, end)
