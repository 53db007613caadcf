"""Made-up logs, and what importing and evaluating them gives."""

import contextlib
import io
from pathlib import Path

import numpy as np
import polars as pl

from bitbandit import Client, LocalBandit
from bitbandit.cli.main import main
from bitbandit.logs.log import Log
from bitbandit.logs.off_policy import Policy, estimates
from bitbandit.simulation.environment import Environment, load_environment
from bitbandit_decision_maker.analysis.decision_log import played_policies
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable

COLUMNS = ["--context=context", "--action=action", "--reward=reward"]


def command(*arguments: object) -> str:
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        main(list(map(str, arguments)))
    return out.getvalue()


def write_uniform_log(path: Path, world: Environment, rows: int, seed: int = 0) -> Path:
    random = np.random.default_rng(seed)
    contexts, actions = (
        world.draw_contexts(random, rows),
        random.integers(len(world.actions), size=rows),
    )
    columns = {
        "context": pl.Series(world.contexts).gather(contexts),
        "action": pl.Series(world.actions).gather(actions),
        "reward": world.draw_rewards(random, contexts, actions).astype(int),
    }
    pl.DataFrame(columns).write_csv(path)
    return path


def earned_after_import(
    client: Client, path: Path, world: Environment, scheme: str, bits: float
) -> float:
    """Mean reward in rounds 11 to 40 of 1,000 agents, from the true means."""
    name, random, earned = f"warm-{scheme}-{bits}", np.random.default_rng(1), []
    command(
        "import",
        name,
        path,
        f"--url={client.decision_maker.url}",
        *COLUMNS,
        f"--bits={bits}",
        f"--scheme={scheme}",
    )
    bandit, places = client.bandit(name), {action: n for n, action in enumerate(world.actions)}
    for _ in range(40):
        contexts = world.draw_contexts(random, 1000)
        decision = bandit.decide([world.contexts[context] for context in contexts])
        actions = np.array([places[action] for action in decision.actions])
        bandit.reward(decision.round, world.draw_rewards(random, contexts, actions))
        earned.append(world.means[contexts, actions].mean())
    return float(np.mean(earned[10:]))


def intervals_that_cover(logs: int, scheme: str = "cluster") -> dict[str, int]:
    """Of logs played with a holdout of 0.1, how many cover another policy's value."""
    world, covered = load_environment("paper-deterministic"), {}
    other = np.random.default_rng(0).dirichlet(np.full(16, 0.3), 16)
    truth = world.frequencies @ (other * world.means).sum(axis=1)
    for seed in range(logs):
        bandit = LocalBandit(
            actions=world.actions, bits_per_agent=2, holdout=0.1, seed=seed, scheme=scheme
        )
        random, rounds = np.random.default_rng(seed), []
        for number in range(1, 11):
            contexts = world.draw_contexts(random, 1000)
            actions = bandit.decide(contexts).action_indices
            bandit.reward(number, rewards := world.draw_rewards(random, contexts, actions))
            table, rows = played_policies(bandit.record(number), bandit.decision_maker.scheme)
            rounds.append((contexts, actions, rewards, table[rows, actions]))
        contexts, actions, rewards, chances = map(np.concatenate, zip(*rounds, strict=True))
        log = Log(
            None,
            None,
            Contexts(ContextTable(world.contexts), contexts),
            world.actions,
            actions,
            rewards,
            chances,
        )
        result = estimates(log, chances, Policy(world.actions, other, contexts))
        for name in ("inverse_propensity", "self_normalised", "doubly_robust"):
            _, low, high = getattr(result, name)
            covered[name] = covered.get(name, 0) + int(low <= truth <= high)
    return covered
