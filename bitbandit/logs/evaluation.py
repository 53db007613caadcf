"""`bitbandit.evaluate`: which policy is meant, and what it plays in each of a log's rows."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bitbandit.client.clients import RemoteBandit
from bitbandit.local import LocalBandit
from bitbandit.logs.claims import checked_propensities
from bitbandit.logs.log import ColumnNames, Columns, Log, read_log
from bitbandit.logs.off_policy import Evaluation, Policy, estimates
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER, RoundRequest
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.errors import Invalid, Pruned, Unknown
from bitbandit_protocol.limits import MAX_CELLS
from bitbandit_protocol.names import as_name
from bitbandit_protocol.rest.settings import Settings

_FOLDS = 5
# At a budget, the encoder plays this many rounds, and then every context and this many agents.
_SETTLING_ROUNDS, _MEASURED_AGENTS, _MOST_MEASURED_ROUNDS = 30, 50_000, 2000


def evaluate(
    table: Any,
    bandit: LocalBandit | RemoteBandit | None = None,
    *,
    always: str | int | None = None,
    context: ColumnNames = None,
    action: str = "action",
    reward: str = "reward",
    propensity: str | None = None,
    categorical: ColumnNames = None,
    uniform: bool = False,
    at_budget: bool = False,
    bits: float | None = None,
) -> Evaluation:
    """What `bandit`, or `always` playing one action, would have earned on a data frame or a file.

    Name the `propensity` column, or say that the log was `uniform`. A bandit is valued with no
    budget, unless `at_budget` asks for its own or `bits` gives another.
    """
    if (bandit is None) == (always is None):
        raise Invalid("give a bandit, or one action to play always, as the policy to evaluate")
    local = _in_process(bandit)
    columns = Columns.named(context, action, reward, propensity, categorical)
    log = read_log(table, columns, local.settings.learner if local else "pooled")
    actions = local.settings.actions if local else [as_name(always)]
    if len(log.contexts.table) * len({*log.action_names, *actions}) > MAX_CELLS:
        raise Invalid(f"distinct contexts times actions is over {MAX_CELLS}; use fewer rows")
    propensities, of_row = checked_propensities(log, uniform), log.contexts.of_agent
    if not local:
        return estimates(log, propensities, Policy(actions, np.ones((of_row.max() + 1, 1)), of_row))
    maker = local.decision_maker
    bits = maker.settings.bits_per_agent if at_budget and bits is None else bits
    if cross_fitted := _has_imported(local, log) or _has_played(bandit or local, log):
        folds = np.random.default_rng(0).permutation(len(of_row)) % min(_FOLDS, len(of_row))
        learners = (_taught(maker, log.only(folds != fold)) for fold in range(folds.max() + 1))
        chances = np.vstack([_chances(each, log.contexts, bits) for each in learners])
        of_row = folds * len(log.contexts.table) + of_row
    else:
        chances = _chances(maker, log.contexts, bits)
    found = estimates(log, propensities, Policy(actions, chances, of_row), cross_fitted)
    return replace(found, bits_per_agent=bits)


def _in_process(bandit: object) -> LocalBandit | None:
    if isinstance(bandit, RemoteBandit):
        with tempfile.TemporaryDirectory() as folder:
            bandit.save(path := Path(folder) / "bandit", rounds=False)
            return LocalBandit.load(path)
    if bandit is None or isinstance(bandit, LocalBandit):
        return bandit
    raise Invalid("the bandit must be a LocalBandit, or one of a Client")


def _has_imported(local: LocalBandit, log: Log) -> bool:
    return log.rows_digest in local.imported or log.file_digest in local.imported


def _has_played(bandit: LocalBandit | RemoteBandit, log: Log) -> bool:
    """Whether the log is this bandit's own export, going by the actions of its last round."""
    if not (log.table.has("reward_status") and log.table.has("round")):
        return False
    numbers = log.table.column(log.table.title("round")).cast(pl.Int64, strict=False)
    last = max(1, int((rounds := numbers.fill_null(0).to_numpy()).max()))
    try:
        served = Counter(bandit.actions_in(last))
    except Unknown:
        return False
    except Pruned:
        return True
    return Counter(log.action_names[each] for each in log.actions[rounds == last]) <= served


def _like(maker: Bandit, changes: dict[str, Any]) -> Bandit:
    settings = Settings.checked(maker.settings.model_dump() | changes)
    new = Bandit(maker.name, 0, settings, maker.catalogue, registry=maker.registry)
    new.vocabulary, new.round_sizes = maker.vocabulary, maker.round_sizes.copy()
    return new


def _taught(maker: Bandit, log: Log) -> Bandit:
    new = _like(maker, {})
    evidence, ids = (
        log.evidence(new.learner.unbounded),
        places_of(log.action_names, new.catalogue.names),
    )
    if len((evidence := evidence.by_id(ids)).counts):
        new.warm_start(evidence)
    return new


def _chances(maker: Bandit, logged: Contexts, bits: float | None) -> Floats:
    """The log's contexts by the live actions."""
    vocabulary, rows = maker.reading(logged.table)
    if bits is None:
        return maker.policy(rows.table)[rows.of_agent]
    changes = {"bits_per_agent": bits, "controller_bits": {}, "delivery": "push", "switch_cost": 0}
    trial = _like(maker, changes | {"reward_bits_per_agent": None})
    trial.learner, trial.rounds, trial.vocabulary = maker.learner, maker.rounds, vocabulary
    trial.open_channel(DEFAULT_CONTROLLER, 0)
    return _played(trial, rows.taken(logged.of_agent), maker.usual_agents)[rows.of_agent]


def _played(trial: Bandit, contexts: Contexts, agents: int) -> Floats:
    """How often each context gets each action from the real encoder, which learns nothing here."""
    random, counts = np.random.default_rng(0), np.zeros((len(contexts.table), len(trial.live)))
    drawn = random.choice(contexts.of_agent, min(_MEASURED_AGENTS, _MOST_MEASURED_ROUNDS * agents))
    measured = np.concatenate((drawn, np.setdiff1d(np.arange(len(counts)), drawn)))
    rest = random.choice(contexts.of_agent, _SETTLING_ROUNDS * agents + -len(measured) % agents)
    rounds = np.concatenate((rest, random.permutation(measured))).reshape(-1, agents)
    for number, rows in enumerate(rounds):
        distinct, of_agent = np.unique(rows, return_inverse=True)
        asked = Contexts(contexts.table.take(distinct), of_agent.astype(np.int32))
        actions = trial.decide(RoundRequest(asked), 0).actions
        trial.in_flight.plays[:] = 0
        np.add.at(counts, (rows, actions), number >= _SETTLING_ROUNDS)
    chances: Floats = counts / counts.sum(axis=1, keepdims=True)
    return chances
