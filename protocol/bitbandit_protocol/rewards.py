"""A round's rewards as one array, with NaN for an agent who has none yet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bitbandit_protocol.arrays import Flags, Floats, Integers
from bitbandit_protocol.errors import Conflict, Invalid
from bitbandit_protocol.limits import MAX_REWARD_MAGNITUDE
from bitbandit_protocol.roster import IdList, RoundIds, checked_ids

RewardList = Sequence[float | None] | Floats | Integers


@dataclass(frozen=True)
class GivenRewards:
    """A caller's rewards: one for each agent, or for those at `agents`, or for those with `ids`."""

    rewards: RewardList
    agents: Sequence[int] | None = None
    ids: IdList | None = None
    # Whether the round's wait ends now.
    final: bool = False

    def spread(self, agents: int, round_ids: RoundIds | None) -> Floats:
        """Over the round, with NaN for an agent who has none."""
        if round_ids is None:
            if self.ids is not None:
                raise Invalid("this round was decided without `ids`, so its rewards take none")
            if self.final and self.agents is None and not len(self.rewards):
                return np.full(agents, np.nan)
            return _spread(self.rewards, self.agents, agents, "`agents`")
        if self.ids is None or self.agents is not None:
            raise Invalid("this round was decided with `ids`, so give its rewards by `ids` alone")
        places = round_ids.places(ids := checked_ids(self.ids))
        if (places < 0).any():
            raise Invalid(f"the id {ids[places.argmin()]!r:.80} is not in this round")
        return _spread(self.rewards, places, agents, "`ids`")


def _spread(
    rewards: RewardList, positions: Sequence[int] | Integers | None, agents: int, field: str
) -> Floats:
    """None means no reward. NaN is refused."""
    try:
        values = np.array(rewards, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise Invalid("rewards must be numbers or null") from None
    expected = agents if positions is None else len(positions)
    if values.shape != (expected,):
        subject = "the round has" if positions is None else f"{field} lists"
        raise Invalid(f"there are {values.size} rewards, but {subject} {expected} agents")
    for position in np.isnan(values).nonzero()[0].tolist():
        if rewards[position] is not None:
            raise Invalid(
                f"rewards[{position}] is NaN, which no reward_model takes; use null for no reward"
            )
    if positions is None:
        return values
    listed = np.asarray(positions)
    if listed.size and (
        listed.dtype.kind not in "iu" or listed.min() < 0 or listed.max() >= agents
    ):
        raise Invalid(f"`agents` must hold positions from 0 to {agents - 1}")
    listed = listed.astype(np.int64)
    if len(repeated := (np.bincount(listed) > 1).nonzero()[0]):
        raise Invalid(f"`agents` lists position {repeated[0]} more than once")
    spread = np.full(agents, np.nan)
    spread[listed] = values
    return spread


def _agent(place: int, ids: RoundIds | None) -> str:
    return f"agent {place}" if ids is None else f"the id {ids.names[place]!r:.80}"


def check_range(rewards: Floats, unbounded: bool, ids: RoundIds | None = None) -> None:
    least, most = (-MAX_REWARD_MAGNITUDE, MAX_REWARD_MAGNITUDE) if unbounded else (0, 1)
    outside = (rewards < least) | (rewards > most)
    if np.count_nonzero(outside):
        agent = outside.argmax()
        whose = f"at position {agent}" if ids is None else f"of {_agent(int(agent), ids)}"
        hint = "" if unbounded else '; for other rewards use reward_model "gaussian"'
        raise Invalid(
            f"the reward {whose} is {rewards[agent]:g}, outside {least:g} to {most:g}{hint}"
        )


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
