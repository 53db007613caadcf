"""What a `LocalBandit` holds beside its decision maker, under the names that are stored."""

import re
from pathlib import Path
from typing import Any

from bitbandit_controller.in_memory import MemoryController
from bitbandit_controller.served_round import ServedRound, Spending
from bitbandit_decision_maker.round.channel import Channel
from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import BANDIT_NAME_PATTERN, MAX_BANDIT_NAME_CHARACTERS
from bitbandit_protocol.link.budgeted import Totals
from bitbandit_protocol.link.frames import FROM_SETUP

Document = dict[str, Any]
UNNAMED = "local"


def name_for(path: Path, given: str | None, own: str) -> str:
    """A bandit with no name yet takes its file's."""
    if given is None:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", path.stem)[:MAX_BANDIT_NAME_CHARACTERS]
        return own if own != UNNAMED else stem or own
    if not re.fullmatch(BANDIT_NAME_PATTERN, given) or len(given) > MAX_BANDIT_NAME_CHARACTERS:
        raise Invalid(f"a name has up to {MAX_BANDIT_NAME_CHARACTERS} letters, digits, ., _ and -")
    return given


def round_document(record: Round, served: ServedRound) -> Document:
    spending = served.spending
    return {
        "due_at": record.due_at,
        "rewards": served.rewards,
        "is_open": served.is_open,
        "spent_bytes": spending.payload_bytes,
        "tally": [spending.tally.count, spending.tally.sum],
    }


def served_again(record: Round, saved: Document | None) -> ServedRound:
    """With nothing `saved`, the round is a service's, and its controller's part is lost."""
    served = ServedRound(record.number, record.setup, record.frame, record.actions, ids=record.ids)
    if saved:
        record.due_at, served.rewards = saved["due_at"], saved["rewards"]
        served.is_open = saved["is_open"]
        served.spending = Spending(saved["spent_bytes"], Totals(*saved["tally"]))
    else:
        served.rewards = record.outcome.rewards.copy() if record.outcome else None
        served.is_open = not record.settled
    return served


def resumed_controller(
    channel: Channel, last_round: int, rounds: dict[int, Round], saved: dict[int, Document]
) -> MemoryController:
    setup, state = channel.origin or (channel.setup, channel.state)
    setups = [setup, channel.setup] if channel.origin else [setup]
    (controller := MemoryController()).resume(setups, last_round, channel.roster)
    if channel.state_number != FROM_SETUP:
        controller.keep_state(setup, channel.state_number, state)
    for number, record in rounds.items():
        controller.rounds[number] = served_again(record, saved.get(number))
        if record.setup.external and number > channel.state_number:
            controller.keep_state(
                record.setup, number, record.shared().state_after(record.decoded())
            )
    return controller
