"""Queueing a round's reports for the decision maker, or for whoever collects them."""

from functools import partial

import numpy as np

from bitbandit_controller.served_round import ServedRound
from bitbandit_controller.store.holdings import StoredHoldings
from bitbandit_controller.store.tables import OUTBOX
from bitbandit_protocol.arrays import Flags, Floats
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import (
    Report,
    rewards_in,
    whole_report,
    within_cap,
    write_reports,
)
from bitbandit_protocol.link.tags import SELF_CONTAINED, binding
from bitbandit_serving.storage.database import Transaction
from bitbandit_serving.storage.outbox import Entry, Lane

DECISION_MAKER = "decision-maker"
# No courier has this peer: its reports wait until someone collects them.
COLLECTOR = ""


def lane_of(served: ServedRound) -> Lane:
    return Lane(COLLECTOR if served.setup.external else DECISION_MAKER, served.setup.handle)


def reported_in(entry: Entry, served: ServedRound) -> Flags:
    """The agents whose rewards a queued report holds."""
    return ~np.isnan(Report.read(entry.body).said(served).rewards)


def with_unsure(
    holdings: StoredHoldings,
    served: ServedRound,
    known: Floats,
    offered: Floats,
    final: bool,
) -> list[bytes]:
    """An earlier call's entry may be refused or merged, so it cannot answer for this call.

    Rewards that may not have arrived go again, in this call's own reports.
    """
    queued = OUTBOX.of_round(holdings.transaction, lane_of(served), served.number)
    is_doubted = served.number <= holdings.held.doubted_through
    if served.setup.reward_bits_per_agent:
        is_repeat = (~np.isnan(known) & ~np.isnan(offered)).any()
        is_unsure = is_repeat and (queued or is_doubted) and not served.is_open
        return served.budgeted_again() if is_unsure else []
    unsure = np.isnan(known) | is_doubted
    for entry in queued:
        unsure |= reported_in(entry, served)
    if not (unsure := unsure & ~np.isnan(offered)).any():
        return []
    word = Word.FINAL if final else Word.MORE_MAY_COME
    return write_reports(served, np.where(unsure, offered, np.nan), word)


def queue(
    transaction: Transaction,
    served: ServedRound,
    reports: list[bytes],
    number: int,
    claim_at: float | None = None,
) -> Entry:
    """Returns the last entry. `number` is the round to keep while they wait, or NO_ROUND."""
    lane, bound_to = lane_of(served), binding(served.setup, served.number)
    put = partial(OUTBOX.put, transaction, lane, number, claim_at=claim_at)
    read = list(map(Report.read, reports)) if len(reports) > 1 else []
    if any(report.commits for report in read):
        # Parts and their commit are one entry, so that they are accepted or refused as one.
        rewards = rewards_in(served, (each for each in read if each.awaits_commit(served)))
        return put(whole_report(served, rewards, read[-1].word), bound_to, reports)
    for report in reports:
        for message in within_cap(served.setup, report):
            entry = put(message, bound_to if message is report else SELF_CONTAINED)
    return entry
