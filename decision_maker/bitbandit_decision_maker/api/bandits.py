"""The decision maker's REST API: bandits, rounds and rewards."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from pydantic import RootModel

from bitbandit_decision_maker.analysis.policy_page import policy_page
from bitbandit_decision_maker.api import views
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store.announcing import Queued
from bitbandit_decision_maker.store.bandit_store import Broken
from bitbandit_decision_maker.store.endpoint import DecisionMaker, Played
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.errors import Refusal, Unavailable, Unknown
from bitbandit_protocol.limits import MAX_CONTEXTS, MAX_NAME_CHARACTERS
from bitbandit_protocol.rest import media, messages
from bitbandit_protocol.rest.settings import Settings
from bitbandit_serving.storage.outbox import Entry
from bitbandit_serving.web.bodies import REWARDS_BODY, Body, documented, json_reply
from bitbandit_serving.web.paths import BanditName, RoundNumber
from bitbandit_serving.web.routes import quick
from bitbandit_serving.web.server import Server

BANDIT_PATH = "/v1/bandits/{name}"
_NEW_BANDIT = {"name": "ads", "actions": ["red", "green", "blue"], "bits_per_agent": 1}
_NEW_ROUND = {
    "contexts": ["mobile", "desktop", "mobile", "tablet"],
    "ids": ["roof", "hall", "yard", "gate"],
}
_KEY = Header(min_length=1, max_length=MAX_NAME_CHARACTERS, pattern=r"^[^\x00]+$")
# A round is played again if the ends find that their histories differ while it is on its way.
_REPLAYS = 2
_QUOTED = re.compile(r'^"(.+)"$')
_Changes = RootModel[dict[str, Any]]


async def shown(
    server: Server, end: DecisionMaker, name: str, view: Callable[[Session], Any], status: int = 200
) -> Response:
    def reply() -> Response:
        with end.store.open(name) as session:
            content = view(session)
        return json_reply(content, status)

    return await server.workers.run(reply, name)


def add_round_routes(server: Server, end: DecisionMaker) -> None:
    app, run = server.app, server.workers.run

    @quick(
        app,
        "POST",
        BANDIT_PATH + "/rounds",
        tags=["rounds"],
        status_code=201,
        response_model=messages.RoundReply,
        responses={202: {"model": messages.RoundReply, "description": "Stored, to be sent later."}},
        openapi_extra=documented(messages.NewRound, _NEW_ROUND, media.ARRAY_TYPE),
    )
    async def play_round(
        name: BanditName,
        request: Request,
        idempotency_key: Annotated[str | None, _KEY] = None,
        controller: str | None = None,
        with_frame: bool = False,
    ) -> Response:
        """Choose an action for each agent, and send them to the controller within the budget.

        A .npy body is an integer array of contexts; its controller goes in the query.
        """
        body = await Body.of(request)

        # The header is a structured field, so a client may send its text in quotes.
        key = idempotency_key and _QUOTED.sub(r"\1", idempotency_key)

        def decide(replacing: int) -> Played:
            if body.media_type == media.ARRAY_TYPE:
                contexts = body.array("iu", "integers")
                asked = RoundRequest.checked(contexts, None, end.sites.named(controller))
            else:
                parsed = body.parsed(messages.NewRound)
                target = end.sites.named(parsed.controller or controller)
                asked = RoundRequest.checked(parsed.contexts, parsed.ids, target, parsed.exclude)
            return end.decide(name, asked, key, time.time(), replacing)

        async def play(replacing: int = 0, replays_left: int = _REPLAYS) -> tuple[Round, bool]:
            record, entry, is_retry = await run(partial(decide, replacing), name, len(body.data))
            try:
                return record, entry is None or await server.courier.deliver(entry)
            except Unavailable:
                return record, False
            except Refusal:
                if is_retry or not replays_left:
                    raise
                # Nobody has heard of the round that was withdrawn, so another can take its place.
                return await play(record.number, replays_left - 1)

        record, delivered = await play()
        return json_reply(
            views.round_view(record, delivered, end.key_for, with_frame), 201 if delivered else 202
        )

    @app.get(BANDIT_PATH + "/rounds/{number}", tags=["rounds"], response_model=messages.RoundDetail)
    async def show_round(name: BanditName, number: RoundNumber) -> Response:
        """The actions that the decision maker recorded, and the frame field by field."""
        return await shown(server, end, name, lambda s: views.round_detail(s, number, end.key_for))

    @quick(
        app,
        "POST",
        BANDIT_PATH + "/rounds/{number}/rewards",
        tags=["rounds"],
        response_model=messages.RewardsReply,
        openapi_extra=REWARDS_BODY,
    )
    async def give_rewards(name: BanditName, number: RoundNumber, request: Request) -> Response:
        """Rewards that do not come by way of the controller."""
        body = await Body.of(request)
        await run(
            lambda: end.reward(name, number, body.rewards(), time.time()),
            name,
            len(body.data),
        )
        return json_reply({"round": number, "delivered": True})

    @app.post(
        "/v1/reports",
        tags=["link"],
        status_code=204,
        openapi_extra=documented(None, binary_type=media.BYTES_TYPE),
    )
    async def take_report(request: Request) -> None:
        """One report collected from a controller. A repeat changes nothing."""
        report = (await Body.of(request)).data
        await run(lambda: end.receive(report, time.time(), carried=True))


def add_bandit_routes(server: Server, end: DecisionMaker) -> None:
    app, run = server.app, server.workers.run
    changes_body = documented(Settings, {"bits_per_agent": 2})
    del changes_body["requestBody"]["content"][media.JSON_TYPE]["schema"]["required"]

    def view(session: Session) -> views.View:
        return views.bandit_view(session, end.key_for) | {
            "fault": end.faults.get(session.bandit.name)
        }

    async def announce(queued: Queued) -> None:
        """Give reachable controllers the news before the reply. The others get it later."""
        await asyncio.gather(*map(deliver, queued.values()))

    async def deliver(entry: Entry) -> None:
        try:
            await server.courier.deliver(entry)
        except Refusal:
            # The ends have settled their histories, and another set-up is on its way.
            await server.courier.wait_for(entry.lane)

    @app.post(
        "/v1/bandits",
        tags=["bandits"],
        status_code=201,
        response_model=messages.BanditReply,
        openapi_extra=documented(messages.NewBandit, _NEW_BANDIT),
    )
    async def create_bandit(request: Request) -> Response:
        body = await Body.of(request)
        new = await run(lambda: body.parsed(messages.NewBandit))
        settings = Settings.model_construct(**new.model_dump(exclude={"name"}))
        await announce(await run(lambda: end.create(new.name, settings, time.time())))
        return await shown(server, end, new.name, view, 201)

    @app.get("/v1/bandits", tags=["bandits"], response_model=list[messages.BanditReply])
    async def list_bandits() -> Response:
        def everyone() -> Response:
            listed = []
            for name in end.store.names():
                try:
                    with suppress(Unknown), end.store.open(name) as session:
                        listed.append(view(session))
                except Broken as fault:
                    listed.append({"name": name, "fault": str(fault)})
            return json_reply(listed)

        return await run(everyone, everyone.__qualname__)

    @app.get(BANDIT_PATH, tags=["bandits"], response_model=messages.BanditReply)
    async def show_bandit(name: BanditName) -> Response:
        return await shown(server, end, name, view)

    @app.patch(
        BANDIT_PATH,
        tags=["bandits"],
        response_model=messages.BanditReply,
        openapi_extra=changes_body,
    )
    async def change_bandit(name: BanditName, request: Request) -> Response:
        """Replace the given settings, keeping what was learned. `actions` is the whole new list."""
        body = await Body.of(request)
        await announce(
            await run(lambda: end.configure(name, body.parsed(_Changes).root), name, len(body.data))
        )
        return await shown(server, end, name, view)

    @app.get(BANDIT_PATH + "/policy", tags=["bandits"], response_model=messages.PolicyPage)
    async def show_policy(
        name: BanditName,
        offset: Annotated[int, Query(ge=0, le=MAX_CONTEXTS)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        controller: str | None = None,
    ) -> Response:
        """What has been learned of each context, in the order that they first had rewards."""
        target = await run(partial(end.sites.named, controller or end.sites.fixed[0]))
        return await shown(
            server, end, name, lambda s: policy_page(s.bandit, target, offset, limit)
        )

    @app.get(BANDIT_PATH + "/wire", tags=["link"])
    async def show_bandit_wire(name: BanditName) -> Response:
        """Bytes of frames and reports by layer, beside what raw actions and JSON would cost."""
        return await shown(server, end, name, views.wire_view)

    @app.delete(BANDIT_PATH, tags=["bandits"], status_code=204)
    async def delete_bandit(name: BanditName, response: Response) -> None:
        """With external delivery, the header `Bitbandit-Messages` has what to carry."""
        queued, setups = await run(lambda: end.delete(name), name)
        await announce(queued)
        if carried := views.retire_messages(setups, end.key_for):
            response.headers[media.MESSAGES_HEADER] = json.dumps(carried)
