"""The controller's REST API."""

import time
from base64 import b64encode
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Path, Query, Request, Response
from pydantic import Field
from starlette.convertors import PathConvertor, register_url_convertor

from bitbandit_controller.replies import AskedRound, age_seconds, round_replies
from bitbandit_controller.store.agents import Asked, LastAction
from bitbandit_controller.store.endpoint import Controller
from bitbandit_controller.waiting import Waiting
from bitbandit_protocol.limits import MAX_ROUND, MAX_WAIT_SECONDS
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest import media
from bitbandit_protocol.rest.messages import ActionsReply, AgentReply, RewardsReply
from bitbandit_serving.options import Options
from bitbandit_serving.web.bodies import REWARDS_BODY, Body, documented, json_reply
from bitbandit_serving.web.paths import BanditName, RoundNumber
from bitbandit_serving.web.routes import quick
from bitbandit_serving.web.server import Server

_ABOUT = "Decodes frames, hands out actions, and reports rewards. It never sees a context."
_ROUND = "/v1/bandits/{name}/rounds/{number}"
_Limit = Annotated[int, Query(ge=1, le=10_000)]
_Through = Annotated[int, Query(ge=0, le=MAX_ROUND, examples=[1])]
_Wait = Annotated[
    float,
    Query(
        ge=0, le=MAX_WAIT_SECONDS, description="Seconds to hold the call until the round is here."
    ),
]
_After = Annotated[int, Query(ge=0, le=MAX_ROUND, description="Only a round later than this one.")]
_Reports = dict[str, list[dict[str, int | str]]]
RoundOrLatest = Annotated[
    Annotated[int, Field(ge=-MAX_ROUND, le=MAX_ROUND)] | Literal["latest"], Path(examples=[1])
]


class _AnyText(PathConvertor):
    """An id may hold a slash or a line break."""

    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())


def controller_server(options: Options) -> Server:
    end = Controller(options.data_dir, LinkKey((options.link_key or "").encode()))
    server = Server("bitbandit controller", _ABOUT, end, options)
    app, run = server.app, server.workers.run
    for_rounds = Waiting(partial(round_replies, end), server.workers, server.stopping)
    for_agents: Waiting[Asked, LastAction] = Waiting(
        lambda name, asked: end.fetch_agents(name, asked, time.time()),
        server.workers,
        server.stopping,
    )
    end.round_listeners += [for_rounds.round_came, for_agents.round_came]

    @quick(app, "GET", _ROUND, tags=["rounds"], response_model=ActionsReply)
    async def fetch_actions(
        name: BanditName,
        number: RoundOrLatest,
        request: Request,
        wait: _Wait = 0,
        after: _After = 0,
    ) -> Response:
        """One action for each agent, in the order of the round's contexts, or else of its `ids`.

        With `Accept: application/x-npy` the reply is a .npy array of positions in the round's
        `choices`, and the header `Bitbandit-Round` gives its number. Rounds with the same
        `Bitbandit-Choices` header have the same choices, and likewise for `Bitbandit-Ids`.
        """
        as_array = media.ARRAY_TYPE in request.headers.get("accept", "")
        asked = AskedRound(None if number == "latest" else number, after, as_array)
        return await for_rounds.ask(name, asked, wait, request)

    @quick(
        app,
        "POST",
        _ROUND + "/rewards",
        tags=["rounds"],
        response_model=RewardsReply,
        responses={202: {"model": RewardsReply, "description": "Stored, to be delivered later."}},
        openapi_extra=REWARDS_BODY,
    )
    async def give_rewards(name: BanditName, number: RoundNumber, request: Request) -> Response:
        """A repeat changes nothing. Another value for the same agent is refused with 409."""
        body = await Body.of(request)
        lane, entry = await run(
            lambda: end.reward(name, number, body.rewards(), time.time()),
            name,
            len(body.data),
        )
        if entry:
            delivered = await server.courier.deliver(entry)
        elif not (delivered := lane.peer in server.links):
            await run(end.database.sync)
        return json_reply({"round": number, "delivered": delivered}, 200 if delivered else 202)

    @app.get(_ROUND + "/choices", tags=["rounds"])
    async def list_choices(name: BanditName, number: RoundNumber) -> list[str]:
        """The actions that were live in a round. A binary reply gives positions in this list."""
        return list(
            (await run(lambda: end.fetch(name, number, time.time()), name)).served.setup.actions
        )

    @app.get(_ROUND + "/ids", tags=["rounds"], response_model=list[str] | None)
    async def list_ids(name: BanditName, number: RoundNumber) -> Response:
        """A round's ids, in the order of its actions. Null if it has none."""

        def reply() -> Response:
            ids = end.fetch(name, number, time.time()).served.ids
            return json_reply(ids and ids.names)

        return await run(reply, name)

    @app.get("/v1/bandits/{name}/agents/{id:text}", tags=["rounds"], response_model=AgentReply)
    async def fetch_agent(
        name: BanditName,
        id: Annotated[str, Path(examples=["roof"])],
        request: Request,
        wait: _Wait = 0,
        after: _After = 0,
    ) -> Response:
        """The action that an id was given in the latest round that it was in."""
        last = await for_agents.ask(name, Asked(id, after), wait, request)
        age = {"age_seconds": age_seconds(last.decided_at)}
        return json_reply({"id": id, "round": last.round, "action": last.action} | age)

    @app.get("/v1/bandits/{name}", tags=["rounds"])
    async def show_bandit(name: BanditName) -> dict[str, Any]:
        return await run(lambda: end.describe(name), name)

    @app.post(
        "/v1/frames",
        tags=["link"],
        status_code=204,
        openapi_extra=documented(None, binary_type=media.BYTES_TYPE),
    )
    async def take_frame(request: Request) -> None:
        """One frame, carried here by any means. An exact repeat is accepted and changes nothing."""
        frame = (await Body.of(request)).data
        await run(lambda: end.receive(frame, time.time(), carried=True))

    async def collected(name: str | None, limit: int) -> _Reports:
        reports = await run(lambda: end.reports(name, limit), name)
        return {
            "reports": [{"id": id_, "report": b64encode(data).decode()} for id_, data in reports]
        }

    @app.get("/v1/reports", tags=["link"])
    async def collect_all_reports(limit: _Limit = 1000) -> _Reports:
        """With external delivery: reports in base64, for the decision maker's `POST /v1/reports`.

        They are every bandit's, and those about frames that this controller could not place. They
        stay here until they are deleted, so a lost one can be carried again.
        """
        return await collected(None, limit)

    @app.delete("/v1/reports", tags=["link"], status_code=204)
    async def drop_all_reports(through: _Through) -> None:
        """Forget the reports up to the id `through`, once they have been carried."""
        await run(lambda: end.drop_reports(None, through))

    @app.get("/v1/bandits/{name}/reports", tags=["link"])
    async def collect_reports(name: BanditName, limit: _Limit = 1000) -> _Reports:
        """One bandit's part of `GET /v1/reports`."""
        return await collected(name, limit)

    @app.delete("/v1/bandits/{name}/reports", tags=["link"], status_code=204)
    async def drop_reports(name: BanditName, through: _Through) -> None:
        await run(lambda: end.drop_reports(name, through), name)

    return server
