"""`Client` and `AsyncClient`: the verbs of `LocalBandit`, against the two services."""

import asyncio
import os
import ssl
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import httpx

from bitbandit.client.calls import BanditCalls, Call, Json, Result, Service, restore
from bitbandit.client.connections import connections, needs_httpx
from bitbandit.client.direct import DirectConnections
from bitbandit.client.requests import Answer, Request, from_httpx
from bitbandit.decision import Decision
from bitbandit.logs.plan_report import Plan
from bitbandit_protocol.given_contexts import ContextList
from bitbandit_protocol.rewards import GivenRewards, RewardList
from bitbandit_protocol.roster import IdList

FilePath = str | os.PathLike[str]


class _Services:
    def __init__(
        self,
        decision_maker_url: str = "http://127.0.0.1:8000",
        controller_url: str | None = "http://127.0.0.1:8001",
        *,
        api_key: str | None = None,
        agent_key: str | None = None,
        controller: str | None = None,
        timeout_seconds: float = 120,
        patience_seconds: float = 15,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """`api_key` is the decision maker's, and `agent_key` the controller's.

        `controller` is that controller's name, if the decision maker has several. A call that
        fails in passing is repeated, safely, for about `patience_seconds`. A refusal raises
        `bitbandit.Refusal`, or a subclass, with the server's reason.
        """
        self.decision_maker = Service(decision_maker_url, api_key, patience_seconds)
        self._controller = controller_url and Service(controller_url, agent_key, patience_seconds)
        self._controller_name = controller
        self._timeout_seconds = timeout_seconds
        self._verify = verify
        self._urls = [url for url in (decision_maker_url, controller_url) if url]

    def calls(self, name: str) -> BanditCalls:
        return BanditCalls(
            self.decision_maker, self._controller or None, self._controller_name, name
        )


class Client(_Services):
    @cached_property
    def http(self) -> httpx.Client:
        return connections(httpx.Client, httpx.HTTPTransport, self._urls, self._verify)

    @cached_property
    def _direct(self) -> dict[str, DirectConnections]:
        return {
            text: DirectConnections(url, self._verify, self._timeout_seconds)
            for text in self._urls
            if not needs_httpx(url := httpx.URL(text))
        }

    def _send(self, request: Request) -> Answer:
        if direct := self._direct.get(request.url):
            return direct.send(request)
        try:
            return from_httpx(self.http.send(request.for_httpx(self._timeout_seconds)))
        except httpx.TransportError as error:
            return from_httpx(error)

    def run(self, call: Call[Result]) -> Result:
        answer = None
        while True:
            try:
                step = call.send(answer)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            if isinstance(step, Request):
                answer = self._send(step)
            else:
                time.sleep(step)

    def bandit(self, name: str) -> "RemoteBandit":
        return RemoteBandit(self, self.calls(name))

    def create(self, name: str, **settings: Any) -> "RemoteBandit":
        """Takes the keywords of `LocalBandit`."""
        self.run(self.calls(name).create(settings))
        return self.bandit(name)

    def load(
        self, path: FilePath, name: str | None = None, *, replace: bool = False
    ) -> "RemoteBandit":
        """Put a saved bandit into the service, under `name` or its own."""
        return self.bandit(self.run(restore(self.decision_maker, Path(path), name, replace)))

    def bandits(self) -> list[Json]:
        return list(self.run(self.decision_maker.json("GET", "/v1/bandits")))

    def wire(self) -> Json:
        """Bytes between the two services, counted at the socket."""
        return dict(self.run(self.decision_maker.json("GET", "/v1/wire")))

    def close(self) -> None:
        for direct in self._direct.values():
            direct.close()
        if "http" in vars(self):
            self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RemoteBandit:
    def __init__(self, client: Client, calls: BanditCalls) -> None:
        self._run, self.calls = client.run, calls

    def decide(
        self,
        contexts: ContextList,
        ids: IdList | None = None,
        *,
        exclude: Iterable[Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Decision:
        """Play a round, and fetch its actions from the controller."""
        return self._run(self.calls.decide(contexts, ids, idempotency_key, exclude))

    def reward(
        self,
        round: int,
        rewards: RewardList,
        agents: Iterable[int] | None = None,
        *,
        ids: IdList | None = None,
        final: bool = False,
    ) -> bool:
        """True if the decision maker has the rewards, False if the controller stored them."""
        return self._run(
            self.calls.reward(round, GivenRewards.checked(rewards, agents, ids, final))
        )

    def learn(
        self,
        table: Any,
        *,
        context: str | Iterable[str] | None = None,
        action: str = "action",
        reward: str = "reward",
        categorical: str | Iterable[str] | None = None,
    ) -> int:
        columns = {"context": context, "action": action, "reward": reward}
        return self._run(self.calls.learn(table, **columns, categorical=categorical))

    def plan(self, *, agents: int | None = None, stay: float = 0.0) -> Plan:
        return self._run(self.calls.plan(agents, stay))

    def save(self, path: FilePath, *, rounds: bool = True) -> None:
        self._run(self.calls.save(Path(path), rounds))

    def configure(self, **changes: Any) -> None:
        self._run(self.calls.configure(changes))

    def actions_in(self, round: int) -> list[str]:
        return list(self._run(self.calls.get(f"/rounds/{round}"))["actions"])

    def info(self) -> Json:
        return self._run(self.calls.get())

    def policy(self, offset: int = 0, limit: int = 100) -> Json:
        return self._run(self.calls.get("/policy", offset=offset, limit=limit))

    def wire(self) -> Json:
        return self._run(self.calls.get("/wire"))

    def delete(self) -> None:
        self._run(self.calls.delete())


class AsyncClient(_Services):
    """As `Client`, with each call awaited."""

    @cached_property
    def http(self) -> httpx.AsyncClient:
        return connections(httpx.AsyncClient, httpx.AsyncHTTPTransport, self._urls, self._verify)

    async def _send(self, request: Request) -> Answer:
        try:
            return from_httpx(await self.http.send(request.for_httpx(self._timeout_seconds)))
        except httpx.TransportError as error:
            return from_httpx(error)

    async def run(self, call: Call[Result]) -> Result:
        answer = None
        while True:
            try:
                step = call.send(answer)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            if isinstance(step, Request):
                answer = await self._send(step)
            else:
                await asyncio.sleep(step)

    def bandit(self, name: str) -> "AsyncRemoteBandit":
        return AsyncRemoteBandit(self, self.calls(name))

    async def create(self, name: str, **settings: Any) -> "AsyncRemoteBandit":
        await self.run(self.calls(name).create(settings))
        return self.bandit(name)

    async def load(
        self, path: FilePath, name: str | None = None, *, replace: bool = False
    ) -> "AsyncRemoteBandit":
        return self.bandit(await self.run(restore(self.decision_maker, Path(path), name, replace)))

    async def bandits(self) -> list[Json]:
        return list(await self.run(self.decision_maker.json("GET", "/v1/bandits")))

    async def wire(self) -> Json:
        return dict(await self.run(self.decision_maker.json("GET", "/v1/wire")))

    async def close(self) -> None:
        await self.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncRemoteBandit:
    def __init__(self, client: AsyncClient, calls: BanditCalls) -> None:
        self._run, self.calls = client.run, calls

    async def decide(
        self,
        contexts: ContextList,
        ids: IdList | None = None,
        *,
        exclude: Iterable[Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Decision:
        return await self._run(self.calls.decide(contexts, ids, idempotency_key, exclude))

    async def reward(
        self,
        round: int,
        rewards: RewardList,
        agents: Iterable[int] | None = None,
        *,
        ids: IdList | None = None,
        final: bool = False,
    ) -> bool:
        return await self._run(
            self.calls.reward(round, GivenRewards.checked(rewards, agents, ids, final))
        )

    async def learn(
        self,
        table: Any,
        *,
        context: str | Iterable[str] | None = None,
        action: str = "action",
        reward: str = "reward",
        categorical: str | Iterable[str] | None = None,
    ) -> int:
        columns = {"context": context, "action": action, "reward": reward}
        return await self._run(self.calls.learn(table, **columns, categorical=categorical))

    async def plan(self, *, agents: int | None = None, stay: float = 0.0) -> Plan:
        return await self._run(self.calls.plan(agents, stay))

    async def save(self, path: FilePath, *, rounds: bool = True) -> None:
        await self._run(self.calls.save(Path(path), rounds))

    async def configure(self, **changes: Any) -> None:
        await self._run(self.calls.configure(changes))

    async def actions_in(self, round: int) -> list[str]:
        return list((await self._run(self.calls.get(f"/rounds/{round}")))["actions"])

    async def info(self) -> Json:
        return await self._run(self.calls.get())

    async def policy(self, offset: int = 0, limit: int = 100) -> Json:
        return await self._run(self.calls.get("/policy", offset=offset, limit=limit))

    async def wire(self) -> Json:
        return await self._run(self.calls.get("/wire"))

    async def delete(self) -> None:
        await self._run(self.calls.delete())
