"""What callers were told, and the checks of the four promises against it."""

import math
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.round.outcome import TAUGHT, Outcome
from bitbandit_decision_maker.snapshot import restore_marks
from bitbandit_decision_maker.store.tables import outcomes, withdrawn
from bitbandit_protocol.codes.reward_values import unpack_rewards
from bitbandit_protocol.link.frames import Header
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import matching

_OUTCOMES = outcomes.select().where(matching(outcomes, "handle"))
_OUTCOMES = _OUTCOMES.with_only_columns(
    *outcomes.c["number", "rewards", "due_at", "applied_default", "marks"]
)
_WITHDRAWN = withdrawn.select().where(matching(withdrawn, "handle"))
_WITHDRAWN = _WITHDRAWN.with_only_columns(withdrawn.c.number)


class BrokenPromise(AssertionError):
    pass


def require(condition, promise, *details):
    if not condition:
        raise BrokenPromise(f"{promise}: {' '.join(map(str, details))}")


@dataclass(eq=False)
class Played:
    """One round. Rewards are dicts by agent, or pairs of agent and value."""

    number: int
    key: str
    request: object
    # In the round's own order, as `actions` and `ids` are.
    contexts: list
    actions: list
    frame: bytes
    sealed: bytes
    # The event at which it was played.
    played_at: int
    ids: list | None = None
    # With external delivery: all that there is to carry.
    messages: list = field(default_factory=list)
    # Whether a caller was ever told that it is delivered.
    told: bool = False
    # Whether the controller's present disk has been given the round, or is yet to be.
    owed: bool = False
    arrived: bool = False
    # Pairs in calls that were not refused, and in those that were.
    offered: Counter = field(default_factory=Counter)
    refused: Counter = field(default_factory=Counter)
    # Agents with a 202 from the controller's present disk, and those whose reward a restore lost.
    promised: set = field(default_factory=set)
    lost: set = field(default_factory=set)
    # The decision maker's record as last seen, which outlives the round's pruning.
    recorded: dict = field(default_factory=dict)
    settled: bool = False
    default: float | None = None
    # The agents whose rewards, or defaults, the learner has.
    taught: set = field(default_factory=set)
    withdrawn: bool = False

    def lose_every_reward(self):
        self.lost = set(range(len(self.contexts)))


@dataclass(eq=False)
class Life:
    """One bandit, from its creation to its deletion."""

    name: str
    handle: int
    settings: dict
    # By number: the round in the decision maker's present history, and those in any history.
    rounds: dict = field(default_factory=dict)
    ever_played: dict = field(default_factory=lambda: defaultdict(list))
    deleted: bool = False
    controller_lost_data: bool = False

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
    longest = max(map(len, [played.sealed, *played.messages]))
    require(longest <= cap, "budget", longest, "bytes under a cap of", cap)


def served_actions(served):
    return [served.setup.actions[place] for place in served.actions]


def check_actions(played, served):
    actions = served_actions(served)
    require(actions == played.actions, "agreement", played.number, actions, played.actions)
    require(played.ids == (served.ids and served.ids.names), "agreement", played.number, "ids")


def _indistinguishable(life, played):
    """A report fits a lost round with the same number and bytes, as it does the new one.

    On an ordered link, a resume frame keeps them apart only while the controller holds the first.
    """
    if life.external or not life.controller_lost_data:
        return [played]
    return [each for each in life.ever_played[played.number] if each.frame == played.frame]


def observe(decision_maker, life):
    """Read the rewards on the decision maker's disk. None may change, or come from nowhere."""
    with decision_maker.database.transaction() as transaction:
        rows = transaction.rows(_OUTCOMES, handle=life.handle)
        for (number,) in transaction.rows(_WITHDRAWN, handle=life.handle):
            life.rounds[number].withdrawn = True
    for number, packed, due_at, default, marks in rows:
        played = life.rounds[number]
        values = unpack_rewards(packed, len(played.contexts)).tolist()
        recorded = {agent: value for agent, value in enumerate(values) if not math.isnan(value)}
        require(played.recorded.items() <= recorded.items(), "once", number, "changed a reward")
        twins = _indistinguishable(life, played)
        unasked = [pair for pair in recorded.items() if all(p.offered[pair] < 1 for p in twins)]
        require(not unasked, "once", number, "counts rewards that were refused:", unasked)
        outcome = Outcome.of(np.array(values), due_at is None, default)
        if marks:
            restore_marks(outcome, blobs.unpack(zlib.decompress(marks)))
        taught = {*outcome.has(TAUGHT).nonzero()[0].tolist()}
        if not life.external:
            expected = {*range(len(values))} if default is not None else recorded.keys()
            require(
                taught == (expected if due_at is None else set()), "once", number, "taught", taught
            )
        played.recorded, played.settled, played.default = recorded, due_at is None, default
        played.taught = taught


def check_counted(played, rewards):
    counted = all(played.recorded.get(a) == rewards[a] for a in rewards.keys() - played.lost)
    require(counted, "once", played.number, "had a 200 for", rewards, "and holds", played.recorded)


def check_totals(decision_maker, life):
    """The ledger holds each recorded reward once, and the learner those of settled rounds."""
    observe(decision_maker, life)
    counted, cells = [], defaultdict(list)
    for played in life.rounds.values():
        for agent, cell in enumerate(zip(played.contexts, played.actions, strict=True)):
            if agent in played.recorded or agent in played.taught:
                counted.append(value := played.recorded.get(agent, played.default))
                cells[cell] += [value] * (agent in played.taught)
    with decision_maker.store.open(life.handle) as session:
        bandit = session.bandit
    require(bandit.rounds == max(life.rounds, default=0), "retry", bandit.rounds, "is the last")
    keys = [played.key for played in life.rounds.values() if not played.withdrawn]
    require(len(keys) == len({*keys}), "retry", "a key has two rounds:", keys)
    ledger = bandit.ledger.rewards_counted, bandit.ledger.reward_sum
    expected = len(counted), sum(counted)
    require(ledger == expected, "once", "the ledger has", ledger, "for", expected)
    names = sorted({*bandit.learner.known_contexts()[0], *(context for context, _ in cells)})
    learned = bandit.learner.cells(
        ContextTable(names), np.arange(len(bandit.catalogue.names)), bandit.rounds
    )
    for row, context in enumerate(names):
        for column, action in enumerate(bandit.catalogue.names):
            values, cell = cells[context, action], learned[:, row, column].tolist()
            require(cell == [len(values), sum(values)], "once", "learned", cell, "from", values)


def check_promised(life):
    """A 202 ends counted, or beaten by an earlier value, unless a restore lost it or its round."""
    for number, played in life.rounds.items():
        lost = played.promised - played.recorded.keys() - played.lost
        for twin in _indistinguishable(life, played):
            # The controller takes these for repeats of rewards that the restore lost.
            lost -= twin.promised if twin is not played else set()
        require(not lost or played.withdrawn, "once", number, "lost the 202 of agents", lost)
