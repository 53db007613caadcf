"""docker-compose.yml, with its own commands run as local processes in place of containers."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from bitbandit.processes import ServiceProcess, free_ports, local_url
from tests.postgres import throwaway_database

COMPOSE = yaml.safe_load((Path(__file__).parents[1] / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]
PORTS = {"decision-maker": 8000, "controller": 8001}
# The image's entry point, and the Python on its path.
BITBANDIT = [sys.executable, "-P", "-m", "bitbandit"]
PROGRAMS = {"python": sys.executable}
START_SECONDS = 300

each_server = pytest.mark.parametrize("name", PORTS)


class Host:
    """Stands in for Docker: loopback for the network, and a folder for each volume."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("BITBANDIT_")}
        # Compose passes a key that is not set as an empty one.
        self.variables |= {f"BITBANDIT_{kind}_KEY": "" for kind in ("API", "AGENT", "LINK")}
        # Docker may give containers a proxy. Nothing listens at this one.
        self.variables |= {"http_proxy": local_url(*free_ports(1)), "no_proxy": ""}

    def url(self, name):
        return local_url(self.ports[name])

    def localised(self, name, words):
        """A service's words with local addresses and folders. A URL must name the right port."""
        changes = {f"http://{peer}:{port}": self.url(peer) for peer, port in PORTS.items()}
        if name in PORTS:
            volume, mount = SERVICES[name]["volumes"][0].split(":")
            changes |= {
                "--host=0.0.0.0": "--host=127.0.0.1",
                f"--port={PORTS[name]}": f"--port={self.ports[name]}",
                f"--data-dir={mount}": f"--data-dir={self.folder / volume}",
                local_url(PORTS[name]): self.url(name),
            }
        pattern = re.compile("|".join(map(re.escape, changes)))
        local = [pattern.sub(lambda found: changes[found[0]], word) for word in words]
        urls = re.findall(r"https?://[^/\s]+", " ".join(local))
        assert set(urls) <= {self.url(peer) for peer in PORTS}
        return local

    def command(self, name):
        return [*BITBANDIT, *self.localised(name, SERVICES[name]["command"])]

    def run(self, words):
        return subprocess.run(
            words, env=self.variables, capture_output=True, text=True, timeout=START_SECONDS
        )

    def is_healthy(self, name):
        form, program, *words = SERVICES[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self.run([PROGRAMS[program], *self.localised(name, words)]).returncode == 0

    def log(self, name):
        return self.folder / f"{name}.log"

    def start(self, name):
        with self.log(name).open("wb") as log:
            return subprocess.Popen(self.command(name), env=self.variables, stdout=log, stderr=log)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """As after `docker compose up --wait`."""
    host, processes = Host(tmp_path_factory.mktemp("compose")), {}
    with ExitStack() as running:
        for name in PORTS:
            processes[name] = running.enter_context(host.start(name))
            running.callback(processes[name].terminate)
        deadline = time.monotonic() + START_SECONDS
        for name, process in processes.items():
            while not host.is_healthy(name):
                assert process.poll() is None, host.log(name).read_text()
                assert time.monotonic() < deadline, host.log(name).read_text()
                time.sleep(0.25)
        yield host


def test_ports_are_published_on_loopback_only():
    assert {name: service.get("ports") for name, service in SERVICES.items()} == {
        "decision-maker": ["127.0.0.1:8000:8000"],
        "controller": ["127.0.0.1:8001:8001"],
        "demo": None,
        "replica-1": ["127.0.0.1:8010:8000"],
        "replica-controller": ["127.0.0.1:8011:8001"],
        "replica-2": ["127.0.0.1:8012:8000"],
        "postgres": None,
        "broker": None,
        "mqtt-decision-maker": ["127.0.0.1:8020:8000"],
        "mqtt-controller": ["127.0.0.1:8021:8001"],
    }


@each_server
def test_a_server_listens_where_it_is_published_and_keeps_its_own_volume(name):
    service = SERVICES[name]
    assert {"--host=0.0.0.0", f"--port={PORTS[name]}", "--data-dir=/data"} <= {*service["command"]}
    assert service["volumes"] == [f"{name}-data:/data"]
    assert f"{name}-data" in COMPOSE["volumes"]
    assert service["restart"] == "unless-stopped"


def test_the_keys_reach_every_container_that_needs_them():
    api, link = "${BITBANDIT_API_KEY:-}", "${BITBANDIT_LINK_KEY:-}"
    agent = f"${{BITBANDIT_AGENT_KEY:-{api}}}"
    wanted = {
        "decision-maker": {"BITBANDIT_API_KEY": api, "BITBANDIT_LINK_KEY": link},
        "controller": {"BITBANDIT_API_KEY": agent, "BITBANDIT_LINK_KEY": link},
        "demo": {"BITBANDIT_API_KEY": api, "BITBANDIT_AGENT_KEY": agent},
    }
    for name in SERVICES.keys() - {"postgres", "broker"}:
        service = SERVICES[name]
        assert service["environment"].items() >= wanted[service["command"][0]].items(), name


def test_the_demo_runs_only_when_asked_and_after_both_servers_are_healthy():
    assert [name for name, service in SERVICES.items() if "profiles" not in service] == [*PORTS]
    assert SERVICES["demo"]["depends_on"] == {
        name: {"condition": "service_healthy"} for name in PORTS
    }


@each_server
def test_a_health_check_fails_while_its_server_is_down(name, tmp_path):
    assert "/healthz" in SERVICES[name]["healthcheck"]["test"][-1]
    assert not Host(tmp_path).is_healthy(name)


def test_the_commands_start_both_servers_and_the_demo_drives_them(host):
    # Here the servers are called by address. Between containers they are called by these names.
    for name, port in PORTS.items():
        for called, status in ((name, 200), ("localhost", 200), ("elsewhere.example", 403)):
            reply = httpx.get(f"{host.url(name)}/healthz", headers={"Host": f"{called}:{port}"})
            assert reply.status_code == status, (name, called)

    demo = host.run([*host.command("demo"), "--learner", "thompson", "--rounds", "5"])
    assert demo.returncode == 0, demo.stderr
    assert "5 rounds of 1,000 agents at 2 bits" in demo.stdout

    bandits = httpx.get(f"{host.url('decision-maker')}/v1/bandits").json()
    assert {(each["rounds"], each["rewards_counted"]) for each in bandits} == {(5, 5000)}
    for bandit in bandits:
        path = f"/v1/bandits/{bandit['name']}/rounds/5"
        recorded, served = (httpx.get(host.url(name) + path).json() for name in PORTS)
        assert len(served["actions"]) == 1000
        assert served["actions"] == recorded["actions"]
        budget = 32 if "fleet" in bandit["name"] else 250
        assert recorded["payload_bytes"] <= recorded["budget_bytes"] == budget
    for name in PORTS:
        starts = [file.read_bytes()[:15] for file in (host.folder / f"{name}-data").iterdir()]
        assert starts.count(b"SQLite format 3") == 1


def test_the_replicas_commands_serve_one_bandit_and_outlive_the_first_replica(tmp_path):
    names = ["replica-1", "replica-2", "replica-controller"]
    assert {*SERVICES["replica-2"]["depends_on"]} == {"postgres", "replica-controller"}
    assert [SERVICES[name]["profiles"] for name in (*names, "postgres")] == [["replicas"]] * 4
    ports, services = free_ports(3), []
    first, second, controller = map(local_url, ports)
    with throwaway_database() as database, ExitStack() as running:
        local = {
            "--database-url=postgresql://bitbandit@postgres:5432/bitbandit": database,
            "--controller-url=http://replica-controller:8001": controller,
            "--decision-maker-url=http://replica-1:8000": first,
        }
        for name, port in zip(names, ports, strict=True):
            command, *words = SERVICES[name]["command"]
            options = [
                f"{word.partition('=')[0]}={local[word]}" if "://" in word else word
                for word in words
                if not word.startswith(("--host=", "--port=", "--data-dir="))
            ]
            services.append(ServiceProcess(command, port, tmp_path / name, options))
            running.callback(services[-1].stop)
        for name, service in zip(names, services, strict=True):
            service.wait_until_ready()
            assert httpx.get(f"{service.url}/healthz", headers={"Host": name}).status_code == 200

        bandit, path = {"name": "ads", "actions": ["a"], "bits_per_agent": 1}, "/v1/bandits/ads"
        assert httpx.post(f"{first}/v1/bandits", json=bandit, timeout=60).status_code == 201
        services[0].stop()
        for url, body, status in (
            (f"{second}{path}/rounds", {"contexts": [1, 2]}, 201),
            (f"{controller}{path}/rounds/1/rewards", {"rewards": [1, 1]}, 200),
        ):
            assert httpx.post(url, json=body, timeout=60).status_code == status
        assert httpx.get(second + path).json()["reward_sum"] == 2
