"""What the recording and the test both do over REST, so that their answers can be compared."""

import csv
import io
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path

import httpx

from bitbandit.processes import ServiceProcess, free_ports, local_url
from tests.rig import eventually

FIXTURES = Path(__file__).parent / "0.1.0"
LINK_KEYS = {"sqlite": "the-recorded-link-key", "postgres": None}
BANDITS = "/v1/bandits"


class Service:
    """One service on a port and a data folder that last across its restarts."""

    def __init__(self, command, port, folder, options):
        self._arguments = command, port, folder / command, options
        self._process = None
        self.http = httpx.Client(base_url=local_url(port), timeout=60)

    def start(self):
        self._process = ServiceProcess(*self._arguments)

    def wait_until_ready(self):
        self._process.wait_until_ready()

    def stop(self):
        if self._process:
            self._process.stop()

    def call(self, method, path, status, **request):
        reply = self.http.request(method, path, **request)
        assert reply.status_code == status, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply

    def get(self, path):
        return self.call("GET", path, 200).json()

    def post(self, path, body, status=200, **request):
        return self.call("POST", path, status, json=body, **request).json()

    def post_bytes(self, path, in_base64):
        self.call("POST", path, 204, content=b64decode(in_base64))

    def queued(self):
        return sum(peer["queued"] for peer in self.get("/v1/link")["peers"].values())


@contextmanager
def stopped_services(folder, link_key, database_url=None, delivery_wait_seconds=30):
    """The decision maker and the controller, for a caller that starts each when it chooses."""
    ports = free_ports(2)
    common = [f"--delivery-wait={delivery_wait_seconds}"]
    if link_key:
        common.append(f"--link-key={link_key}")
    first = [f"--controller-url={local_url(ports[1])}", *common]
    if database_url:
        first.append(f"--database-url={database_url}")
    second = [f"--decision-maker-url={local_url(ports[0])}", *common]
    decision_maker = Service("decision-maker", ports[0], folder, first)
    controller = Service("controller", ports[1], folder, second)
    with decision_maker.http, controller.http:
        try:
            yield decision_maker, controller
        finally:
            decision_maker.stop()
            controller.stop()


def start(*services):
    for service in services:
        service.start()
    for service in services:
        service.wait_until_ready()


def rewards_for(bandit, actions):
    """Each agent has one action that mostly pays, and others that seldom do."""
    best = bandit["best_actions"]
    rewards = [
        int((action == best[agent % len(best)]) != (agent % 11 == 10))
        for agent, action in enumerate(actions)
    ]
    if bandit["settings"].get("reward_model") == "gaussian":
        return [100 + 12.5 * reward - agent % 3 for agent, reward in enumerate(rewards)]
    return rewards


def round_path(name, number):
    return f"{BANDITS}/{name}/rounds/{number}"


def reward(service, name, bandit, number, agents=None, status=200):
    """Fetch a round's actions from `service` and give it the rewards of all or some agents."""
    rewards = rewards_for(bandit, service.get(round_path(name, number))["actions"])
    body = {"rewards": rewards}
    if agents is not None:
        body = {"agents": list(agents), "rewards": [rewards[agent] for agent in agents]}
    service.post(f"{round_path(name, number)}/rewards", body, status)
    return body["rewards"]


def is_external(bandit):
    return bandit["settings"].get("delivery") == "external"


def carry_reports(decision_maker, controller, name):
    path = f"{BANDITS}/{name}/reports"
    for report in controller.get(path)["reports"]:
        decision_maker.post_bytes("/v1/reports", report["report"])
        controller.call("DELETE", f"{path}?through={report['id']}", 204)


def play(decision_maker, controller, name, bandit, contexts):
    """A whole round, on which both ends must agree. Returns its number and its rewards."""
    external = is_external(bandit)
    reply = decision_maker.post(f"{BANDITS}/{name}/rounds", {"contexts": contexts}, 201)
    if external:
        controller.post_bytes("/v1/frames", reply["frame"])
    path = round_path(name, reply["round"])
    assert controller.get(path)["actions"] == decision_maker.get(path)["actions"], path
    rewards = reward(controller, name, bandit, reply["round"], status=202 if external else 200)
    if external:
        carry_reports(decision_maker, controller, name)
    return reply["round"], rewards


def catch_up(decision_maker, controller, bandits):
    """Finish all that was under way when the services stopped, without playing a new round."""
    eventually(lambda: not decision_maker.queued() and not controller.queued())
    for name, bandit in bandits.items():
        status = 202 if is_external(bandit) else 200
        for frame in bandit["frames_in_hand"]:
            controller.post_bytes("/v1/frames", frame)
        # These are still at the controller too, so each reaches the decision maker twice.
        for report in bandit["reports_in_hand"]:
            decision_maker.post_bytes("/v1/reports", report)
        for number, agents in bandit["rewards_owed"]:
            reward(controller, name, bandit, number, agents, status)
        if is_external(bandit):
            carry_reports(decision_maker, controller, name)


def decision_log(decision_maker, name):
    text = decision_maker.call("GET", f"{BANDITS}/{name}/decisions?format=csv", 200).text
    header, *rows = csv.reader(io.StringIO(text))
    return {column: [row[place] for row in rows] for place, column in enumerate(header)}


def decision_maker_answers(decision_maker):
    """By bandit. Set-up frames are left out: they are made afresh, in the current wire format."""
    answers = {}
    for listed in decision_maker.get(BANDITS):
        name = listed["name"]
        summary = decision_maker.get(f"{BANDITS}/{name}")
        del summary["setup_frame"], summary["setup_frames"]
        log = decision_log(decision_maker, name)
        policy = decision_maker.get(f"{BANDITS}/{name}/policy?limit=1000")
        answers[name] = {
            "summary": summary,
            "log": log,
            "rounds": {
                number: decision_maker.get(round_path(name, number))
                for number in dict.fromkeys(log["round"])
            },
            "policy_actions": policy["actions"],
            "counts": {row["context"]: row["counts"] for row in policy["contexts"]},
            "means": {row["context"]: row["means"] for row in policy["contexts"]},
        }
    return answers


def controller_answers(controller, answers):
    """By bandit, for the rounds in the decision maker's `answers`."""
    return {
        name: {
            "summary": controller.get(f"{BANDITS}/{name}"),
            "rounds": {
                number: controller.get(round_path(name, number)) for number in answer["rounds"]
            },
            "choices": {
                number: controller.get(f"{round_path(name, number)}/choices")
                for number in answer["rounds"]
            },
        }
        for name, answer in answers.items()
    }
