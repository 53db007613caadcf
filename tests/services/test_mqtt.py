"""Both services through a real broker, and sites that come and go."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest
from paho.mqtt import publish

from bitbandit import Client, Invalid, Unavailable
from bitbandit_controller.served_round import ServedRound
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Unauthorized
from bitbandit_protocol.link.tags import LinkKey, binding
from bitbandit_protocol.rest.settings import Settings
from bitbandit_serving.link.broker import BrokerAddress
from bitbandit_serving.link.signals import answer_in, receipt
from bitbandit_serving.storage.outbox import Lane
from tests.broker import Mosquitto, service, through_broker
from tests.rig import assert_problem, eventually, kill, restart

KEY = "0123456789abcdef"


def is_linked(rig):
    return rig.show("/v1/sites")[0]["fault"] is None


@pytest.fixture(scope="module")
def brokered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mqtt")
    with through_broker(folder, broker := Mosquitto(folder)) as rig:
        eventually(lambda: is_linked(rig))
        yield rig, broker


def socket_bytes(client):
    lines = client.get("/metrics").text.splitlines()
    return sum(
        float(each.split()[-1]) for each in lines if each.startswith("bitbandit_socket_bytes_total")
    )


def test_a_round_takes_at_most_110_bytes_and_the_meter_equals_a_relay(brokered):
    rig, _ = brokered
    path, relays = (
        rig.create(actions=[*"abcdefghijklmnop"], bits_per_agent=2),
        (rig.to_decision_maker, rig.to_controller),
    )
    rig.round(path, 100)
    before = socket_bytes(rig.controller)
    for _ in range(20):
        number = rig.decide(path, [(7 * n + time.time_ns()) % 16 for n in range(100)])["round"]
        assert rig.reward(path, number, [n % 3 % 2 for n in range(100)]).status_code == 200
    assert 80 < (socket_bytes(rig.controller) - before) / 20 <= 110
    relayed = [relay.forward_bytes + relay.backward_bytes for relay in relays]
    assert [sum(rig.metered()), socket_bytes(rig.controller)] == relayed


def test_nothing_is_lost_or_doubled_while_each_part_is_killed(brokered):
    rig, broker = brokered
    urls, served, playing = (rig.decision_maker_process.url, rig.controller_process.url), {}, True

    def insist(call):
        while True:
            with suppress(Unavailable):
                return call()

    def play():
        while playing:
            key = str(len(served))
            decision = insist(lambda k=key: bandit.decide([1, 2, 3], idempotency_key=k))
            insist(lambda d=decision: bandit.reward(d.round, [1, 0, 1]))
            served[decision.round] = decision.actions

    def restart_broker():
        broker.kill()
        broker.start()

    def lose_reply():
        rig.to_controller.lose_next_reply = True

    blows = [restart_broker, rig.to_controller.cut, rig.to_decision_maker.cut, lose_reply]
    blows += [
        lambda p=each: (kill(p), restart(p))
        for each in (rig.controller_process, rig.decision_maker_process)
    ]
    with Client(*urls) as client, ThreadPoolExecutor() as threads:
        bandit = client.create("killed", actions=[*"abcd"], bits_per_agent=2)
        player = threads.submit(play)
        try:
            for blow in blows:
                blow()
                goal = len(served) + 5
                eventually(lambda goal=goal: len(served) >= goal or player.done())
        finally:
            playing = False
        player.result()
        eventually(lambda: bandit.info()["rewards_counted"] >= 3 * len(served))
        info = bandit.info()
        assert (info["rounds"], info["rewards_counted"], info["reward_sum"]) == tuple(
            each * len(served) for each in (1, 3, 2)
        )
        assert all(bandit.actions_in(number) == actions for number, actions in served.items())


def test_rounds_that_waited_out_an_outage_show_their_age(brokered):
    rig, _ = brokered
    path = rig.create()
    kill(rig.controller_process)
    eventually(lambda: not is_linked(rig))
    decided_at = time.time()
    rig.decide(path, [1, 2], status=202)
    assert rig.show("/v1/sites")[0]["queued"] == 1
    time.sleep(1)
    restart(rig.controller_process)
    latest = rig.controller.get(f"{path}/rounds/latest?wait=20").json()
    assert latest["age_seconds"] == pytest.approx(time.time() - decided_at, abs=0.9)


def test_two_controllers_of_one_site_stop_pushing_each_other_out(tmp_path):
    url = f"mqtt://127.0.0.1:{(broker := Mosquitto(tmp_path)).port}"
    with (
        service("controller", tmp_path / "a", url) as a,
        service("controller", tmp_path / "b", url) as b,
    ):
        eventually(lambda: "the same --site" in a.log.read_text() + b.log.read_text())
    broker.kill()


def test_tls_a_login_and_a_key_for_each_site(tmp_path):
    cert, key, users = (tmp_path / name for name in ("cert.pem", "key.pem", "users"))
    subprocess.run(
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {key} "
        f"-out {cert} -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 && "
        f"mosquitto_passwd -c -b {users} field p@ss",
        shell=True, check=True, capture_output=True,
    )  # fmt: skip
    broker = Mosquitto(tmp_path, f"certfile {cert}", f"keyfile {key}", f"password_file {users}")
    url, trust = "mqtts://field:p%40ss@127.0.0.1:{}/fleet/a", f"--tls-ca={cert}"
    direct = url.format(broker.port)
    with through_broker(tmp_path, broker, url, [trust, f"--link-key={KEY}"]) as rig:
        site = rig.decision_maker.put("/v1/sites/north").json()
        assert (
            rig.decision_maker.put("/v1/sites/north").json()
            == site
            != rig.decision_maker.put("/v1/sites/south").json()
        )
        own = trust, f"--link-key={site['link_key']}"
        with (
            service("controller", tmp_path / "north", direct, "--site=north", *own) as north,
            service("controller", tmp_path / "fake", direct, "--site=south", *own) as fake,
            service("controller", tmp_path / "out", direct.replace("p%40", "x"), *own) as out,
        ):
            for each in (north, fake, out):
                each.wait_until_ready()

            def faults():
                return {each["name"]: each["fault"] for each in rig.show("/v1/sites")}

            eventually(lambda: "another link key" in faults()["south"] and not faults()["north"])
            rig.round(path := rig.create())
            for name, status in (("north", 201), ("south", 202)):
                rig.decide(path, [1, 2], status, params={"controller": name})
            assert (
                httpx.post(
                    f"{north.url}{path}/rounds/2/rewards", json={"rewards": [1, 1]}
                ).status_code
                == 200
            )
            assert httpx.get(f"{fake.url}{path}/rounds/3").status_code == 404
            assert "Not authorized" in httpx.get(f"{out.url}/v1/link").text
            assert "p@ss" not in north.log.read_text()
            login = {
                "auth": {"username": "field", "password": "p@ss"},
                "tls": {"ca_certs": str(cert)},
            }
            junk = [
                (f"fleet/a/{name}/up", data)
                for name in ("north", "new")
                for data in (b"\x88", b"\0", b"\xc2")
            ]
            publish.multiple(junk, "127.0.0.1", broker.port, **login)
            rig.decide(path, [1, 2], params={"controller": "north"})

            assert rig.decision_maker.delete("/v1/sites/south").status_code == 204
            assert faults() == {"default": None, "north": None}
            assert rig.show(f"{path}/rounds/3")["delivered"] is False
            assert "south" not in rig.show("/v1/link")["peers"]
            reply = rig.decision_maker.post(
                f"{path}/rounds?controller=south", json={"contexts": [1]}
            )
            assert_problem(reply, 422, "must be one of the sites")
        relay = rig.to_controller
        assert socket_bytes(rig.controller) == relay.forward_bytes + relay.backward_bytes


@pytest.mark.parametrize("secret", [KEY.encode(), b""])
def test_a_site_cannot_report_for_another(tmp_path, secret):
    end = DecisionMaker(tmp_path, [], LinkKey(secret))
    for name in ("north", "south"):
        end.sites.put(name, None)
    end.create("b", Settings(actions=["a"], bits_per_agent=1), 0)
    record = end.decide("b", RoundRequest.checked([1], None, "north"), None, 0).record
    while entry := end.next_entry(lane := Lane("north", 0)):
        end.next_entry(lane, entry)
    (report,) = ServedRound(1, record.setup, record.frame, record.actions).report(np.ones(1))

    def send(signer, sender):
        end.receive(end.key_for(signer).seal(report, binding(record.setup, 1)), 0, sender=sender)

    for forged in [("south", "south"), *[("south", "north"), ("default", None)] * bool(secret)]:
        with pytest.raises(Unauthorized):
            send(*forged)
    send("north", "north")
    with end.store.open("b") as session:
        assert session.bandit.ledger.reward_sum == 1
    end.database.close()


def test_a_receipt_answers_one_message_in_one_direction():
    key = LinkKey(KEY.encode())
    data = receipt(key, b"frame", Invalid("no"), by_controller=True)
    assert str(answer_in(data, key, b"frame", True)[1]) == "no"
    for forged in (
        (data, key, b"other", True),
        (data, key, b"frame", False),
        (data[:8], key, b"frame", True),
    ):
        assert answer_in(*forged) == (False, None)


def test_a_site_is_added_by_url_and_outlives_a_restart_and_a_backup(own_rig, tmp_path):
    maker, body = own_rig.decision_maker, {"url": own_rig.controller_process.url}
    assert maker.put("/v1/sites/east", json=body).status_code == 201
    assert_problem(maker.put("/v1/sites/default"), 409, "own options")
    assert_problem(maker.put("/v1/sites/x", json={"url": "ftp://x"}), 422, "http://")
    assert_problem(maker.delete("/v1/sites/west"), 404, "no site")
    assert maker.put("/v1/sites/east").json()["url"] == body["url"]
    backup = maker.get("/v1/backup").content
    for wipe in (False, True):
        kill(own_rig.decision_maker_process, wipe)
        restart(own_rig.decision_maker_process)
        if wipe:
            maker.post("/v1/restore", content=backup).raise_for_status()
        assert (
            own_rig.show("/v1/sites")[1]
            == {"name": "east", "queued": 0, "fault": None, "down_since": None} | body
        )


@pytest.mark.parametrize(
    "url", ["tcp://host", "mqtt://", "mqtt://a:b/c@host", "mqtt://host/a/+", "host:1883"]
)
def test_a_bad_broker_url_is_refused_without_being_shown(url):
    with pytest.raises(Invalid, match=r"^--broker-url must look like"):
        BrokerAddress.of(url)
