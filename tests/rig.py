"""The real services as processes, with a counting relay on the link each way."""

import itertools
import shutil
import time
from contextlib import contextmanager

import httpx

from bitbandit.processes import both_services, free_ports
from bitbandit.relay import Relay

_numbers = itertools.count()


class LossyRelay(Relay):
    lose_next_reply = is_down = False

    def pass_on(self, data, sink, forward):
        if self.is_down:
            self.cut()
        elif self.lose_next_reply and not forward:
            self.lose_next_reply = False
            self.cut()
        else:
            super().pass_on(data, sink, forward)


class Rig:
    def __init__(self, processes, relays):
        self.decision_maker_process, self.controller_process = processes
        self.to_decision_maker, self.to_controller = relays
        self.decision_maker, self.controller = (
            httpx.Client(base_url=each.url, timeout=60) for each in processes
        )

    def create(self, **settings):
        body = {"name": f"b{next(_numbers)}", "actions": list("abcd"), "bits_per_agent": 1}
        body |= {"seed": 7, "learner": "thompson"} | settings
        reply = self.decision_maker.post("/v1/bandits", json=body)
        assert reply.status_code == 201, reply.text
        return f"/v1/bandits/{body['name']}"

    def decide(self, path, contexts, status=201, **options):
        reply = self.decision_maker.post(f"{path}/rounds", json={"contexts": contexts}, **options)
        assert reply.status_code == status, reply.text
        return reply.json()

    def actions(self, path, number):
        return self.controller.get(f"{path}/rounds/{number}").raise_for_status().json()["actions"]

    def reward(self, path, number, rewards, **more):
        body = {"rewards": rewards, **more}
        return self.controller.post(f"{path}/rounds/{number}/rewards", json=body)

    def show(self, path):
        return self.decision_maker.get(path).raise_for_status().json()

    def round(self, path, agents=20):
        """A whole round in which action `a` pays in even contexts, and `b` in odd ones."""
        contexts = [agent % 4 for agent in range(agents)]
        number = self.decide(path, contexts)["round"]
        actions = self.actions(path, number)
        rewards = [int(act == "ab"[ctx % 2]) for ctx, act in zip(contexts, actions, strict=True)]
        assert self.reward(path, number, rewards).status_code == 200
        return number, actions, rewards

    def relayed(self):
        """Bytes to the controller and from it, on connections opened by either end."""
        out, back = self.to_controller, self.to_decision_maker
        return out.forward_bytes + back.backward_bytes, out.backward_bytes + back.forward_bytes

    def metered(self):
        wire = self.show("/v1/wire")
        return wire["socket_bytes_to_controller"], wire["socket_bytes_from_controller"]


def kill(service, wipe=False):
    service.process.kill()
    service.process.wait()
    if wipe:
        shutil.rmtree(service.data_dir)


def restart(*services):
    for service in services:
        service.start()
    for service in services:
        service.wait_until_ready()


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return result


def assert_problem(reply, status, cause):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert cause in reply.json()["detail"]


@contextmanager
def running(folder, decision_maker_options=(), controller_options=()):
    ports = free_ports(2)
    with (
        LossyRelay(ports[0]) as first,
        LossyRelay(ports[1]) as second,
        both_services(
            folder, ports, [first.port, second.port], decision_maker_options, controller_options
        ) as processes,
    ):
        rig = Rig(processes, (first, second))
        with rig.decision_maker, rig.controller:
            yield rig
