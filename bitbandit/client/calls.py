"""Each HTTP call, written once and with no I/O: generators that yield requests and pauses.

`clients.py` runs them, blocking or under asyncio.
"""

import secrets
from base64 import b64decode
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np
from pydantic_core import PydanticSerializationError, from_json, to_json

from bitbandit.client.requests import Request
from bitbandit.decision import Decision
from bitbandit.files.replacing import replacing
from bitbandit.files.whole import File
from bitbandit.frames import as_contexts
from bitbandit.logs.plan_report import Plan
from bitbandit_protocol import backoff
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.errors import Conflict, Invalid, MissingState, Pruned, Unavailable, Unknown
from bitbandit_protocol.given_contexts import (
    ContextList,
    FeatureColumns,
    is_plain,
    plain_contexts,
    plain_exclude,
)
from bitbandit_protocol.plain import flat, plain
from bitbandit_protocol.rest.imports import ImportRequest
from bitbandit_protocol.rest.media import (
    ARRAY_TYPE,
    BYTES_TYPE,
    JSON_TYPE,
    MESSAGES_HEADER,
    array_bytes,
    array_in,
)
from bitbandit_protocol.rest.problems import refusal_in
from bitbandit_protocol.rewards import GivenRewards
from bitbandit_protocol.roster import IdList, checked_ids
from bitbandit_serving.link.exchange import Reply
from bitbandit_serving.options import header_bytes

Result = TypeVar("Result")
# Yields a request and is sent its answer, or yields seconds to wait.
Call = Generator[Request | float, Any, Result]
Json = dict[str, Any]

_PASSING_STATUSES = (502, 503, 504)
_FINAL_REFUSALS = (Conflict, Invalid, Pruned, Unknown)


def _sendable(given: ContextList) -> list[Any] | Integers:
    """As JSON or a .npy body can carry them, with the meaning that `LocalBandit` gives them."""
    table = as_contexts(given)
    values = table.objects() if isinstance(table, FeatureColumns) else flat(table, "contexts")
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        is_short = len(values) and values.min() >= 0
        return values.astype(np.min_scalar_type(values.max())) if is_short else values
    values = values if isinstance(values, list) else values.tolist()
    return values if is_plain(values) else plain_contexts(values)


def _query(values: Json) -> str:
    given = [
        f"{name}={quote(str(value).lower() if isinstance(value, bool) else str(value), safe='')}"
        for name, value in values.items()
        if value is not None
    ]
    return "?" + "&".join(given) if given else ""


@dataclass(frozen=True)
class Service:
    """One of the two services. A call is tried again for up to `patience_seconds` of pauses."""

    url: str
    key: str | None = field(repr=False)
    patience_seconds: float

    def address(self, path: str) -> str:
        return self.url.rstrip("/") + path

    def headers(self, others: dict[str, str]) -> list[tuple[bytes, bytes]]:
        texts = ({"Authorization": f"Bearer {self.key}"} if self.key else {}) | others
        return [(name.encode(), header_bytes(text, name)) for name, text in texts.items()]

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        repeatable: bool = True,
        **query: Any,
    ) -> Call[Reply]:
        """A call that is not `repeatable` is tried again only if it surely did not arrive."""
        headers, content = dict(headers or {}), None
        if isinstance(body, bytes):
            headers["Content-Type"], content = BYTES_TYPE, body
        elif isinstance(body, np.ndarray):
            headers["Content-Type"], content = ARRAY_TYPE, array_bytes(body)
        elif body is not None:
            try:
                headers["Content-Type"], content = JSON_TYPE, to_json(body)
            except PydanticSerializationError as error:
                raise Invalid(str(error)) from None
        if content is None and method in ("POST", "PATCH"):
            content = b""
        target = quote(path, safe="/%") + _query(query)
        request = Request(method, self.url, target, self.headers(headers), content)
        pauses = backoff.pauses(self.patience_seconds)
        while True:
            answer = yield request
            if isinstance(answer, Reply):
                if answer.status // 100 == 2:
                    return answer
                refusal = refusal_in(answer.status, answer.content)
                passing = answer.status in _PASSING_STATUSES and repeatable
            else:
                cause = str(answer.error) or type(answer.error).__name__
                refusal = Unavailable(f"{self.url} did not answer: {cause}")
                passing = repeatable or not answer.was_connected
            if not passing or (pause := next(pauses, None)) is None:
                raise refusal
            yield pause

    def json(self, method: str, path: str, body: Any = None, **options: Any) -> Call[Any]:
        response = yield from self.send(method, path, body, **options)
        return from_json(response.content) if response.content else None


def restore(service: Service, path: Path, name: str | None, replace: bool) -> Call[str]:
    """Returns the name of the file's first bandit."""
    options: Json = {"repeatable": False, "name": name, "replace": replace}
    reply = yield from service.json("POST", "/v1/restore", File.at(path).data, **options)
    if not reply["restored"]:
        raise Invalid(f"{path} holds no bandit")
    return str(reply["restored"][0])


def _post_frames(controller: Service, messages: list[str]) -> Call[None]:
    for message in messages:
        yield from controller.send("POST", "/v1/frames", b64decode(message))


@dataclass
class BanditCalls:
    decision_maker: Service
    controller: Service | None
    controller_name: str | None
    name: str
    # By path, such as "choices": the list last fetched, and the header that names its version.
    _lists: dict[str, tuple[bytes, list[str]]] = field(default_factory=dict)

    @cached_property
    def path(self) -> str:
        return f"/v1/bandits/{quote(self.name, safe='')}"

    def create(self, settings: Json) -> Call[None]:
        body = {"name": self.name, **plain(settings, "settings")}
        yield from self.decision_maker.send("POST", "/v1/bandits", body, repeatable=False)

    def get(self, part: str = "", **query: Any) -> Call[Json]:
        reply: Json = yield from self.decision_maker.json("GET", self.path + part, **query)
        return reply

    def configure(self, changes: Json) -> Call[None]:
        yield from self.decision_maker.send("PATCH", self.path, plain(changes, "settings"))

    def delete(self) -> Call[None]:
        response = yield from self.decision_maker.send("DELETE", self.path, repeatable=False)
        carried = from_json(response.headers.get(MESSAGES_HEADER.lower().encode(), b"{}"))
        if self.controller and carried:
            messages = carried.get(self.controller_name) or next(iter(carried.values()))
            yield from _post_frames(self.controller, messages)

    def learn(self, table: Any, **columns: Any) -> Call[int]:
        from bitbandit.logs.log import Columns, read_log

        settings = yield from self.get()
        log = read_log(table, Columns.named(**columns), settings["learner"])
        log.check_fits(settings["actions"], unbounded := settings["reward_model"] == "gaussian")
        reply = yield from self.send_log(log.request(unbounded))
        return reply["rows"] if reply["counted"] else 0

    def send_log(self, request: ImportRequest) -> Call[Json]:
        reply: Json = yield from self.decision_maker.json("POST", f"{self.path}/imports", request)
        return reply

    def plan(self, agents: int | None, stay: float) -> Call[Plan]:
        return Plan(**(yield from self.get("/plan", agents=agents, stay=stay)))

    def save(self, path: Path, rounds: bool) -> Call[None]:
        reply = yield from self.decision_maker.send(
            "GET", "/v1/backup", name=self.name, rounds=rounds
        )
        with replacing(path) as file:
            file.write(reply.content)

    def play(
        self,
        contexts: list[Any] | Integers,
        key: str | None,
        ids: list[str] | None = None,
        exclude: list[Any] | None = None,
    ) -> Call[Json]:
        """The decision maker's half of a round. The key makes it safe to repeat."""
        body: Json | Integers = (
            contexts if isinstance(contexts, np.ndarray) else {"contexts": contexts}
        )
        if ids is not None or exclude:
            listed = contexts.tolist() if isinstance(contexts, np.ndarray) else contexts
            body = {"contexts": listed, "ids": ids, "exclude": exclude}
        reply: Json = yield from self.decision_maker.json(
            "POST",
            self.path + "/rounds",
            body,
            headers={"Idempotency-Key": key or secrets.token_hex(16)},
            controller=self.controller_name,
            with_frame=True,
        )
        return reply

    def decide(
        self,
        given: ContextList,
        given_ids: IdList | None,
        key: str | None,
        excluded: Iterable[Any] | None = None,
    ) -> Call[Decision]:
        if self.controller is None:
            raise Invalid("decide fetches actions from the controller, so it needs controller_url")
        contexts, exclude = _sendable(given), None if excluded is None else plain_exclude(excluded)
        ids = None if given_ids is None else checked_ids(given_ids)
        reply = yield from self.play(contexts, key, ids, exclude)
        try:
            return (yield from self.fetch(reply, ids))
        except (Conflict, Pruned):
            if reply["delivered"] is not None:
                raise
            # An end was restored. The controller's report of that lets the two settle it.
            with suppress(*_FINAL_REFUSALS):
                yield from self._carry_reports(self.controller)
        return (yield from self.fetch((yield from self.play(contexts, key, ids, exclude)), ids))

    def fetch(self, reply: Json, ids: list[str] | None = None) -> Call[Decision]:
        """The controller's half. With external delivery this client carries the messages."""
        assert self.controller
        number, frame = reply["round"], b64decode(reply["frame"])
        if reply["delivered"] is None:
            yield from self._carry(self.controller, reply["messages"], reply["controller"])
        path, pauses = (
            f"{self.path}/rounds/{number}",
            backoff.pauses(self.controller.patience_seconds),
        )
        while reply["delivered"] is False:
            if (pause := next(pauses, None)) is None:
                raise Unavailable(f"round {number} is stored, but has not reached the controller")
            yield pause
            reply = yield from self.get(f"/rounds/{number}")
        response = yield from self.controller.send("GET", path, headers={"Accept": ARRAY_TYPE})
        choices = yield from self._listed(path, "choices", response)
        actions = array_in(response.content).astype(np.int64)
        if ids and (served := (yield from self._listed(path, "ids", response))) != ids:
            places = dict(zip(served, range(len(served)), strict=True))
            actions = actions.take(list(map(places.__getitem__, ids)))
        return Decision(
            number, actions, choices, frame, reply["budget_bytes"], reply["payload_bytes"]
        )

    def _listed(self, round_path: str, what: str, response: Reply) -> Call[list[str]]:
        assert self.controller
        version, known = response.headers[f"bitbandit-{what}".encode()], self._lists.get(what)
        if not known or known[0] != version:
            listed = yield from self.controller.json("GET", f"{round_path}/{what}")
            known = self._lists[what] = version, listed
        return known[1]

    def _carry(self, controller: Service, messages: list[str], controller_name: str) -> Call[None]:
        try:
            yield from _post_frames(controller, messages)
        except MissingState:
            basis = (yield from self.get())["setup_frames"][controller_name]
            yield from _post_frames(controller, [basis, *messages])

    def reward(self, number: int, given: GivenRewards) -> Call[bool]:
        rewards, agents, missing = given.rewards, given.agents, np.isnan(given.rewards)
        body: Any = rewards.astype(np.bool_) if ((rewards == 0) | (rewards == 1)).all() else rewards
        if agents is not None or given.ids is not None or given.final or missing.any():
            body = {
                "rewards": np.ma.masked_array(rewards, missing).tolist(),
                "agents": None if agents is None else agents.tolist(),
                "ids": given.ids,
                "final": given.final,
            }
        service = self.controller or self.decision_maker
        reply = yield from service.json("POST", f"{self.path}/rounds/{number}/rewards", body)
        if reply["delivered"]:
            return True
        return (yield from self._carry_reports(service))

    def _carry_reports(self, controller: Service) -> Call[bool]:
        """With external delivery, carry back what waits. Otherwise nothing does."""
        path, carried = self.path + "/reports", False
        while reports := (yield from controller.json("GET", path))["reports"]:
            conflict = None
            for report in reports:
                try:
                    yield from self.decision_maker.send(
                        "POST", "/v1/reports", b64decode(report["report"])
                    )
                except _FINAL_REFUSALS as refusal:
                    conflict = refusal
            yield from controller.send("DELETE", path, through=reports[-1]["id"])
            if conflict:
                raise conflict
            carried = True
        return carried
