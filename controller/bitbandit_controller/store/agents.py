"""Each id's latest action. It is in the latest round, or was noted when the id left."""

from collections.abc import Sequence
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

# After a restore, ids are looked for in this many of the latest different memberships.
_MOST_ID_LISTS = 256
_FIELDS = ("number", "action", "decided_at")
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
    .limit(_MOST_ID_LISTS)
)


class LastAction(NamedTuple):
    round: int
    action: str
    decided_at: float


class Asked(NamedTuple):
    id: str
    after_round: int


def last_actions(
    holdings: StoredHoldings, asked: Sequence[Asked]
) -> dict[Asked, LastAction | Exception]:
    setup, latest = holdings.held.setup, holdings.latest_round() or 0
    known: dict[str, LastAction] = {}
    if ids := list({each.id for each in asked if each.after_round < latest}):
        served, decided_at, *_ = round_store.load(holdings, latest)
        places = served.ids.places(ids).tolist() if served.ids else [-1] * len(ids)
        for name, place in zip(ids, places, strict=True):
            if place >= 0:
                known[name] = LastAction(
                    latest, served.setup.actions[served.actions[place]], decided_at
                )
            elif row := holdings.transaction.row(_DEPARTED, handle=setup.handle, id=name):
                known[name] = LastAction(*row)

    def answer(name: str, after: int) -> LastAction | Exception:
        if (last := known.get(name)) and last.round > after:
            return last
        since = f" after round {after}" if after else ""
        return Unknown(
            f"this controller has no action for the id {name!r:.80} in {setup.name!r}{since}"
        )

    return {each: answer(*each) for each in asked}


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
    common = {"handle": handle, "number": served.number, "decided_at": earlier.decided_at}
    agents = zip(compress(ids.names, left), served.actions[left].tolist(), strict=True)
    rows = (common | {"id": name, "action": served.setup.actions[place]} for name, place in agents)
    transaction.write_many(_NOTE, rows)
