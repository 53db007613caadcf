"""The REST calls that take logs in and give them out."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from bitbandit_decision_maker.analysis import planning
from bitbandit_decision_maker.analysis.decision_log import CSV_HEADER, RoundRows
from bitbandit_decision_maker.api.bandits import BANDIT_PATH, shown
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.features import object_of_name
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.imports import import_once
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.limits import MAX_IMPORT_BYTES, MAX_NAME_CHARACTERS, MAX_ROUND
from bitbandit_protocol.rest.imports import (
    ImportReply,
    ImportRequest,
    ProbabilitiesReply,
    ProbabilitiesRequest,
)
from bitbandit_serving.web.bodies import Body, documented, json_reply
from bitbandit_serving.web.paths import BanditName
from bitbandit_serving.web.server import Server

_CELLS_AT_ONCE = 2**18
_EXAMPLE_IMPORT = {
    "digest": "0" * 64,
    "contexts": ["mobile"],
    "actions": ["red"],
    "cells": "AAAAAAAAAAAAAAAAAAAkQAAAAAAAACJAAAAAAAAAIkA=",
}


def _asked(contexts: list[Any]) -> Contexts:
    """As a round would read them. An object's name may be longer than a round takes."""
    return Contexts.checked([_object_if_long(each) for each in contexts])


def _object_if_long(context: Any) -> Any:
    is_long = isinstance(context, str) and len(context) > MAX_NAME_CHARACTERS
    return features if is_long and "" not in (features := object_of_name(context)) else context


def add_log_routes(server: Server, end: DecisionMaker) -> None:
    app, run = server.app, server.workers.run

    @app.post(
        BANDIT_PATH + "/imports",
        tags=["logs"],
        response_model=ImportReply,
        openapi_extra=documented(ImportRequest, _EXAMPLE_IMPORT),
    )
    async def import_log(name: BanditName, request: Request) -> Response:
        """Learn from a log, all or nothing. `bitbandit import` makes this call from a file."""
        body = await Body.of(request, MAX_IMPORT_BYTES)
        parsed = await run(lambda: body.parsed(ImportRequest))
        return await shown(server, end, name, lambda session: import_once(session, parsed))

    @app.post(
        BANDIT_PATH + "/probabilities",
        tags=["logs"],
        response_model=ProbabilitiesReply,
        openapi_extra=documented(ProbabilitiesRequest, {"contexts": ["mobile", "watch"]}),
    )
    async def ask_policy(name: BanditName, request: Request) -> Response:
        """What the learner would play in any contexts, with no budget. It changes nothing."""
        body = await Body.of(request)
        asked = await run(lambda: _asked(body.parsed(ProbabilitiesRequest).contexts))

        def view(session: Session) -> dict[str, Any]:
            bandit = session.bandit
            contexts = bandit.vocabulary.applied(asked)
            return {
                "actions": bandit.settings.actions,
                "probabilities": bandit.policy(contexts.table)[contexts.of_agent].tolist(),
            }

        return await shown(server, end, name, view)

    @app.get(BANDIT_PATH + "/plan", tags=["logs"])
    async def show_plan(
        name: BanditName,
        scheme: Literal["cluster", "trellis"] | None = None,
        agents: Annotated[int | None, Query(ge=1, le=planning.MOST_AGENTS)] = None,
        stay: Annotated[float, Query(ge=0, le=1)] = 0.0,
    ) -> Response:
        """What each budget would earn on the evidence so far, for one scheme or both.

        `agents` is the bandit's usual round unless it is given. `stay` is the chance that an agent
        keeps its context from one round to the next.
        """

        def plan() -> Response:
            with end.store.open(name) as session:
                gain, settings = planning.gain_known_to(session.bandit), session.bandit.settings
                size = agents or session.bandit.usual_agents
            schemes = [scheme] if scheme else ["cluster", "trellis"]
            return json_reply(planning.plan(gain, settings, schemes, size, stay=stay))

        return await run(plan, ("plan", name))

    @app.get(
        BANDIT_PATH + "/decisions",
        tags=["logs"],
        response_class=StreamingResponse,
        responses={200: {"content": {"text/csv": {}, "application/x-ndjson": {}}}},
    )
    async def export_decisions(
        name: BanditName,
        format: Literal["csv", "dsjson"] = "csv",
        from_round: Annotated[int, Query(ge=1, le=MAX_ROUND)] = 1,
    ) -> Response:
        """One row for each agent of each kept round, as CSV or Vowpal Wabbit's DSJSON."""

        def extent() -> tuple[int, int]:
            with end.store.open(name) as session:
                return session.handle, session.bandit.rounds

        def next_round(after: int) -> tuple[int, int, int, RoundRows] | None:
            with end.store.open(handle) as session:
                if (found := round_store.first_after(session, after)) and found[0] <= last:
                    record = round_store.load(session, found[0])
                    step = _CELLS_AT_ONCE // (4 if format == "csv" else len(record.setup.actions))
                    return (
                        record.number,
                        record.agents,
                        step,
                        RoundRows(record, session.scheme(found[1])),
                    )
            return None

        async def chunks() -> AsyncIterator[bytes]:
            number = from_round - 1
            if format == "csv":
                yield CSV_HEADER
            while found := await run(partial(next_round, number), name):
                number, agents, step, rows = found
                for start in range(0, agents, step):
                    yield await run(partial(getattr(rows, format), start, start + step))

        handle, last = await run(extent, name)
        return StreamingResponse(
            chunks(), media_type="text/csv" if format == "csv" else "application/x-ndjson"
        )
