"""A caller or a database that stops answering is not waited for."""

import asyncio

import pytest
import sqlalchemy as sa
from starlette.requests import Request

from bitbandit.relay import Relay
from bitbandit_protocol import limits
from bitbandit_protocol.errors import TimedOut
from bitbandit_serving.web.bodies import Body
from tests.postgres import throwaway_database
from tests.rig import assert_problem, eventually, running


class PausingRelay(Relay):
    """While paused it keeps connections open and passes nothing on, as a frozen server does."""

    paused = False

    def pass_on(self, data, sink, forward):
        eventually(lambda: not self.paused, 120)
        super().pass_on(data, sink, forward)


def test_an_upload_that_stalls_is_timed_out(monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_PAUSE_SECONDS", 0.05)
    chunks = [{"type": "http.request", "body": b"{", "more_body": True}]

    async def receive():
        return chunks.pop() if chunks else await asyncio.Future()

    with pytest.raises(TimedOut, match="no more of the body"):
        asyncio.run(Body.of(Request({"type": "http", "headers": []}, receive)))


def test_while_postgresql_is_paused_calls_get_503_and_health_answers(tmp_path):
    with (
        throwaway_database() as url,
        PausingRelay((address := sa.make_url(url)).port or 5432) as relay,
    ):
        relayed = address.set(host="127.0.0.1", port=relay.port).render_as_string(
            hide_password=False
        )
        with running(tmp_path, [f"--database-url={relayed}"]) as rig:
            rig.round(path := rig.create())
            relay.paused = True
            refused = rig.decision_maker.post(f"{path}/rounds", json={"contexts": [0]})
            assert_problem(refused, 503, "the database is not available")
            assert rig.show("/healthz") == {"status": "ok"}
            relay.paused = False
            eventually(lambda: rig.decision_maker.get(path).status_code == 200)
            assert rig.round(path)[0] == 2
