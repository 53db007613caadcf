"""Safe defaults: who may call, what stays secret, what is too large, and starting and stopping."""

import asyncio
import json
import shutil
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from bitbandit import Client, Unavailable
from bitbandit.cli.main import main
from bitbandit.processes import ServiceProcess, free_ports, local_url
from bitbandit.relay import Relay
from bitbandit_controller.store.endpoint import Controller
from bitbandit_decision_maker.service import decision_maker_server
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol import limits
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest import media
from bitbandit_serving.options import Options
from tests.rig import Rig, assert_problem, eventually

OPERATOR_KEY, AGENT_KEY, LINK_KEY, PASSWORD = SECRETS = [
    f"{whose}-0123456789abcdef" for whose in ("operator", "agent", "link", "database")
]
PEER_OPTIONS = {"decision-maker": "--controller-url", "controller": "--decision-maker-url"}

each_command = pytest.mark.parametrize("command", PEER_OPTIONS)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def refusal_of(tmp_path, capsys):
    """Why a command will not start. Its port is taken, so that it could never stay to serve."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        def start(command, *options):
            place = [f"--port={port}", f"--data-dir={tmp_path}"]
            with pytest.raises(SystemExit, match=r"^2$"):
                main([command, *place, f"{PEER_OPTIONS[command]}={local_url(port)}", *options])
            return capsys.readouterr().err

        yield start


@each_command
@pytest.mark.parametrize("keys", [[], [f"--api-key={AGENT_KEY}"], [f"--link-key={LINK_KEY}"]])
def test_listening_beyond_loopback_needs_both_keys(refusal_of, command, keys):
    assert "needs --api-key and --link-key" in refusal_of(command, "--host=0.0.0.0", *keys)


def test_both_keys_or_the_opt_out_allow_any_address_but_a_short_key_is_refused(refusal_of):
    for allowing in ({"api_key": AGENT_KEY, "link_key": LINK_KEY}, {"allow_keyless": True}):
        assert Options(1, Path(), {}, host="0.0.0.0", **allowing).host == "0.0.0.0"
    assert "at least 16 characters" in refusal_of("controller", "--api-key=short")


@each_command
def test_a_second_process_on_one_folder_is_refused(rig, refusal_of, command):
    folder = rig.controller_process.data_dir.with_name(command)
    assert f"another process is serving from {folder}" in refusal_of(
        command, f"--data-dir={folder}"
    )
    assert rig.round(rig.create())[0] == 1


@each_command
def test_a_database_of_a_newer_schema_is_refused_untouched(refusal_of, command, tmp_path):
    key = LinkKey(b"")
    end = Controller(tmp_path, key) if command == "controller" else DecisionMaker(tmp_path, [], key)
    end.database.close()
    file = tmp_path / f"{command}.sqlite"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE schema_stamp SET version = 999")
    before = file.read_bytes()
    assert "the database has schema 999" in refusal_of(command)
    assert file.read_bytes() == before
    assert {each.suffix for each in tmp_path.iterdir()} <= {".sqlite", ".lock"}


def test_a_missing_driver_is_named(refusal_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    url = f"postgresql://user@127.0.0.1:{free_ports(1)[0]}/bandits"
    assert "needs the psycopg driver" in refusal_of("decision-maker", f"--database-url={url}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://user:{password}@/bandits?host={folder}", "cannot be opened"),
        ("postgresql://user:first@{password}@/bandits?host={folder}", "%40"),
        ("postgresql://user:{password}/bandits?host={folder}", "must look like"),
        ("mysql://user:{password}@/bandits", "takes a PostgreSQL URL"),
    ],
)
def test_a_bad_database_url_is_refused_without_its_password(refusal_of, tmp_path, url, cause):
    # The folder has no server's socket in it.
    url = url.format(password=PASSWORD, folder=tmp_path)
    error = refusal_of("decision-maker", f"--database-url={url}")
    assert cause in error
    assert PASSWORD not in error


@each_command
def test_help_shows_no_secret_from_the_environment(command, monkeypatch, capsys):
    monkeypatch.setenv("BITBANDIT_API_KEY", OPERATOR_KEY)
    monkeypatch.setenv("BITBANDIT_LINK_KEY", LINK_KEY)
    monkeypatch.setenv("BITBANDIT_DATABASE_URL", f"postgresql://user:{PASSWORD}@/bandits")
    with pytest.raises(SystemExit, match=r"^0$"):
        main([command, "--help"])
    shown = capsys.readouterr().out
    assert "BITBANDIT_API_KEY" in shown
    assert [secret for secret in SECRETS if secret in shown] == []


def test_another_sites_page_cannot_drive_a_keyless_service(rig):
    path = rig.create()
    for client in (rig.decision_maker, rig.controller):
        own = str(client.base_url).rstrip("/")
        assert client.get(path, headers={"Origin": own}).status_code == 200
        assert client.get(path, headers={"Host": "localhost:1"}).status_code == 200
        for method, url in (("GET", path), ("DELETE", path), ("POST", "/l")):
            for origin in ("https://elsewhere.example", "null", "http://127.0.0.1:1"):
                reply = client.request(method, url, headers={"Origin": origin})
                assert_problem(reply, 403, "Origin")
            rebound = {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}
            assert_problem(client.request(method, url, headers=rebound), 403, "Host")
    assert rig.show(path)["rounds"] == 0


@pytest.mark.parametrize(
    ("host", "origin"), [("127.0.0.1", "https://elsewhere.example"), ("elsewhere.example", None)]
)
def test_another_sites_page_cannot_open_the_links_websocket(rig, host, origin):
    port = rig.controller_process.port
    with (
        socket.create_connection(("127.0.0.1", port)) as sock,
        pytest.raises(InvalidStatus, match="403"),
    ):
        connect(f"ws://{host}:{port}/l", sock=sock, origin=origin, proxy=None)


def test_concurrent_retries_of_one_key_make_one_round(rig):
    path, key = rig.create(), {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(12) as clients:
        replies = list(clients.map(lambda _: rig.decide(path, [1, 2, 3], headers=key), range(24)))
    assert replies == [replies[0]] * 24
    assert (replies[0]["round"], rig.show(path)["rounds"]) == (1, 1)
    assert "another body" in rig.decide(path, [3, 2, 1], 422, headers=key)["detail"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture(scope="module", params=["http", "websocket"])
def locked(request, tmp_path_factory, certificate):
    """Both services with keys and TLS. The clients hold the right keys."""
    folder, ports, (cert, key) = tmp_path_factory.mktemp("locked"), free_ports(2), certificate
    common = [f"--link-key={LINK_KEY}", f"--tls-cert={cert}", f"--tls-key={key}"]
    common.append(f"--tls-ca={cert}")
    own = [f"--api-key={OPERATOR_KEY}", f"--link={request.param}"], [f"--api-key={AGENT_KEY}"]
    with ExitStack() as running:
        relays, services = [running.enter_context(Relay(port)) for port in ports], []
        for command, port, relay, more in zip(PEER_OPTIONS, ports, relays[::-1], own, strict=True):
            options = [f"{PEER_OPTIONS[command]}=https://127.0.0.1:{relay.port}", *common, *more]
            services.append(ServiceProcess(command, port, folder / command, options))
            running.callback(services[-1].stop)
        rig, trust = Rig(services, relays), ssl.create_default_context(cafile=cert)
        rig.decision_maker, rig.controller = (
            running.enter_context(
                httpx.Client(
                    base_url=f"https://127.0.0.1:{port}",
                    headers=bearer(api_key),
                    verify=trust,
                    timeout=60,
                )
            )
            for port, api_key in zip(ports, (OPERATOR_KEY, AGENT_KEY), strict=True)
        )
        for service in services:
            service.wait_until_ready()
        yield rig


def test_under_tls_the_meter_still_equals_the_relay(locked):
    path = locked.create()
    for _ in range(3):
        number, actions, _ = locked.round(path)
        assert locked.show(f"{path}/rounds/{number}")["actions"] == actions
    assert locked.show(path)["rewards_counted"] == 60
    eventually(lambda: locked.metered() == locked.relayed(), seconds=5)
    # The controller's certificate alone is larger than this.
    assert locked.metered()[1] > 300
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{locked.controller_process.url}/healthz")


def test_the_client_plays_under_tls_and_only_if_it_trusts_the_certificate(locked, certificate):
    urls = [str(each.base_url) for each in (locked.decision_maker, locked.controller)]
    keys = {"api_key": OPERATOR_KEY, "agent_key": AGENT_KEY, "patience_seconds": 0}
    trust = ssl.create_default_context(cafile=certificate[0])
    with Client(*urls, verify=trust, **keys) as client:
        bandit = client.create("by-tls", actions=range(4), bits_per_agent=1)
        bandit.reward(bandit.decide(range(20_000)).round, [1] * 20_000)
    assert locked.show("/v1/bandits/by-tls")["rewards_counted"] == 20_000
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        Client(*urls, **keys).bandits()


def test_each_key_works_only_at_its_own_service(locked):
    path = locked.create()
    for client, own in ((locked.decision_maker, OPERATOR_KEY), (locked.controller, AGENT_KEY)):
        for key in (*SECRETS, own[:-1]):
            reply = client.get(path, headers=bearer(key))
            assert reply.status_code == (200 if key == own else 401)
        for url, status in ((path, 401), ("/v1/link", 401), ("/healthz", 200)):
            del (keyless := client.build_request("GET", url)).headers["Authorization"]
            assert client.send(keyless).status_code == status


def test_a_frame_needs_the_link_keys_tag_whatever_the_api_key(locked):
    locked.round(path := locked.create())
    frame = bytes.fromhex(locked.show(f"{path}/rounds/1")["frame_hex"])
    assert locked.controller.post("/v1/frames", content=frame).status_code == 204
    altered = frame[:-1] + bytes([frame[-1] ^ 1])
    assert_problem(locked.controller.post("/v1/frames", content=altered), 401, "tag")


def test_sigterm_stops_cleanly_and_neither_logs_nor_replies_hold_a_secret(locked):
    path = locked.create()
    locked.round(path)
    said = []
    for client in (locked.decision_maker, locked.controller):
        for url in (path, f"{path}/rounds/1", "/v1/link", "/v1/wire", "/openapi.json", "/metrics"):
            for headers in ({}, bearer(LINK_KEY)):
                reply = client.get(url, headers=headers)
                said.append(f"{reply.headers.raw} {reply.text}")
        client.close()
    for service in (locked.decision_maker_process, locked.controller_process):
        service.process.terminate()
        # The server raises the signal again once it has finished.
        assert service.process.wait(5) in (0, -signal.SIGTERM)
        said.append(log := service.log.read_text())
        lines = [json.loads(line) for line in log.splitlines()]
        assert all({"time", "level", "logger", "event"} <= line.keys() for line in lines)
        assert (lines[0]["event"], lines[-1]["event"]) == ("serving", "stopped")
        assert [line for line in lines if line["level"] == "error"] == []
        assert list(service.data_dir.glob("*-wal")) == []
    assert [secret for secret in SECRETS if secret in "".join(said)] == []


@contextmanager
def quickly():
    start = time.monotonic()
    yield
    assert time.monotonic() - start < 5


@pytest.fixture
def alone(tmp_path):
    """A decision maker in this process, with no controller, and a bandit `b` of two actions."""
    server = decision_maker_server(Options(0, tmp_path, {}))

    async def answer(request):
        reply = await httpx.ASGITransport(server.app).handle_async_request(request)
        return httpx.Response(reply.status_code, headers=reply.headers, content=await reply.aread())

    with closing(server.end.database), closing(server.workers), asyncio.Runner() as loop:
        transport = httpx.MockTransport(lambda request: loop.run(answer(request)))
        client = httpx.Client(base_url="http://localhost", transport=transport)
        assert create(client, name="b").status_code == 201
        yield client


def create(client, **settings):
    body = {"name": "new", "actions": ["x", "y"], "bits_per_agent": 1, "learner": "thompson"}
    return client.post("/v1/bandits", json=body | settings)


def decide(client, contexts, name="b"):
    return client.post(f"/v1/bandits/{name}/rounds", json={"contexts": contexts})


@pytest.mark.parametrize(
    ("setting", "most", "of_size"),
    [
        ("actions", limits.MAX_ACTIONS, lambda size: list(range(size))),
        ("actions", limits.MAX_NAME_CHARACTERS, lambda size: ["x" * size]),
        ("name", limits.MAX_BANDIT_NAME_CHARACTERS, lambda size: "x" * size),
        ("bits_per_agent", limits.MAX_BITS_PER_AGENT, lambda size: size),
    ],
)
def test_a_setting_may_reach_its_limit_and_not_pass_it(alone, setting, most, of_size):
    with quickly():
        assert_problem(create(alone, **{setting: of_size(most + 1)}), 422, str(most))
    assert create(alone, **{setting: of_size(most)}).status_code == 201


def test_rounds_and_rewards_past_their_limits_are_refused_and_change_nothing(alone):
    assert create(alone, learner="linear", reward_model="gaussian").status_code == 201
    assert decide(alone, ["first"], "new").status_code == 202
    crowd = media.array_bytes(np.zeros(limits.MAX_AGENTS + 1, np.uint8))
    wide = {f"f{n}": 1 for n in range(limits.MAX_FEATURES + 1)}
    path = "/v1/bandits/new/rounds"
    for url, body, cause in (
        (path, {"contexts": [0] * (limits.MAX_AGENTS + 1)}, limits.MAX_AGENTS),
        (path, {"contexts": ["x" * (limits.MAX_NAME_CHARACTERS + 1)]}, limits.MAX_NAME_CHARACTERS),
        (path, {"contexts": [wide]}, limits.MAX_FEATURES),
        (path, {"contexts": [{"f": 2 * limits.MAX_FEATURE_MAGNITUDE}]}, "1e+100"),
        (path, {"contexts": [{"f": f"c{n}"} for n in range(limits.MAX_TERMS)]}, "511 numeric"),
        (f"{path}/1/rewards", {"rewards": [2 * limits.MAX_REWARD_MAGNITUDE]}, "1e+100"),
        (f"{path}/{limits.MAX_ROUND + 1}/rewards", {"rewards": [1]}, limits.MAX_ROUND),
    ):
        with quickly():
            assert_problem(alone.post(url, json=body), 422, str(cause))
    reply = alone.post(path, content=crowd, headers={"Content-Type": media.ARRAY_TYPE})
    assert_problem(reply, 422, str(limits.MAX_AGENTS))
    reply = alone.post(path, content=b"[" * 7_000_000, headers={"Content-Type": media.JSON_TYPE})
    assert_problem(reply, 413, "values")
    shown = alone.get("/v1/bandits/new").json()
    assert (shown["rounds"], shown["rewards_counted"]) == (1, 0)


@pytest.mark.parametrize(("limit", "value"), [("MAX_CONTEXTS", 3), ("MAX_CELLS", 6)])
def test_contexts_are_limited_and_known_ones_go_on(alone, monkeypatch, limit, value):
    monkeypatch.setattr(f"bitbandit_decision_maker.learning.tabular.{limit}", value)
    assert decide(alone, [1, 2, 3]).status_code == 202
    alone.post("/v1/bandits/b/rounds/1/rewards", json={"rewards": [1, 0, 1]}).raise_for_status()
    assert_problem(decide(alone, [4]), 422, "at most 3 contexts")
    assert decide(alone, [3, 1]).json()["round"] == 2


def test_bandits_are_limited_and_deleting_one_makes_room(alone, monkeypatch):
    monkeypatch.setattr("bitbandit_decision_maker.store.bandit_store.MAX_BANDITS", 1)
    assert_problem(create(alone), 422, "limit")
    assert alone.delete("/v1/bandits/b").status_code == 204
    assert create(alone).status_code == 201


def test_a_full_queue_is_503_and_makes_no_round(alone, monkeypatch):
    # The set-up frame takes one place.
    monkeypatch.setattr("bitbandit_serving.storage.outbox.MAX_QUEUED", 3)
    assert [decide(alone, [1]).status_code for _ in range(2)] == [202, 202]
    assert_problem(reply := decide(alone, [1]), 503, "3 messages already wait")
    assert reply.headers["Retry-After"] == "1"
    assert alone.get("/v1/bandits/b").json()["rounds"] == 2


def test_a_body_of_unstated_length_is_cut_off_at_the_limit(alone, monkeypatch):
    monkeypatch.setattr("bitbandit_decision_maker.api.logs.MAX_IMPORT_BYTES", 100)
    reply = alone.post("/v1/bandits/b/imports", content=iter([b" " * 60] * 2))
    assert "content-length" not in reply.request.headers
    assert_problem(reply, 413, "100 bytes")


@pytest.mark.parametrize(
    ("service", "url", "most"),
    [
        ("decision_maker_process", "/v1/bandits/b/rounds", limits.MAX_BODY_BYTES),
        ("decision_maker_process", "/v1/bandits/b/imports", limits.MAX_IMPORT_BYTES),
        ("controller_process", "/v1/bandits/b/rounds/1/rewards", limits.MAX_BODY_BYTES),
        ("controller_process", "/v1/frames", limits.MAX_BODY_BYTES),
    ],
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(rig, service, url, most):
    head = f"POST {url} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {most + 1}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", getattr(rig, service).port), timeout=5) as sock:
        sock.sendall(head.encode())
        assert sock.recv(4096).startswith(b"HTTP/1.1 413")
