"""The dashboard's simulated bandit. Its frames and reports cross the real link."""

import asyncio
import itertools
import time
from functools import partial

from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker, Played
from bitbandit_protocol.errors import Refusal, Unknown
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.simulated_world import CONTEXTS, contexts_of
from bitbandit_serving.web.server import Server

_AGENTS = 400
_PAUSE_SECONDS = 0.25
_RUNNING_SECONDS = 120
_SETTINGS = {
    "actions": [f"steer {each}" for each in CONTEXTS],
    "scheme": "trellis",
    "keep_rounds": 1000,
    "simulated": True,
}


class Simulation:
    def __init__(self, server: Server, end: DecisionMaker) -> None:
        self._server, self._end = server, end
        self._task: asyncio.Task[None] | None = None
        self._name, self._stops_at = "", 0.0

    def seconds_left(self, name: str) -> float:
        is_running = name == self._name and self._task and not self._task.done()
        return max(0.0, self._stops_at - time.monotonic()) if is_running else 0.0

    async def start(self, bits_per_agent: float) -> str:
        """Or change its budget, and let it run for longer. Returns its bandit's name."""
        self._name = await self._server.workers.run(
            partial(self._prepare, bits_per_agent), Simulation
        )
        self._stops_at = time.monotonic() + _RUNNING_SECONDS
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._play())
        return self._name

    def stop(self) -> None:
        self._stops_at = 0.0

    def _prepare(self, bits_per_agent: float) -> str:
        """A user's own bandit may have the name, and is left alone."""
        end, budget = self._end, {"bits_per_agent": bits_per_agent}
        for name in itertools.chain(["simulated"], (f"simulated-{n}" for n in itertools.count(2))):
            try:
                with end.store.open(name) as session:
                    is_ours = session.bandit.settings.simulated
            except Unknown:
                end.create(name, Settings.checked(_SETTINGS | budget), time.time())
                break
            if is_ours:
                end.configure(name, budget)
                break
        return name

    def _decide(self) -> Played:
        with self._end.store.open(self._name) as session:
            settings, number = session.bandit.settings, session.bandit.next_round
        if not settings.simulated:
            raise Unknown("the simulated bandit was replaced")
        contexts = [CONTEXTS[each] for each in contexts_of(settings.seed or 0, number, _AGENTS)]
        request = RoundRequest.checked(contexts, None, self._end.sites.fixed[0])
        return self._end.decide(self._name, request, None, time.time())

    async def _play(self) -> None:
        """It also stops if a round cannot be delivered, so that it fills no queue."""
        server = self._server
        while time.monotonic() < self._stops_at and not server.stopping.is_set():
            try:
                entry = (await server.workers.run(self._decide, self._name)).entry
                if not (entry and await server.courier.deliver(entry)):
                    return
            except Refusal:
                return
            await asyncio.sleep(_PAUSE_SECONDS)
