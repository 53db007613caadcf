"""All that the dashboard shows of one bandit, at a cost that does not grow with its history."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from bitbandit_decision_maker.analysis.frame_fields import cluster_shares, frame_fields
from bitbandit_decision_maker.api import views
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.round.meter import json_bytes
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import round_store, totals
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.codes.budget import budget_bytes, whole_bytes
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.errors import Pruned
from bitbandit_protocol.payloads.raw import raw_bytes
from bitbandit_protocol.payloads.shares import Shares

_MOST_POINTS = 96
# A point's reward is the mean over up to this many rounds.
_ROUNDS_AVERAGED = 16
_DECODING_SECONDS = 0.1
_MOST_REMEMBERED = 4096
_SHOWN_FRAME_BYTES = 128
_CLUSTERED_CELLS = 2**19
_SHOWN_NAMES = 12


def _sizes(session: Session, record: Round) -> dict[str, int]:
    setup, agents = record.setup, record.agents
    header, charged = (
        record.header.size_bytes,
        whole_bytes(record.decoded().codebook_bits),
    )
    return {
        "header": header,
        "codebook": charged + len(record.codebook_frame or b""),
        "indices": len(record.frame) - header - charged,
        "budget": header + budget_bytes(agents, setup.bits_per_agent),
        "raw": header + raw_bytes(agents, len(setup.actions)),
        "json": header + json_bytes(setup.actions, record.actions),
    }


def _clusters(session: Session, controller: str) -> dict[str, Any]:
    bandit = session.bandit
    channel, live = bandit.channels[controller], bandit.live
    known, _ = bandit.learner.known_contexts()
    names = known[: _CLUSTERED_CELLS // len(live)]
    listed: list[dict[str, Any]] = []
    if not bandit.scheme.uses_clusters and isinstance(model := channel.state.model, Shares):
        shares = dict(
            zip(channel.setup.actions, (model.marginal.frequencies / SCALE).tolist(), strict=True)
        )
        listed.append({"plays": shares, "contexts": names[:_SHOWN_NAMES], "size": len(names)})
    elif (labels := bandit.best_clusters(ContextTable(names), controller)) is not None:
        for cluster, shares in enumerate(cluster_shares(channel.state.model, channel.setup)):
            members = np.flatnonzero(labels == cluster)
            shown = [names[member] for member in members[:_SHOWN_NAMES]]
            listed.append({"plays": shares, "contexts": shown, "size": len(members)})
    for each in listed:
        each["action_count"] = len(each["plays"])
        each["plays"] = sorted(each["plays"].items(), key=lambda pair: -pair[1])[:_SHOWN_NAMES]
    listed.sort(key=lambda each: -each["size"])
    return {"known_contexts": len(known), "placed_contexts": len(names), "clusters": listed}


class Overviews:
    def __init__(self, key_for: views.KeyOfSite) -> None:
        self._key_for = key_for
        self._sizes: dict[tuple[int, int], dict[str, int]] = {}

    def _history(self, session: Session) -> list[dict[str, Any]]:
        """Every round at first, then every second, fourth and so on, so that points repeat."""
        first, last = totals.first_kept_round(session), session.bandit.rounds
        stride, deadline = (
            1 << ((last - first) // _MOST_POINTS).bit_length(),
            time.monotonic() + _DECODING_SECONDS,
        )
        if len(self._sizes) > _MOST_REMEMBERED:
            self._sizes.clear()
        points = []
        for number in sorted(
            {last, *range(-(-first // stride) * stride, last, stride)} - {0}, reverse=True
        ):
            reward = totals.mean_reward(session, number - min(stride, _ROUNDS_AVERAGED) + 1, number)
            place = session.handle, number
            if place not in self._sizes and time.monotonic() < deadline:
                with suppress(Pruned):
                    self._sizes[place] = _sizes(session, round_store.load(session, number))
            points.append({"round": number, "reward": reward, "bytes": self._sizes.get(place)})
        return points[::-1]

    def of(self, session: Session) -> dict[str, Any]:
        bandit, frame = session.bandit, None
        controller = next(iter(bandit.channels))
        if bandit.rounds:
            record = round_store.load(session, bandit.rounds)
            controller, sealed = (
                record.setup.controller,
                views.sealed_frame(record, self._key_for(record.setup.controller)),
            )
            fields = frame_fields(record, bandit.tag_bytes)
            frame = {
                "round": record.number,
                "agents": record.agents,
                "bytes": len(sealed),
                "hex": sealed[:_SHOWN_FRAME_BYTES].hex(),
                "fields": [
                    f | {"value": None} if isinstance(f["value"], list) else f for f in fields
                ],
            }
        return {
            "bandit": views.bandit_view(session, self._key_for)
            | {"barred": None, "attributes": None, "setup_frame": None, "setup_frames": None},
            "wire": views.wire_view(session),
            "history": self._history(session),
            "controller": controller,
            "codebook": _clusters(session, controller),
            "frame": frame,
        }
