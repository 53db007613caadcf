"""What callers were told, and the checks of the four promises against it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.store.tables import outcomes
from bitbandit_protocol.codes.reward_values import unpack_rewards
from bitbandit_protocol.link.frames import Header
from bitbandit_serving.storage.database import matching

_OUTCOMES = outcomes.select().where(matching(outcomes, "handle"))
_OUTCOMES = _OUTCOMES.with_only_columns(
    *outcomes.c["number", "rewards", "due_at", "applied_default"]
)


class BrokenPromise(AssertionError):
    pass


def require(condition, promise, *details):
    if not condition:
        raise BrokenPromise(f"{promise}: {' '.join(map(str, details))}")


@dataclass
class Played:
    """One round. Rewards are dicts by agent, or pairs of agent and value."""

    number: int
    key: str
    contexts: list
    actions: list
    frame: bytes
    sealed: bytes
    # Whether the controller's present disk has been given the round, or is yet to be.
    owed: bool = False
    arrived: bool = False
    # Pairs in calls that were not refused, and agents with a 202 from the present disk.
    offered: Counter = field(default_factory=Counter)
    promised: set = field(default_factory=set)
    # The decision maker's record as last seen, which outlives the round's pruning.
    recorded: dict = field(default_factory=dict)
    settled: bool = False
    default: float | None = None


@dataclass
class Life:
    """One bandit, from its creation to its deletion."""

    name: str
    handle: int
    settings: dict
    rounds: dict = field(default_factory=dict)
    deleted: bool = False

    @property
    def external(self):
        return self.settings["delivery"] == "external"


def check_budget(settings, played):
    bits = Fraction(str(settings["bits_per_agent"]))
    if settings["scheme"] == "paper-cluster":
        bits = math.ceil(bits)
    payload_bytes = len(played.frame) - Header.read(played.frame).size_bytes
    budget_bytes = math.ceil(Fraction(bits * len(played.contexts), 8))
    require(payload_bytes <= budget_bytes, "budget", payload_bytes, "bytes for", budget_bytes)
    cap = settings["max_frame_bytes"] or math.inf
    require(len(played.sealed) <= cap, "budget", len(played.sealed), "bytes under a cap of", cap)


def check_actions(played, served):
    actions = [served.setup.actions[place] for place in served.actions]
    require(actions == played.actions, "agreement", played.number, actions, played.actions)


def observe(decision_maker, life):
    """Read the rewards on the decision maker's disk. None may change, or come from nowhere."""
    with decision_maker.database.transaction() as transaction:
        rows = transaction.rows(_OUTCOMES, handle=life.handle)
    for number, packed, due_at, default in rows:
        played = life.rounds[number]
        values = unpack_rewards(packed, len(played.contexts)).tolist()
        recorded = {agent: value for agent, value in enumerate(values) if not math.isnan(value)}
        require(played.recorded.items() <= recorded.items(), "once", number, "changed a reward")
        unasked = [pair for pair in recorded.items() if played.offered[pair] < 1]
        require(not unasked, "once", number, "counts rewards that were refused:", unasked)
        played.recorded, played.settled, played.default = recorded, due_at is None, default


def check_counted(played, rewards):
    counted = rewards.items() <= played.recorded.items()
    require(counted, "once", played.number, "had a 200 for", rewards, "and holds", played.recorded)


def check_totals(decision_maker, life):
    """The ledger holds each recorded reward once, and the learner those of settled rounds."""
    observe(decision_maker, life)
    counted, cells = [], defaultdict(list)
    for played in life.rounds.values():
        for agent, cell in enumerate(zip(played.contexts, played.actions, strict=True)):
            if (value := played.recorded.get(agent, played.default)) is not None:
                counted.append(value)
                cells[cell] += [value] * played.settled
    with decision_maker.store.open(life.handle) as session:
        bandit = session.bandit
    require(bandit.rounds == len(life.rounds), "retry", bandit.rounds, "rounds were played")
    ledger = bandit.ledger.rewards_counted, bandit.ledger.reward_sum
    expected = len(counted), sum(counted)
    require(ledger == expected, "once", "the ledger has", ledger, "for", expected)
    names = sorted({*bandit.learner.known_contexts()[0], *(context for context, _ in cells)})
    learned = bandit.learner.cells(
        ContextTable(names), np.arange(len(bandit.action_names)), bandit.rounds
    )
    for row, context in enumerate(names):
        for column, action in enumerate(bandit.action_names):
            values, cell = cells[context, action], learned[:, row, column].tolist()
            require(cell == [len(values), sum(values)], "once", "learned", cell, "from", values)


def check_promised(life, set_aside):
    """A 202 ends counted, or beaten by an earlier value, or shown as too late for its round."""
    for number, played in life.rounds.items():
        lost = played.promised - played.recorded.keys()
        require(not lost or number in set_aside, "once", number, "lost the 202 of agents", lost)
