"""A round's rewards as one array, with NaN for an agent who has none yet."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.codes.compilable import compilable
from bitbandit_protocol.errors import Conflict, Invalid
from bitbandit_protocol.limits import MAX_REWARD_MAGNITUDE
from bitbandit_protocol.plain import flat, scalar
from bitbandit_protocol.roster import IdList, RoundIds, checked_ids

RewardList = Iterable[Any]
_REWARD_TYPES = {int, float, bool, type(None)}


@dataclass(slots=True)
class GivenRewards:
    """A caller's rewards: one for each agent, or for those at `agents`, or for those with `ids`.

    `rewards` has NaN for an agent with none yet.
    """

    rewards: Floats
    agents: Integers | None = None
    ids: list[str] | None = None
    # Whether the round's wait ends now.
    final: bool = False

    @classmethod
    def checked(
        cls,
        rewards: RewardList,
        agents: Iterable[int] | None = None,
        ids: IdList | None = None,
        final: bool = False,
    ) -> "GivenRewards":
        positions = None if agents is None else _positions(agents)
        return cls(
            _numbers(rewards), positions, None if ids is None else checked_ids(ids), bool(final)
        )

    def spread(self, agents: int, round_ids: RoundIds | None) -> Floats:
        """Over the round, with NaN for an agent who has none."""
        if self.final and not len(self.rewards) and self.agents is None and self.ids is None:
            return np.full(agents, np.nan)
        if round_ids is None:
            if self.ids is not None:
                raise Invalid("this round was decided without `ids`, so its rewards take none")
            return _spread(self.rewards, self.agents, agents, "`agents`")
        if self.ids is None or self.agents is not None:
            raise Invalid("this round was decided with `ids`, so give its rewards by `ids` alone")
        places = round_ids.places(ids := self.ids)
        if (places < 0).any():
            raise Invalid(f"the id {ids[places.argmin()]!r:.80} is not in this round")
        return _spread(self.rewards, places, agents, "`ids`")


def _numbers(rewards: RewardList) -> Floats:
    """None, or a masked value, means no reward. NaN is refused."""
    given = flat(rewards, "rewards")
    if isinstance(given, list) and not set(map(type, given)) <= _REWARD_TYPES:
        given = list(map(scalar, given))
        for place, value in enumerate(given):
            if type(value) not in _REWARD_TYPES:
                raise Invalid(f"rewards[{place}] is {value!r:.40}, and must be a number or null")
    try:
        values = np.array(given, np.float64)
    except OverflowError:
        raise Invalid(f"a reward is not within ±{MAX_REWARD_MAGNITUDE:g}") from None
    if _are_finite(values):
        return values
    for place in (~np.isfinite(values)).nonzero()[0].tolist():
        if given[place] is not None:
            raise Invalid(
                f"rewards[{place}] is {str(values[place]).replace('nan', 'NaN')}, which no "
                "reward_model takes; use null for no reward"
            )
    return values


@compilable
def _are_finite(values: Floats) -> bool:
    return bool(np.isfinite(values).all())


def _positions(agents: Iterable[int]) -> Integers:
    given = flat(agents, "`agents`")
    with suppress(ValueError):
        listed = np.asarray(given)
        if listed.ndim == 1 and (listed.dtype.kind in "iu" or not listed.size):
            return listed.astype(np.int64)
    raise Invalid("`agents` must hold positions: whole numbers from 0")


def _spread(rewards: Floats, positions: Integers | None, agents: int, field: str) -> Floats:
    expected = agents if positions is None else len(positions)
    if len(rewards) != expected:
        subject = "the round has" if positions is None else f"{field} lists"
        raise Invalid(f"there are {len(rewards)} rewards, but {subject} {expected} agents")
    if positions is None:
        return rewards
    if len(positions) and (positions.min() < 0 or positions.max() >= agents):
        raise Invalid(f"`agents` must hold positions from 0 to {agents - 1}")
    if len(repeated := (np.bincount(positions) > 1).nonzero()[0]):
        raise Invalid(f"`agents` lists position {repeated[0]} more than once")
    spread = np.full(agents, np.nan)
    spread[positions] = rewards
    return spread


def _agent(place: int, ids: RoundIds | None) -> str:
    return f"agent {place}" if ids is None else f"the id {ids.names[place]!r:.80}"


def check_range(rewards: Floats, unbounded: bool, ids: RoundIds | None = None) -> None:
    least, most = (-MAX_REWARD_MAGNITUDE, MAX_REWARD_MAGNITUDE) if unbounded else (0.0, 1.0)
    if _outside_count(rewards, least, most):
        agent = ((rewards < least) | (rewards > most)).argmax()
        whose = f"at position {agent}" if ids is None else f"of {_agent(int(agent), ids)}"
        hint = "" if unbounded else '; for other rewards use reward_model "gaussian"'
        raise Invalid(
            f"the reward {whose} is {rewards[agent]:g}, outside {least:g} to {most:g}{hint}"
        )


@compilable
def _outside_count(rewards: Floats, least: float, most: float) -> int:
    return int(np.count_nonzero((rewards < least) | (rewards > most)))


@compilable
def missing_count(rewards: Floats) -> int:
    return int(np.count_nonzero(np.isnan(rewards)))


def conflicts(known: Floats, offered: Floats) -> Flags:
    flags: Flags = np.abs(known - offered) > 0
    return flags


def new_rewards(known: Floats | None, offered: Floats, ids: RoundIds | None = None) -> Floats:
    """Those of `offered` that are not known yet. A repeat is dropped; a change is refused."""
    if known is None:
        return offered
    if (changed := conflicts(known, offered)).any():
        agent = changed.argmax()
        raise Conflict(
            f"{_agent(int(agent), ids)} already has the reward {known[agent]:g}, "
            f"not {offered[agent]:g}"
        )
    return np.where(np.isnan(known), offered, np.nan)


def merged(known: Floats | None, new: Floats) -> Floats:
    return new if known is None else np.fmax(known, new)
