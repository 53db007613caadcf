"""Other people's clients, proxies and machines, with the real programs where they install."""

import asyncio
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from bitbandit import AsyncClient, Client
from bitbandit.processes import ServiceProcess, free_ports, local_url
from bitbandit_protocol.errors import Invalid
from bitbandit_serving.options import Options
from bitbandit_serving.storage.database import Database
from bitbandit_serving.storage.schema import Schema
from tests.browser import open_page
from tests.data import ROOT
from tests.postgres import throwaway_database
from tests.programs import nginx, output_of, pgbouncer, program
from tests.rig import assert_problem, running

KEY = "ключ-clé-0123456789"
# The browser resolves this name to loopback, yet treats it as any site on plain HTTP.
SITE = "bandits.test"
SETTINGS = {"actions": ["a", "b"], "bits_per_agent": 1, "learner": "thompson"}


def urls(rig):
    return rig.decision_maker_process.url, rig.controller_process.url


@pytest.fixture(scope="module")
def proxy_port():
    return free_ports(1)[0]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, proxy_port):
    options = [f"--api-key={KEY}", f"--allowed-hosts={SITE}:{proxy_port}"]
    with running(tmp_path_factory.mktemp("keyed"), options, options) as rig:
        for client in (rig.decision_maker, rig.controller):
            client.headers = {"Authorization": f"Bearer {KEY}".encode()}
        yield rig


def posts_of_a_round(rig, name):
    bandits, at_controller = (f"{url}/v1/bandits" for url in urls(rig))
    return {
        bandits: json.dumps({"name": name, **SETTINGS}),
        f"{bandits}/{name}/rounds": json.dumps({"contexts": [1] * 30_000}),
        f"{at_controller}/{name}/rounds/1/rewards": json.dumps({"rewards": [1] * 30_000}),
    }


def play(client, name):
    bandit = client.create(name, **SETTINGS)
    assert bandit.reward(bandit.decide(["x", "y"]).round, [1, 0])
    return bandit


def test_javas_default_client_plays_a_round(rig):
    words = [word for post in posts_of_a_round(rig, "java").items() for word in post]
    statuses = output_of(program("java"), Path(__file__).with_name("Post.java"), *words)
    assert statuses.split() == ["201", "201", "200"]
    assert "upgrade" not in rig.decision_maker_process.log.read_text()


@pytest.mark.parametrize(
    "options",
    [
        ["--http2"],
        ["--http2", "-HTransfer-Encoding: chunked"],
        ["--http2", "-HExpect: 100-continue"],
        ["-HConnection: Upgrade", "-HUpgrade: TLS/1.2"],
        ["--http1.0"],
    ],
    ids=" ".join,
)
def test_curl_plays_a_round(rig, options):
    curl = [program("curl"), "-sS", "-o/dev/null", "-w%{http_code}", *options]
    statuses = [
        output_of(*curl, "-HContent-Type: application/json", "-d", body, url)
        for url, body in posts_of_a_round(rig, "curl").items()
    ]
    assert rig.show("/v1/bandits/curl")["reward_sum"] == 30_000
    rig.decision_maker.delete("/v1/bandits/curl")
    assert statuses == ["201", "201", "200"]


def documented_server(port, decision_maker_url, controller_url):
    (block,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/platforms.md").read_text(), re.S)
    local = {"8080": f"127.0.0.1:{port}", "8000": decision_maker_url, "8001": controller_url}
    return re.sub(r"(?:http://127.0.0.1:)?(80\d\d)", lambda found: local[found[1]], block)


def bare_server(port, decision_maker_url, _):
    return (
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {decision_maker_url}; }} }}"
    )


@pytest.mark.parametrize(
    ("server", "host", "prefix", "is_listed"),
    [
        (documented_server, SITE, "/bandits", False),
        (bare_server, "127.0.0.1", "", False),
        (bare_server, SITE, "", True),
    ],
)
def test_the_dashboard_and_the_docs_work_behind_nginx(
    keyed, proxy_port, tmp_path, server, host, prefix, is_listed
):
    port = proxy_port if is_listed else free_ports(1)[0]
    url, path = f"http://{host}:{port}{prefix}/", keyed.create()
    keyed.round(path)
    with (
        nginx(tmp_path, server(port, *urls(keyed)), port),
        open_page(f"{url}#{path.rpartition('/')[2]}", loopback_name=SITE) as page,
    ):
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        expect(page.locator("#rounds")).to_have_text("1", timeout=30_000)

        page.get_by_text("REST API").click()
        page.locator(".auth-wrapper .authorize").wait_for()
        call = page.locator(".opblock-post", has=page.locator('[data-path="/v1/bandits"]'))
        call.locator(".opblock-summary-control").click()
        call.get_by_text("Try it out").click()
        with page.expect_response(f"{url}v1/bandits") as reply:
            call.get_by_text("Execute").click()
        # It passed the check of its origin, and lacks only the key.
        assert reply.value.status == 401
        assert not page.faults
        assert [asked for asked in page.asked if not asked.startswith(url)] == []


def test_only_a_pages_own_site_or_a_listed_one_may_call(keyed, proxy_port):
    def status(origin, path="/v1/bandits", **headers):
        return keyed.decision_maker.get(path, headers={"Origin": origin, **headers}).status_code

    assert status(f"http://{SITE}:{proxy_port}") == 200
    assert status(f"http://{SITE}") == status(f"http://{SITE}:1") == status("null") == 403
    for relation, expected in (("same-origin", 200), ("same-site", 403), ("cross-site", 403)):
        assert status("https://other.test", **{"Sec-Fetch-Site": relation}) == expected
    assert status("http://other.test", "/assets/dashboard.js") == 200


@pytest.mark.parametrize("link", ["http", "websocket"])
def test_the_client_and_the_link_work_through_the_documented_nginx(tmp_path, link, set_variable):
    port, closed, *ports = free_ports(4)
    # Neither the client nor the link may use these.
    set_variable("HTTP_PROXY", local_url(closed))
    set_variable("ALL_PROXY", f"socks5://127.0.0.1:{closed}")
    first, second = (f"{local_url(port)}/{prefix}" for prefix in ("bandits", "agents"))
    with nginx(tmp_path, documented_server(port, *map(local_url, ports)), port):
        options = [f"--controller-url={second}", f"--link={link}"]
        services = [
            ServiceProcess("decision-maker", ports[0], tmp_path / "first", options),
            ServiceProcess(
                "controller", ports[1], tmp_path / "second", [f"--decision-maker-url={first}"]
            ),
        ]
        try:
            for service in services:
                service.wait_until_ready()
            with Client(first, second) as client:
                # Over nginx's default limit of a megabyte.
                assert len(play(client, "ads").decide(["a-long-name"] * 100_000).actions) == 100_000
                redirected = client.http.get(f"{first}/v1/bandits/", follow_redirects=True)
                assert redirected.json()[0]["rounds"] == 2
        finally:
            for service in services:
                service.stop()


@contextmanager
def http_proxy():
    """Its URL, and what it was asked for. It passes nothing on."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"[]")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield local_url(server.server_port), asked
        finally:
            server.shutdown()


@pytest.fixture
def set_variable(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST"])
@pytest.mark.parametrize(
    ("variable", "scheme"),
    [
        ("HTTP_PROXY", "http"),
        ("http_proxy", "http"),
        ("ALL_PROXY", "socks5"),
        ("all_proxy", "socks"),
    ],
)
def test_the_clients_call_loopback_directly(rig, set_variable, host, variable, scheme):
    set_variable(variable, f"{scheme}://127.0.0.1:{free_ports(1)[0]}")
    addresses = [url.replace("127.0.0.1", host) for url in urls(rig)]
    with Client(*addresses, patience_seconds=0) as client:
        play(client, "direct")

    async def delete():
        async with AsyncClient(*addresses, patience_seconds=0) as client:
            await client.bandit("direct").delete()

    asyncio.run(delete())


def test_only_other_machines_are_called_through_the_proxy(rig, set_variable):
    with http_proxy() as (proxy, asked):
        set_variable("HTTP_PROXY", proxy)
        with Client(f"http://{SITE}", urls(rig)[1]) as client:
            assert client.bandits() == []
            assert client.http.get(f"{urls(rig)[1]}/healthz").json() == {"status": "ok"}
        assert asked == [f"http://{SITE}/v1/bandits"]
        set_variable("ALL_PROXY", proxy.replace("http", "socks"))
        with pytest.raises(Invalid, match="proxy settings"):
            Client(f"http://{SITE}").bandits()


def test_a_kernel_runs_where_no_folder_can_be_written(tmp_path):
    # Permissions do not stop root, but no one can make a folder where a file is.
    (file := tmp_path / "__pycache__").touch()
    (tmp_path / "main.py").write_text(
        "from bitbandit_decision_maker.kernels import kernel\n"
        "double = kernel(lambda number: 2 * number)\n"
        "print(double(21), len(double.signatures), double.stats.cache_path)"
    )
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(file))
    shown = output_of(sys.executable, tmp_path / "main.py", env=os.environ | places)
    assert shown.split() == ["42", "1", "None"]


def test_sqlite_asks_macos_to_reach_the_disk(tmp_path):
    with (
        closing(Database(Schema("service", sa.MetaData(), []), tmp_path)) as database,
        database.transaction() as transaction,
    ):
        assert transaction.value(sa.text("PRAGMA fullfsync")) == 1


def test_the_bearer_scheme_is_read_in_any_case_and_the_key_exactly(keyed):
    def status(header):
        reply = keyed.controller.get("/metrics", headers={"Authorization": header.encode()})
        return reply.status_code

    assert {status(f"{scheme} {KEY}") for scheme in ("bearer", "BEARER", "Bearer  ")} == {200}
    wrong = (f"Bearer {KEY.upper()}", f"Basic {KEY}", f"Bearer{KEY}", KEY, "Bearer")
    assert set(map(status, wrong)) == {401}


def test_the_clients_keys_need_not_be_ascii(keyed, tmp_path):
    with Client(*urls(keyed), api_key=KEY, agent_key=KEY) as client:
        bandit = play(client, "letters")
        keys = ["заказ-1", "заказ-1", "заказ-2", "voilà", "voilà"]
        assert [bandit.decide([1], idempotency_key=key).round for key in keys] == [2, 2, 3, 4, 4]
        for key in ("two\nlines", " padded", "\ud800"):
            with pytest.raises(Invalid, match="Idempotency-Key must be"):
                bandit.decide([1], idempotency_key=key)
    backup = ["backup", tmp_path / "saved", f"--url={urls(keyed)[0]}", f"--api-key={KEY}"]
    assert "Wrote" in output_of(sys.executable, "-m", "bitbandit", *backup)


def test_a_service_refuses_a_key_that_no_caller_could_send(tmp_path):
    with pytest.raises(Invalid, match="--api-key must be"):
        Options(1, tmp_path, {}, api_key=f"{KEY}\n")


@pytest.mark.parametrize("keys", [('"k"', "k"), ("k", '"k"')])
def test_an_idempotency_key_is_the_same_in_quotes(rig, keys):
    path = rig.create()
    assert [rig.decide(path, [1], headers={"Idempotency-Key": k})["round"] for k in keys] == [1, 1]


def test_probabilities_take_contexts_as_a_round_does(rig):
    path, wide = rig.create(bits_per_agent=8), {"b": "x" * 200, "a": "y" * 200}
    contexts = [7, wide] * 100
    for _ in range(3):
        number = rig.decide(path, contexts)["round"]
        pairs = zip(rig.actions(path, number), "ab" * 100, strict=True)
        rig.reward(path, number, [int(action == best) for action, best in pairs])

    def ask(*contexts):
        return rig.decision_maker.post(f"{path}/probabilities", json={"contexts": contexts})

    name = json.dumps(wide, sort_keys=True, separators=(",", ":"))
    for asked, best in (([7, 7], [0, 0]), ([wide], [1]), (["7", wide, 7, name], [0, 1, 0, 1])):
        rows = ask(*asked).json()["probabilities"]
        assert [row.index(max(row)) for row in rows] == best
        assert min(map(max, rows)) > 0.9
    for bad in (1.5, None, True, [1]):
        assert_problem(ask("x", bad), 422, "contexts[1]")


def test_promtool_finds_nothing_wrong_with_the_metrics(rig):
    rig.round(rig.create())
    for client in (rig.decision_maker, rig.controller):
        text = client.get("/metrics").text
        assert output_of(program("promtool"), "check", "metrics", input=text) == ""


def test_rounds_are_delivered_through_pgbouncer_in_transaction_mode(tmp_path):
    (port,) = free_ports(1)
    with throwaway_database() as url, pgbouncer(tmp_path, sa.make_url(url), port):
        pooled = sa.make_url(url).set(host="127.0.0.1", port=port)
        with running(tmp_path, [f"--database-url={pooled}"]) as rig, ThreadPoolExecutor(4) as pool:
            paths = [rig.create() for _ in range(4)]
            list(pool.map(lambda path: [rig.round(path) for _ in range(10)], paths))
            assert [rig.show(path)["rewards_counted"] for path in paths] == [200] * 4
