"""`bitbandit demo`: both services learning over REST, and what the link carried."""

import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rich.progress import Progress

from bitbandit.cli.terminal import print_table, progress_bar
from bitbandit.cli.values import DemoLink, DemoServices, RunOptions
from bitbandit.cli.worlds import experiment_for
from bitbandit.client.calls import Json
from bitbandit.client.clients import Client
from bitbandit.processes import both_services, free_ports
from bitbandit.relay import Relay
from bitbandit.simulation.fleet import Fleet
from bitbandit.simulation.run import Experiment
from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.settings import Settings

_SCHEMES = ("cluster", "trellis")
_DEFAULT_FLEET = Fleet(stay=0.99)


@dataclass(frozen=True)
class _Result:
    """`rewards` and `regrets` are means per agent, for each round that reached the controller."""

    name: str
    title: str
    rewards: list[float]
    regrets: list[float]
    seconds: float
    wire: Json
    socket_bytes: tuple[int, int]


def demo(
    run: RunOptions,
    extra_settings: Json,
    bits: float,
    fleet_bits: float,
    running: DemoServices,
    link: DemoLink,
) -> None:
    extra_settings = extra_settings | ({"delivery": "external"} if link.drop else {})
    plays = [experiment_for(run, extra_settings, bits=bits)]
    if not run.fleet.given:
        plays.append(replace(plays[0], bits=fleet_bits, fleet=_DEFAULT_FLEET))
    for play in plays:
        Settings.checked(_settings(play))
    if link.drop >= 1:
        raise Invalid("--drop is a share of frames, and must be under 1")
    # Leave by the same road as Ctrl-C, so that the services are stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with progress_bar() as progress, _client(running, link, progress) as client:
        results = [
            _drive(client, replace(play, scheme=scheme), link, progress)
            for play in plays
            for scheme in _SCHEMES
        ]
    _introduce(plays)
    _report(results, plays[0], link)
    if running.decision_maker_url:
        print("The bandits stay on the decision maker:", ", ".join(each.name for each in results))


def _settings(play: Experiment) -> Json:
    actions = play.environment.actions
    return {"actions": actions, "bits_per_agent": play.bits, "seed": play.seed} | play.settings


def _is_fleet(play: Experiment) -> bool:
    return bool(play.fleet.stay or play.fleet.trace)


@contextmanager
def _client(running: DemoServices, link: DemoLink, progress: Progress) -> Iterator[Client]:
    url, controller_url = running.decision_maker_url, running.controller_url
    if url or controller_url:
        if not (url and controller_url) or link.kbps or link.kind != "http":
            raise Invalid("to drive running services give both URLs, and no --link or --link-kbps")
        with Client(
            url, controller_url, api_key=running.api_key, agent_key=running.agent_key
        ) as client:
            yield client
        return
    task = progress.add_task("starting both services (the first time compiles)", total=None)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bitbandit-demo-")))
        ports, link_ports = free_ports(2), None
        if link.kbps:
            relays = [stack.enter_context(Relay(port, 1000 * link.kbps)) for port in ports]
            link_ports = [relay.port for relay in relays]
        services = both_services(folder, ports, link_ports, [f"--link={link.kind}"])
        decision_maker, controller = stack.enter_context(services)
        progress.remove_task(task)
        yield stack.enter_context(Client(decision_maker.url, controller.url, patience_seconds=600))


def _socket_bytes(client: Client) -> Integers:
    wire = client.wire()
    return np.array([wire["socket_bytes_to_controller"], wire["socket_bytes_from_controller"]])


def _drive(client: Client, play: Experiment, link: DemoLink, progress: Progress) -> _Result:
    before, started, world = _socket_bytes(client), time.perf_counter(), play.environment
    title = f"fleet {play.scheme}" if _is_fleet(play) else play.scheme
    name = f"demo-{title.replace(' ', '-')}-{secrets.token_hex(2)}"
    bandit = client.create(name, scheme=play.scheme, **_settings(play))
    random, names = np.random.default_rng(play.seed), np.array(world.contexts, object)
    arriving = play.fleet.contexts(world, random, play.agents)
    rewards, regrets = [], []
    for _ in progress.track(range(play.rounds), description=title):
        contexts = next(arriving)
        reply = client.run(bandit.calls.play(names[contexts].tolist(), None))
        if random.random() < link.drop:
            continue
        if link.drop and link.kbps:
            time.sleep(8 * reply["frame_bytes"] / (1000 * link.kbps))
        decision = client.run(bandit.calls.fetch(reply))
        earned = world.draw_rewards(random, contexts, decision.action_indices)
        bandit.reward(decision.round, earned)
        rewards.append(float(earned.mean()))
        regrets.append(float(world.gaps[contexts, decision.action_indices].mean()))
    if not rewards:
        raise Invalid("every frame was dropped; use more --rounds or a lower --drop")
    sent, received = (_socket_bytes(client) - before).tolist()
    seconds = time.perf_counter() - started
    return _Result(name, title, rewards, regrets, seconds, bandit.wire(), (sent, received))


def _introduce(plays: list[Experiment]) -> None:
    world = plays[0].environment
    frequencies = plays[0].fleet.frequencies(world)
    print(
        f"{world.name}: {len(world.contexts)} contexts, {len(world.actions)} actions. "
        f"Mean reward is {frequencies @ world.means.mean(axis=1):.3f} for random actions "
        f"and {frequencies @ world.means.max(axis=1):.3f} for the best."
    )
    for play in plays:
        print(
            f"{'The fleet: ' if _is_fleet(play) else ''}{play.rounds} rounds of {play.agents:,} "
            f"agents at {play.bits:g} bits, with {play.fleet}."
        )


def _report(results: list[_Result], run: Experiment, link: DemoLink) -> None:
    agents, titles = run.agents * run.rounds, [result.title for result in results]

    def row(label: str, value: Callable[[_Result], str]) -> list[str]:
        return [label, *map(value, results)]

    def size(label: str, value: Callable[[_Result], int]) -> list[str]:
        return row(label, lambda result: f"{value(result):,} ({8 * value(result) / agents:.2f})")

    def layer(label: str, key: str) -> list[str]:
        return size(label, lambda result: result.wire["to_controller"][key])

    def tenth(result: _Result) -> int:
        return max(1, len(result.rewards) // 10)

    learning = [
        row("mean reward, first tenth", lambda r: f"{np.mean(r.rewards[: tenth(r)]):.3f}"),
        row("mean reward, last tenth", lambda r: f"{np.mean(r.rewards[-tenth(r) :]):.3f}"),
        row("regret", lambda r: f"{sum(r.regrets) * run.agents:,.0f}"),
        row("rounds served", lambda r: f"{len(r.rewards)} of {run.rounds}"),
        row("rounds per second", lambda r: f"{run.rounds / r.seconds:.1f}"),
    ]
    print_table(["Learning", *titles], learning)
    sizes = [
        size("budget", lambda r: r.wire["budget_bytes"]),
        layer("  indices", "indices"),
        layer("  codebook", "codebook"),
        layer("  headers", "header"),
        layer("  set-up", "setup"),
        layer("  resent", "resent"),
        layer("frames, all in", "total"),
        size("the same as raw actions", lambda r: r.wire["as_raw_actions"]["bytes"]),
        size("the same as JSON", lambda r: r.wire["as_json"]["bytes"]),
        size("reward reports", lambda r: r.wire["from_controller"]["total"]),
    ]
    if not link.drop:
        sizes.append(size("at the socket, to the controller", lambda r: r.socket_bytes[0]))
        sizes.append(size("at the socket, back", lambda r: r.socket_bytes[1]))
    print_table(["Bytes (bits per agent)", *titles], sizes)
