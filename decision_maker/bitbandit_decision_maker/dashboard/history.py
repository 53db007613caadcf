"""About a hundred of a bandit's rounds, for the charts. The cost does not grow with its history."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import round_store, totals
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.errors import Pruned, Unknown
from bitbandit_protocol.payloads.raw import raw_bytes

_MOST_POINTS = 96
# A point's reward is the mean over up to this many rounds.
_ROUNDS_AVERAGED = 16
_LOADING_SECONDS = 0.1
_MOST_REMEMBERED = 4096


def _changed_agents(session: Session, record: Round) -> int | None:
    """Of those who were in their site's round before. None if the agents are strangers."""
    site = record.setup.controller
    if not (record.ids or session.bandit.channels[site].persistence.is_fleet):
        return None
    with suppress(Pruned, Unknown):
        before = round_store.load(
            session, round_store.last_standing(session, site, record.number - 1)[0]
        )
        old = places_of(before.setup.actions, record.setup.actions).take(before.actions)
        if record.ids and before.ids:
            places = before.ids.places(record.ids.names)
            return int(np.count_nonzero((old[places] != record.actions) & (places >= 0)))
        if not (record.ids or before.ids) and record.agents == before.agents:
            return int(np.count_nonzero(old != record.actions))
    return None


def _facts(session: Session, record: Round) -> dict[str, int | None]:
    """Under the names that `GET B/rounds/{n}` has for them."""
    return {
        "agents": record.agents,
        "payload_bytes": record.payload_bytes,
        "budget_bytes": budget_bytes(record.agents, record.setup.bits_per_agent),
        "frame_bytes": len(record.frame) + session.bandit.tag_bytes,
        "raw_bytes": raw_bytes(record.agents, len(record.setup.actions)),
        "changed": _changed_agents(session, record),
    }


class Histories:
    def __init__(self) -> None:
        self._facts: dict[tuple[int, int, int], dict[str, int | None]] = {}

    def of(self, session: Session) -> list[dict[str, Any]]:
        """Every round at first, then every second, fourth and so on, so that points repeat."""
        first, last = totals.first_kept_round(session), session.bandit.rounds
        stride = 1 << ((last - first) // _MOST_POINTS).bit_length()
        numbers = {last, *range(-(-first // stride) * stride, last, stride)} - {0}
        deadline, points = time.monotonic() + _LOADING_SECONDS, []
        if len(self._facts) > _MOST_REMEMBERED:
            self._facts.clear()
        for number in sorted(numbers, reverse=True):
            reward = totals.mean_reward(session, number - min(stride, _ROUNDS_AVERAGED) + 1, number)
            place = session.handle, session.stored.token, number
            if place not in self._facts and time.monotonic() < deadline:
                with suppress(Pruned):
                    self._facts[place] = _facts(session, round_store.load(session, number))
            points.append({"round": number, "reward": reward} | self._facts.get(place, {}))
        return points[::-1]
