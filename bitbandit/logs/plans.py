"""`bitbandit.plan`: what each budget would earn, going by a log."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitbandit.logs.log import ColumnNames, Columns, Log, read_log
from bitbandit.logs.plan_report import Plan
from bitbandit_decision_maker.analysis import planning
from bitbandit_decision_maker.analysis.cells import is_past_chance
from bitbandit_decision_maker.analysis.gain import Gain
from bitbandit_decision_maker.bandit import AGENTS_IF_UNKNOWN, Bandit
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.registry import installed
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_AGENTS
from bitbandit_protocol.rest.settings import Settings

# A few rows may have a smaller propensity than the rest. They do not set the level of thinning.
_LEAST_QUANTILE = 0.002
_FEWEST_ROWS = 20


def plan(
    table: Any,
    *,
    context: ColumnNames = None,
    action: str = "action",
    reward: str = "reward",
    propensity: str | None = None,
    categorical: ColumnNames = None,
    id: str | None = None,
    agents: int = AGENTS_IF_UNKNOWN,
    stay: float = 0.0,
    **settings: Any,
) -> Plan:
    """What each budget would earn, or that the log cannot tell. `table` is a data frame or a path.

    `id` names a column from which to measure `stay`. `settings` are a bandit's, such as `barred`.
    """
    columns = Columns.named(context, action, reward, propensity, categorical, id)
    return plan_log(read_log(table, columns), agents, stay, settings)


def plan_log(
    log: Log,
    agents: int,
    stay: float,
    given: dict[str, Any],
    done_one: Callable[[], None] = lambda: None,
) -> Plan:
    _check(agents, stay)
    gain, settings = gain_in(log, given)
    measured_on = None
    if returns := log.returns:
        stay, measured_on = returns.stay, f"{returns.rows:,} returns of {returns.ids:,} ids"
    found = planning.plan(gain, settings, agents=agents, stay=stay, done_one=done_one)
    return Plan(**found, stay_measured_on=measured_on)


def gain_in(log: Log, given: dict[str, Any]) -> tuple[Gain, Settings]:
    model = "gaussian" if log.unbounded else "bernoulli"
    defaults = {"actions": log.action_names, "bits_per_agent": 1, "reward_model": model, "seed": 0}
    bandit = Bandit("plan", 0, settings := Settings.checked(defaults | given), registry=installed())
    log.check_fits(settings.actions, bandit.learner.unbounded)
    is_weighted = log.propensities is not None and np.ptp(log.propensities)
    views = [log]
    if is_weighted:
        views = [_thinned(log)] if _rewards_follow_propensities(log) else [log, _thinned(log)]
    return planning.gain_in_logs([_as_known_to(bandit, each) for each in views], bandit), settings


def plan_for(bandit: Bandit, agents: int | None, stay: float) -> Plan:
    _check(agents := bandit.usual_agents if agents is None else agents, stay)
    gain = planning.gain_known_to(bandit)
    return Plan(**planning.plan(gain, bandit.settings, agents=agents, stay=stay))


def _check(agents: int, stay: float) -> None:
    if not (1 <= agents <= MAX_AGENTS and 0 <= stay <= 1):
        raise Invalid(f"agents is from 1 to {MAX_AGENTS}, and stay is a chance from 0 to 1")


def _thinned(log: Log) -> Log:
    """Rejection sampling: what is left is as if every action had been equally likely."""
    assert log.propensities is not None
    least = np.quantile(log.propensities, _LEAST_QUANTILE, method="lower")
    return log.only(np.random.default_rng(0).random(len(log.rewards)) * log.propensities <= least)


def _rewards_follow_propensities(log: Log) -> bool:
    """Within cells, as when the policy and the rewards both drift. Plain means then mislead."""
    assert log.propensities is not None
    cells = log.contexts.of_agent.astype(np.int64) * len(log.action_names) + log.actions
    _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    rewards, chances = (
        each - (np.bincount(cells, each) / sizes)[cells] for each in (log.rewards, log.propensities)
    )
    products = rewards * chances * (np.abs(chances) > 1e-9)
    sums, squares = np.bincount(cells, products), np.bincount(cells, products**2)
    statistics = sums[used := (squares > 0) & (sizes >= _FEWEST_ROWS)] ** 2 / squares[used]
    return is_past_chance(statistics.sum(), len(statistics))


def _as_known_to(bandit: Bandit, log: Log) -> Evidence:
    evidence = log.evidence(bandit.learner.unbounded)
    bandit.vocabulary, rows = bandit.reading(evidence.table)
    places = places_of(log.action_names, bandit.settings.actions)
    return evidence.under(rows).by_id(places)
