"""A `LocalBandit` in a file. What it holds beside its decision maker has its stored names here."""

import re
import time
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bitbandit.kept_rounds import KEEP_ROUNDS, UNNAMED, KeptRounds, as_served
from bitbandit_controller.served_round import ServedRound, Spending
from bitbandit_decision_maker.registry import Registry
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store.bandit_file import WholeBandit, read_bandit, write_bandit
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import BANDIT_NAME_PATTERN, MAX_BANDIT_NAME_CHARACTERS
from bitbandit_protocol.link.budgeted import Totals

Document = dict[str, Any]


def save(path: Path, name: str | None, kept: KeptRounds, imported: dict[str, int]) -> None:
    held = {n: _round_document(record, kept.served[n]) for n, record in kept.records.items()}
    held[0] = {"now": kept.clock(), "waiting": kept.waits, "kept_rounds": kept.most}
    whole = WholeBandit(kept.bandit, kept.records, imported, held)
    write_bandit(path, _name_for(path, name, kept.bandit.name), whole)


def load(
    path: Path, name: str | None, registry: Registry, clock: Callable[[], float]
) -> tuple[KeptRounds, dict[str, int]]:
    """What `save` took. The clock is shifted, so that waits go on from where they were."""
    whole = read_bandit(path, name, registry, KEEP_ROUNDS)
    bandit, records, held = whole.bandit, whole.rounds, whole.in_process
    channel = bandit.channels[min(bandit.channels, key=lambda each: each != DEFAULT_CONTROLLER)]
    own = held.get(0) or _as_of_now(records, bandit.settings.reward_wait_seconds)
    offset, waits = own["now"] - clock(), list(map(tuple, own["waiting"]))
    served = {n: _served_again(record, held.get(n)) for n, record in records.items()}
    rounds = own["kept_rounds"], OrderedDict(records), served, waits
    return KeptRounds(bandit, channel, lambda: clock() + offset, *rounds), whole.rows_by_digest


def _as_of_now(records: dict[int, Round], wait_seconds: float) -> Document:
    """For a service's bandit, whose waits go by the time of day."""
    now = time.time()
    waits = sorted((r.due_at or now + wait_seconds, n) for n, r in records.items() if r.outcome)
    return {"now": now, "waiting": waits, "kept_rounds": KEEP_ROUNDS}


def _name_for(path: Path, given: str | None, own: str) -> str:
    """A bandit with no name yet takes its file's."""
    if given is None:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", path.stem)[:MAX_BANDIT_NAME_CHARACTERS]
        return own if own != UNNAMED else stem or own
    if not re.fullmatch(BANDIT_NAME_PATTERN, given) or len(given) > MAX_BANDIT_NAME_CHARACTERS:
        raise Invalid(f"a name has up to {MAX_BANDIT_NAME_CHARACTERS} letters, digits, ., _ and -")
    return given


def _round_document(record: Round, served: ServedRound) -> Document:
    spending = served.spending
    return {
        "due_at": record.due_at,
        "rewards": served.rewards,
        "is_open": served.is_open,
        "spent_bytes": spending.payload_bytes,
        "tally": [spending.tally.count, spending.tally.sum],
    }


def _served_again(record: Round, saved: Document | None) -> ServedRound:
    """With nothing `saved`, the round is a service's, and its controller's part is lost."""
    served = as_served(record)
    if saved:
        record.due_at, served.rewards = saved["due_at"], saved["rewards"]
        served.is_open = saved["is_open"]
        served.spending = Spending(saved["spent_bytes"], Totals(*saved["tally"]))
    else:
        served.rewards = record.outcome.rewards.copy() if record.outcome else None
        served.is_open = not record.settled
    return served
