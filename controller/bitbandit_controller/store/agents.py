"""Each id's latest action. It is in the latest round, or was noted when the id left."""

from itertools import compress
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from bitbandit_controller.store import round_store
from bitbandit_controller.store.holdings import StoredHoldings
from bitbandit_controller.store.round_store import Kept
from bitbandit_controller.store.tables import departures, rounds
from bitbandit_protocol.errors import Unknown
from bitbandit_serving.storage.database import matching

_FIELDS = ("number", "action", "received_at")
_DEPARTED = sa.select(*departures.c[_FIELDS]).where(matching(departures, "handle", "id"))
_NOTE = (_new := insert(departures)).on_conflict_do_update(
    ("handle", "id"),
    set_={name: _new.excluded[name] for name in _FIELDS},
    where=_new.excluded.number > departures.c.number,
)
_LATEST_IDS = (
    sa.select(rounds.c.number, rounds.c.ids)
    .where(matching(rounds, "handle"))
    .order_by(rounds.c.number.desc())
    .limit(1)
)
_LAST_OF_EACH_IDS = (
    sa.select(sa.func.max(rounds.c.number))
    .where(matching(rounds, "handle"), rounds.c.ids.is_not(None))
    .group_by(rounds.c.ids)
    .order_by(sa.func.max(rounds.c.number).desc())
    .limit(256)
)


class LastAction(NamedTuple):
    round: int
    action: str
    received_at: float


def last_action(holdings: StoredHoldings, agent_id: str) -> LastAction:
    setup = holdings.held.setup
    if latest := holdings.latest_round():
        served, received_at, *_ = round_store.load(holdings, latest)
        if served.ids and (place := served.ids.places([agent_id])[0]) >= 0:
            return LastAction(latest, served.setup.actions[served.actions[place]], received_at)
    if row := holdings.transaction.row(_DEPARTED, handle=setup.handle, id=agent_id):
        return LastAction(*row)
    raise Unknown(f"this controller has no action for the id {agent_id!r:.80} in {setup.name!r}")


def note_departures(holdings: StoredHoldings, new: Kept) -> None:
    """Call it before a round is added. A late round's agents may have left already."""
    transaction, handle = holdings.transaction, holdings.held.setup.handle
    latest, latest_ids = transaction.row(_LATEST_IDS, handle=handle) or (None, None)
    if latest is None or latest_ids == (new.served.ids and new.served.ids.packed):
        return
    earlier, later = sorted(
        (round_store.load(holdings, latest), new), key=lambda k: k.served.number
    )
    _note(holdings, earlier, later)


def note_again(holdings: StoredHoldings) -> None:
    """After rounds are made void: an id's note may have been of one of those."""
    handle, later = holdings.held.setup.handle, None
    for (number,) in holdings.transaction.rows(_LAST_OF_EACH_IDS, handle=handle):
        later = later or round_store.load(holdings, holdings.latest_round() or number)
        _note(holdings, round_store.load(holdings, number), later)


def _note(holdings: StoredHoldings, earlier: Kept, later: Kept) -> None:
    transaction, handle = holdings.transaction, holdings.held.setup.handle
    if (ids := (served := earlier.served).ids) is None:
        return
    left = later.served.ids.places(ids.names) < 0 if later.served.ids else ids.slots >= 0
    common = {"handle": handle, "number": served.number, "received_at": earlier.received_at}
    agents = zip(compress(ids.names, left), served.actions[left].tolist(), strict=True)
    rows = (common | {"id": name, "action": served.setup.actions[place]} for name, place in agents)
    transaction.write_many(_NOTE, rows)
