"""All that the dashboard shows of one bandit without being asked."""

from contextlib import suppress
from typing import Any

import numpy as np

from bitbandit_decision_maker.analysis.frame_fields import frame_fields
from bitbandit_decision_maker.api import views
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import round_store, totals
from bitbandit_decision_maker.store.session import Session
from bitbandit_protocol.errors import Pruned

_SHOWN_FRAME_BYTES = 48
_SHOWN_ACTIONS = 8
_SHOWN_SITES = 20
_LARGE_SETTINGS = {"actions", "attributes", "barred", "controller_bits"}


def _latest(session: Session, record: Round, key_for: views.KeyOfSite) -> views.View:
    site, counts = record.setup.controller, np.bincount(record.actions)
    sealed, persistence = (
        views.sealed_frame(record, key_for(site)),
        session.bandit.channels[site].persistence,
    )
    commonest = np.argsort(-counts, kind="stable")[: min(_SHOWN_ACTIONS, np.count_nonzero(counts))]
    return {
        "round": record.number,
        "controller": site,
        "agents": record.agents,
        "first_id": record.ids and record.ids.names[0],
        "stay": persistence.stay * persistence.is_fleet,
        "frame_bytes": len(sealed),
        "hex": sealed[:_SHOWN_FRAME_BYTES].hex(),
        "fields": [
            each | {"value": None} if isinstance(each["value"], list) else each
            for each in frame_fields(record, session.bandit.tag_bytes)
        ],
        "served": [(record.setup.actions[each], int(counts[each])) for each in commonest],
    }


def _sites(session: Session, peers: dict[str, views.View]) -> views.View:
    """Those with trouble first. A removed site is left out."""
    unsent = totals.unsent_rounds(session)
    sites: list[views.View] = [
        peers[name] | {"name": name, "unsent_rounds": unsent.get(name, 0)}
        for name in session.bandit.channels
        if name in peers
    ]
    sites.sort(key=lambda each: (-each["unsent_rounds"], not each["fault"]))
    return {
        "count": len(sites),
        "down": sum(bool(each["fault"]) for each in sites),
        "unsent_rounds": sum(unsent.values()),
        "shown": sites[:_SHOWN_SITES],
    }


def overview(session: Session, key_for: views.KeyOfSite, peers: dict[str, Any]) -> views.View:
    bandit, latest = session.bandit, None
    if bandit.rounds:
        with suppress(Pruned):
            latest = _latest(session, round_store.load(session, bandit.rounds), key_for)
    return {
        "name": bandit.name,
        # It differs whenever the bandit is made again, or its settings change.
        "version": f"{session.stored.token}.{session.stored.settings_version}",
        "settings": bandit.settings.model_dump(exclude=_LARGE_SETTINGS),
        "actions": len(bandit.live),
        "rounds": bandit.rounds,
        "usual_agents": bandit.usual_agents,
        "rewards_counted": bandit.ledger.rewards_counted,
        "mean_reward": totals.settled_mean_reward(session),
        "waiting_rounds": round_store.waiting(session),
        "lift": bandit.ledger.lift.summary(),
        "changes": bandit.learner.changes,
        "wire": sum((each.meter for each in bandit.channels.values()), Meter()).summary(),
        "sites": _sites(session, peers),
        "latest": latest,
    }
