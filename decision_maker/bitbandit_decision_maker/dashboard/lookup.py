"""One context or agent: what it was really served lately, and what the learner believes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Literal

import numpy as np

from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import Features, composed
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.arrays import Flags
from bitbandit_protocol.errors import Pruned
from bitbandit_serving.storage.outbox import Lane

Kind = Literal["context", "id"]
_MOST_MATCHES = 12
_SHOWN_ACTIONS = 50
# "Lately" goes back this many rounds, or as far as there is time for.
_MOST_ROUNDS, _SECONDS = 20, 0.2
_ROUNDS_FOR_A_RARE_ONE = 500


def _loaded(session: Session, numbers: Iterable[int]) -> Iterator[Round]:
    """Those that reached their controllers."""
    deadline = time.monotonic() + _SECONDS
    for number in numbers:
        with suppress(Pruned):
            lane = Lane(
                (record := round_store.load(session, number)).setup.controller, session.handle
            )
            if not (record.withdrawn or OUTBOX.last_of_round(session.transaction, lane, number)):
                yield record
        if time.monotonic() > deadline:
            return


def _latest_rounds(session: Session, count: int) -> Iterator[Round]:
    last = session.bandit.rounds
    return _loaded(session, range(last, max(0, last - count), -1))


def search(session: Session, text: str) -> list[dict[str, str]]:
    """Contexts and ids that hold the text, in any case. Those that equal it come first."""
    bandit, wanted = session.bandit, composed(text).casefold()
    recent = (
        name for record in _latest_rounds(session, _MOST_ROUNDS) for name in record.contexts.names
    )
    contexts = dict.fromkeys(chain(bandit.learner.known_contexts()[0], recent))
    ids = dict.fromkeys(
        i for each in bandit.channels.values() if each.roster for i in each.roster.ids
    )
    found: list[tuple[str, str]] = []
    for kind, names in (("id", ids), ("context", contexts)):
        found += [(kind, each) for each in (text, composed(text)) if each in names][:1]
        holding = (name for name in names if wanted in composed(name).casefold())
        found += [(kind, name) for name in islice(holding, _MOST_MATCHES // (1 + bool(ids)))]
    if text.startswith("{") and (asked := _context(session, text)).has_objects:
        # The learner has a view of any object, seen or not.
        found.insert(0, ("context", asked.names[0]))
    found = sorted(dict.fromkeys(found), key=lambda each: composed(each[1]) != composed(text))
    return [{"kind": kind, "name": name} for kind, name in found]


def _context(session: Session, name: str) -> ContextTable:
    return session.bandit.vocabulary.applied(Contexts.of_spellings([name])).table


def _has_context(record: Round, context: ContextTable) -> Flags:
    table = record.contexts.table
    if isinstance(table.given, Features):
        rows = table.given.fingerprints == context.features.fingerprints[0]
    else:
        rows = np.array(table.names, object) == context.names[0]
    flags: Flags = rows[record.contexts.of_agent]
    return flags


def _of_id(session: Session, agent_id: str) -> Iterator[tuple[Round, Flags]]:
    sites = [
        n
        for n, each in session.bandit.channels.items()
        if each.roster and each.roster.slots([agent_id])[0] >= 0
    ]
    frames = (round_store.frames_after(session, site, 0, _ROUNDS_FOR_A_RARE_ONE) for site in sites)
    for record in _loaded(session, sorted((n for n, _ in chain(*frames)), reverse=True)):
        if record.ids:
            yield record, np.arange(record.agents) == record.ids.places([agent_id])[0]


def look_up(session: Session, kind: Kind, name: str) -> dict[str, Any]:
    bandit, context = session.bandit, _context(session, name) if kind == "context" else None
    everyone = _of_id(session, name)
    if context:
        rounds = _latest_rounds(session, _ROUNDS_FOR_A_RARE_ONE)
        everyone = ((record, _has_context(record, context)) for record in rounds)
    served: Counter[str] = Counter()
    numbers, last = [], None
    for record, agents in islice((each for each in everyone if each[1].any()), _MOST_ROUNDS):
        actions = record.actions[agents].tolist()
        served.update(map(record.setup.actions.__getitem__, actions))
        numbers.append(record.number)
        if not (context or last):
            row = record.contexts.of_agent[agents]
            own = record.contexts.table.take(row).names[0]
            last = {
                "context": own,
                "action": record.setup.actions[actions[0]],
                "site": record.setup.controller,
            }
    context = _context(session, last["context"]) if last else context
    rows: dict[str, dict[str, Any]] = {
        action: {"action": action, "served": count, "retired": True}
        for action, count in served.items()
    }
    if context:
        asked = context, bandit.live, bandit.next_round
        (means, deviations), counts = bandit.learner.estimates(*asked), bandit.learner.pulls(*asked)
        barred = bandit.barred_in(context)[0].tolist()
        for place, action in enumerate(bandit.settings.actions):
            rows[action] = {
                "action": action,
                "served": served[action],
                "mean": float(means[0, place]),
                "deviation": float(deviations[0, place]),
                "count": None if counts is None else float(counts[0, place]),
                "barred": barred[place],
            }
    by_mean = sorted(rows.values(), key=_mean, reverse=True)
    shown = [each for each in by_mean if each["served"]][:_SHOWN_ACTIONS] + by_mean[:_SHOWN_ACTIONS]
    return {
        "rounds": numbers,
        "served": served.total(),
        "last": last,
        "action_count": len(rows),
        "actions": sorted(
            {each["action"]: each for each in shown}.values(), key=_mean, reverse=True
        ),
    }


def _mean(row: dict[str, Any]) -> float:
    return float(row.get("mean", -np.inf))
