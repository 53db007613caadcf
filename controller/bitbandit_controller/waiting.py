"""Calls that wait for a round. They hold no thread, and are all answered from one piece of work."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from starlette.requests import Request

from bitbandit_protocol.errors import Unavailable, Unknown
from bitbandit_serving.workers import Workers

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")


class Waiting(Generic[Question, Answer]):
    """`answer` takes a bandit's name and distinct questions. `Unknown` for one means "not yet"."""

    def __init__(
        self,
        answer: Callable[[str, Sequence[Question]], Mapping[Question, Answer | Exception]],
        workers: Workers,
        stopping: asyncio.Event,
    ) -> None:
        self._answer, self._workers, self._stopping = answer, workers, stopping
        self._asked: dict[str, dict[asyncio.Future[Answer], Question]] = {}
        self._looking: dict[str, asyncio.Task[None]] = {}
        self._stale: set[str] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def round_came(self, name: str) -> None:
        """Any thread may call this."""
        if self._loop and name in self._asked:
            self._loop.call_soon_threadsafe(self._look, name)

    async def ask(self, name: str, question: Question, seconds: float, request: Request) -> Answer:
        if seconds:
            self._loop = asyncio.get_running_loop()
            future: asyncio.Future[Answer] = self._loop.create_future()
            self._asked.setdefault(name, {})[future] = question
            # A caller who has gone must not start a round's wait for rewards.
            ends = [
                asyncio.create_task(each) for each in (_hung_up(request), self._stopping.wait())
            ]
            self._look(name)
            awaited: list[asyncio.Future[Any]] = [future, *ends]
            try:
                done, _ = await asyncio.wait(
                    awaited, timeout=seconds, return_when="FIRST_COMPLETED"
                )
            finally:
                for task in ends:
                    task.cancel()
                del self._asked[name][future]
                if not self._asked[name]:
                    del self._asked[name]
            if future.done():
                return future.result()
            if done:
                raise Unavailable("the controller is stopping")
        found = (await self._workers.run(lambda: self._answer(name, [question]), name))[question]
        if isinstance(found, Exception):
            raise found
        return found

    def _look(self, name: str) -> None:
        self._stale.add(name)
        if name not in self._looking:
            self._looking[name] = asyncio.create_task(self._keep_looking(name))

    async def _keep_looking(self, name: str) -> None:
        while name in self._stale:
            self._stale.remove(name)
            asked = self._asked.get(name, {}).copy()
            questions = list(set(asked.values()))
            try:
                found = await self._workers.run(partial(self._answer, name, questions), name)
            except Exception as error:
                found = dict.fromkeys(questions, error)
            for future, question in asked.items():
                if future.done() or isinstance(answer := found[question], Unknown):
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
        del self._looking[name]


async def _hung_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
