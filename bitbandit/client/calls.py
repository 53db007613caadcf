"""Each HTTP call, written once and with no I/O: generators that yield requests and pauses.

`clients.py` runs them, blocking or under asyncio.
"""

import io
import uuid
from base64 import b64decode
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
from pydantic_core import PydanticSerializationError, from_json, to_json

from bitbandit.decision import Decision
from bitbandit_protocol import backoff
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.errors import Conflict, Invalid, MissingState, Pruned, Unavailable, Unknown
from bitbandit_protocol.rest.media import ARRAY_TYPE, BYTES_TYPE, JSON_TYPE, array_bytes
from bitbandit_protocol.rest.problems import refusal_in
from bitbandit_protocol.rewards import RewardList
from bitbandit_serving.options import header_bytes

Result = TypeVar("Result")
# Yields a request and is sent its response or failure, or yields seconds to wait.
Call = Generator[httpx.Request | float, Any, Result]
Json = dict[str, Any]

_PASSING_STATUSES = (502, 503, 504)
_FINAL_REFUSALS = (Conflict, Invalid, Pruned, Unknown)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{value!r:.40} cannot be sent as JSON")


@dataclass(frozen=True)
class Service:
    """One of the two services. A call is tried again for up to `patience_seconds` of pauses."""

    url: str
    key: str | None = field(repr=False)
    patience_seconds: float

    def address(self, path: str) -> str:
        return self.url.rstrip("/") + path

    def headers(self, others: dict[str, str] | None = None) -> dict[bytes, bytes]:
        texts = ({"Authorization": f"Bearer {self.key}"} if self.key else {}) | (others or {})
        return {name.encode(): header_bytes(text, name) for name, text in texts.items()}

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        repeatable: bool = True,
        **query: Any,
    ) -> Call[httpx.Response]:
        """A call that is not `repeatable` is tried again only if it surely did not arrive."""
        headers, content = dict(headers or {}), None
        if isinstance(body, bytes):
            headers["Content-Type"], content = BYTES_TYPE, body
        elif isinstance(body, np.ndarray):
            headers["Content-Type"], content = ARRAY_TYPE, array_bytes(body)
        elif body is not None:
            try:
                headers["Content-Type"], content = JSON_TYPE, to_json(body, fallback=_plain)
            except PydanticSerializationError as error:
                raise Invalid(str(error)) from None
        query = {name: value for name, value in query.items() if value is not None}
        url = self.address(path)
        request = httpx.Request(
            method, url, params=query or None, headers=self.headers(headers), content=content
        )
        pauses = backoff.pauses(self.patience_seconds)
        while True:
            answer = yield request
            if isinstance(answer, httpx.Response):
                if answer.is_success:
                    return answer
                refusal = refusal_in(answer.status_code, answer.content)
                passing = answer.status_code in _PASSING_STATUSES and repeatable
            else:
                refusal = Unavailable(
                    f"{self.url} did not answer: {answer or type(answer).__name__}"
                )
                passing = repeatable or isinstance(answer, httpx.ConnectError)
            if not passing or (pause := next(pauses, None)) is None:
                raise refusal
            yield pause

    def json(self, method: str, path: str, body: Any = None, **options: Any) -> Call[Any]:
        response = yield from self.send(method, path, body, **options)
        return from_json(response.content) if response.content else None


@dataclass
class BanditCalls:
    decision_maker: Service
    controller: Service | None
    controller_name: str | None
    name: str
    _choices: tuple[str, list[str]] = ("", [])

    @property
    def path(self) -> str:
        return f"/v1/bandits/{quote(self.name, safe='')}"

    def create(self, settings: Json) -> Call[None]:
        body = {"name": self.name, **settings}
        yield from self.decision_maker.send("POST", "/v1/bandits", body, repeatable=False)

    def get(self, part: str = "", **query: Any) -> Call[Json]:
        reply: Json = yield from self.decision_maker.json("GET", self.path + part, **query)
        return reply

    def configure(self, changes: Json) -> Call[None]:
        yield from self.decision_maker.send("PATCH", self.path, changes)

    def delete(self) -> Call[None]:
        yield from self.decision_maker.send("DELETE", self.path, repeatable=False)

    def play(self, contexts: Sequence[Any] | Integers, key: str | None) -> Call[Json]:
        """The decision maker's half of a round. The key makes it safe to repeat."""
        body: Json | Integers = {"contexts": contexts}
        if isinstance(contexts, np.ndarray) and contexts.dtype.kind in "iu":
            body = contexts
            if contexts.size and contexts.min() >= 0:
                body = contexts.astype(np.min_scalar_type(contexts.max()))
        reply: Json = yield from self.decision_maker.json(
            "POST",
            self.path + "/rounds",
            body,
            headers={"Idempotency-Key": key or uuid.uuid4().hex},
            controller=self.controller_name,
            with_frame=True,
        )
        return reply

    def decide(self, contexts: Sequence[Any] | Integers, key: str | None) -> Call[Decision]:
        if self.controller is None:
            raise Invalid("decide fetches actions from the controller, so it needs controller_url")
        reply = yield from self.play(contexts, key)
        try:
            return (yield from self.fetch(reply))
        except (Conflict, Pruned):
            if reply["delivered"] is not None:
                raise
            # An end was restored. The controller's report of that lets the two settle it.
            with suppress(*_FINAL_REFUSALS):
                yield from self._carry_reports(self.controller)
        return (yield from self.fetch((yield from self.play(contexts, key))))

    def fetch(self, reply: Json) -> Call[Decision]:
        """The controller's half. With external delivery this client carries the frame."""
        assert self.controller
        number, frame = reply["round"], b64decode(reply["frame"])
        if reply["delivered"] is None:
            yield from self._carry(self.controller, frame, reply["controller"])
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
        if (version := response.headers["Bitbandit-Choices"]) != (known := self._choices)[0]:
            choices = yield from self.controller.json("GET", path + "/choices")
            known = self._choices = version, choices
        actions = np.load(io.BytesIO(response.content)).astype(np.int64)
        return Decision(
            number, actions, known[1], frame, reply["budget_bytes"], reply["payload_bytes"]
        )

    def _carry(self, controller: Service, frame: bytes, controller_name: str) -> Call[None]:
        try:
            yield from controller.send("POST", "/v1/frames", frame)
        except MissingState:
            setup = (yield from self.get())["setup_frames"][controller_name]
            yield from controller.send("POST", "/v1/frames", b64decode(setup))
            yield from controller.send("POST", "/v1/frames", frame)

    def reward(self, number: int, rewards: RewardList, agents: Sequence[int] | None) -> Call[bool]:
        binary = isinstance(rewards, np.ndarray) and rewards.dtype.kind in "biuf" and agents is None
        body = rewards if binary else {"rewards": rewards, "agents": agents}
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
