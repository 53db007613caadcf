"""Checking what a user says of how a log's actions were chosen."""

import numpy as np

from bitbandit.logs.log import Log
from bitbandit_decision_maker.analysis.cells import depends_on_context
from bitbandit_decision_maker.analysis.feature_gain import follows_a_feature
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.errors import Invalid

# A claim is refused if the log is this many standard errors from it, and off by this share.
_ERRORS, _SHARE = 4.5, 0.02
_ADVICE = "name the column that holds each action's chance as the propensity"


def checked_propensities(log: Log, uniform: bool) -> Floats:
    if log.propensities is not None and (log.columns.propensity or not uniform):
        _check_weights(log, log.propensities)
        return log.propensities
    if not uniform:
        if log.table.has("reward_status"):
            raise Invalid(
                "some rows of this export have no propensity; under trellis they have one only "
                "if the bandit has a holdout, so set one"
            )
        raise Invalid(
            "evaluation needs the chance that each action was logged with. Was logging uniform? "
            "Then say so (--uniform, or uniform=True); otherwise name the propensity column"
        )
    _check_uniform(log)
    return np.full(len(log.rewards), 1 / len(log.action_names))


def _check_uniform(log: Log) -> None:
    counts, width = np.bincount(log.actions), len(log.action_names)
    excess = np.abs(counts - counts.mean())
    # Counts as small as a few are skewed, so the test allows a few rows more.
    allowance = _ERRORS * (counts.mean() * (1 - 1 / width)) ** 0.5 + 2
    if excess.max() > max(allowance, _SHARE * counts.mean()):
        most, least = counts.argmax(), counts.argmin()
        raise Invalid(
            f"the log is not uniform: {log.action_names[most]!r} has {counts[most]:,} rows, and "
            f"{log.action_names[least]!r} has {counts[least]:,}; {_ADVICE}"
        )
    table = log.contexts.table
    places = log.contexts.of_agent.astype(np.intp) * width + log.actions
    cells = np.bincount(places, minlength=len(table) * width).reshape(-1, width).astype(float)
    if depends_on_context(cells) or (
        table.has_objects and follows_a_feature(table.features, cells)
    ):
        raise Invalid(f"the log is not uniform: its actions depend on the context; {_ADVICE}")


def _check_weights(log: Log, propensities: Floats) -> None:
    """An action's rows, each counted 1 / propensity times, can stand for at most the whole log."""
    rows, totals = len(propensities), np.bincount(log.actions, 1 / propensities)
    errors = np.sqrt(np.bincount(log.actions, (1 - propensities) / propensities**2))
    if (excess := totals - _ERRORS * errors - rows * (1 + _SHARE)).max() > 0:
        own = log.actions == (action := excess.argmax())
        allowed = own.sum() * rows / totals[action]
        raise Invalid(
            f"the propensities do not fit the log: {log.action_names[action]!r} has {own.sum():,} "
            f"of {rows:,} rows, and its propensities allow about {allowed:,.0f}"
        )
