import socket
import subprocess
import sys
from base64 import b64decode

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from bitbandit.processes import ServiceProcess, free_ports, local_url
from tests.data import ROOT
from tests.rig import assert_problem, eventually, kill, restart, running

KEY = "--link-key=a-link-key-for-the-tests"


def test_a_websocket_round_takes_at_most_80_bytes_and_the_link_resumes(tmp_path):
    with running(tmp_path, ["--link=websocket"]) as rig:
        path = rig.create(actions=list("abcdefghijklmnop"), bits_per_agent=2)
        for _ in range(20):
            before = sum(rig.relayed())
            rig.round(path, 100)
            assert sum(rig.relayed()) - before <= 80
        assert rig.to_decision_maker.forward_bytes == 0
        assert rig.metered() == rig.relayed()

        rig.to_controller.lose_next_reply = True
        rig.round(path, 100)
        kill(rig.controller_process, wipe=True)
        rig.decide(path, [1] * 100, 202)
        restart(rig.controller_process)
        eventually(lambda: rig.show(f"{path}/rounds/22")["delivered"])
        assert rig.actions(path, 22) == rig.show(f"{path}/rounds/22")["actions"]
        assert rig.reward(path, 22, [1] * 100).status_code == 200
        assert rig.show(path)["rewards_counted"] == 2200


def carry(client, path, text):
    return client.post(path, content=b64decode(text))


def test_external_delivery_needs_no_route_between_the_services(rig):
    path, before = rig.create(delivery="external", max_frame_bytes=12), rig.show("/v1/wire")
    replies = [rig.decide(path, list(range(100))) for _ in range(3)]
    assert [reply["delivered"] for reply in replies] == [None] * 3
    assert_problem(carry(rig.controller, "/v1/frames", replies[2]["frame"]), 409, "no set-up")
    for frame in (rig.show(path)["setup_frame"], *(replies[n]["frame"] for n in (2, 0, 2))):
        assert carry(rig.controller, "/v1/frames", frame).status_code == 204
    assert rig.actions(path, "latest") == rig.show(f"{path}/rounds/3")["actions"]

    assert rig.reward(path, 3, [0, 1] * 50).status_code == 202
    reports = rig.controller.get(f"{path}/reports").json()["reports"]
    assert len(reports) > 1
    for entry in reports[::-1] * 2:
        assert len(b64decode(entry["report"])) <= 12
        assert carry(rig.decision_maker, "/v1/reports", entry["report"]).status_code == 204
    rig.controller.delete(f"{path}/reports", params={"through": reports[-1]["id"]})
    assert rig.controller.get(f"{path}/reports").json() == {"reports": []}
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (100, 50)
    assert (
        rig.show("/v1/wire")["socket_bytes_to_controller"] == before["socket_bytes_to_controller"]
    )

    rig.decision_maker.patch(path, json={"actions": list("dcba")})
    frame = rig.decide(path, [1] * 9)["frame"]
    assert_problem(carry(rig.controller, "/v1/frames", frame), 409, "setup_frame")
    carry(rig.controller, "/v1/frames", rig.show(path)["setup_frame"])
    assert carry(rig.controller, "/v1/frames", frame).status_code == 204
    assert rig.actions(path, 4) == rig.show(f"{path}/rounds/4")["actions"]


@pytest.mark.parametrize("link", ["http", "websocket"])
def test_forged_altered_and_replayed_messages_change_nothing(tmp_path, link):
    with running(tmp_path, [KEY, f"--link={link}"], [KEY]) as rig:
        pushed = rig.create()
        assert rig.round(pushed)[0] == 1
        path = rig.create(name="keyed", delivery="external", max_frame_bytes=20)
        setup, frame = (
            b64decode(rig.show(path)["setup_frame"]),
            b64decode(rig.decide(path, [1] * 100)["frame"]),
        )
        assert len(frame) <= 20

        def check(client, url, genuine):
            for place in range(len(genuine)):
                altered = genuine[:place] + bytes([genuine[place] ^ 1]) + genuine[place + 1 :]
                assert 400 <= client.post(url, content=altered).status_code < 500
            assert 400 <= client.post(url, content=genuine[:-8]).status_code < 500
            assert [client.post(url, content=genuine).status_code for _ in range(2)] == [204, 204]

        check(rig.controller, "/v1/frames", setup)
        check(rig.controller, "/v1/frames", frame)
        assert rig.actions(path, "latest") == rig.show(f"{path}/rounds/1")["actions"]
        rig.reward(path, 1, [1], agents=[5])
        (entry,) = rig.controller.get(f"{path}/reports").json()["reports"]
        check(rig.decision_maker, "/v1/reports", b64decode(entry["report"]))
        assert rig.show(path)["rewards_counted"] == 1

        rig.decision_maker.delete(path)
        rig.create(name="keyed")
        assert rig.controller.post("/v1/frames", content=setup).status_code == 410
        with connect(f"ws://127.0.0.1:{rig.controller_process.port}/l", proxy=None) as stranger:
            stranger.send(stranger.recv() + bytes(8))
            with pytest.raises(ConnectionClosed):
                stranger.recv(5)


def test_several_controllers_feed_one_learner_and_do_not_wait_for_each_other(tmp_path):
    ports = free_ports(3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        peers = {"north": ports[1], "south": ports[2], "silent": silent.getsockname()[1]}
        options = [f"--controller-url={name}={local_url(port)}" for name, port in peers.items()]
        maker = ServiceProcess(
            "decision-maker", ports[0], tmp_path / "maker", [*options, "--delivery-wait=1"]
        )
        back = [f"--decision-maker-url={maker.url}"]
        sites = {
            n: ServiceProcess("controller", peers[n], tmp_path / n, back)
            for n in ("north", "south")
        }
        try:
            for service in (*sites.values(), maker):
                service.wait_until_ready()
            check_sites(httpx.Client(base_url=maker.url), sites)
        finally:
            for service in (maker, *sites.values()):
                service.stop()


def check_sites(maker, sites):
    path = "/v1/bandits/sites"
    settings = {"name": "sites", "actions": list("abcdefgh"), "bits_per_agent": 1}
    maker.post(
        "/v1/bandits", json=settings | {"controller_bits": {"south": 0.5}}
    ).raise_for_status()
    contexts = [0, 1] * 40
    assert_problem(maker.post(f"{path}/rounds", json={"contexts": [1]}), 422, "north")
    assert_problem(
        maker.post(f"{path}/rounds", json={"contexts": [1], "controller": "http://x"}),
        422,
        "one of",
    )
    assert (
        maker.post(f"{path}/rounds", json={"contexts": [1], "controller": "silent"}).status_code
        == 202
    )
    for name in ["north", "south"] * 10:
        reply = maker.post(f"{path}/rounds", json={"contexts": contexts, "controller": name})
        assert (reply.status_code, reply.json()["budget_bytes"]) == (
            201,
            10 if name == "north" else 5,
        )
        url = f"{sites[name].url}{path}/rounds/{reply.json()['round']}"
        actions = maker.get(url).json()["actions"]
        assert actions == maker.get(f"{path}/rounds/{reply.json()['round']}").json()["actions"]
        rewards = [
            int(action == "cf"[context]) for context, action in zip(contexts, actions, strict=True)
        ]
        assert maker.post(f"{url}/rewards", json={"rewards": rewards}).status_code == 200
    assert maker.get(f"{sites['south'].url}{path}/rounds/2").status_code == 404
    assert maker.get(path).json()["rewards_counted"] == 1600
    meters = maker.get(f"{path}/wire").json()["controllers"]
    assert [meters[name]["budget_bytes"] for name in ("north", "south", "silent")] == [100, 50, 1]


def test_the_udp_example(rig):
    urls = [rig.decision_maker_process.url, rig.controller_process.url]
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/radio_udp.py", *urls], text=True
    )
    assert "largest packet: 51 bytes" in output
    assert float(output.split(" at the end")[0].split()[-1]) > 0.65
