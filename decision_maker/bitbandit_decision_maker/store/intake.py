"""Taking rewards into a stored round, straight from a caller or in a controller's report."""

import numpy as np

from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import round_store, staging
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.errors import Conflict, Invalid, Pruned, Refusal, Unavailable
from bitbandit_protocol.link.reports import Report, Said
from bitbandit_protocol.rewards import conflicts
from bitbandit_serving.storage.outbox import Lane


def _progress(record: Round) -> object:
    """Something that differs whenever a round's outcome has changed."""
    outcome = record.outcome
    return outcome and (outcome.given, outcome.marks.tobytes(), outcome.is_timed, record.due_at)


def take_rewards(session: Session, record: Round, said: Said, now: float) -> bool:
    """Returns whether they told anything new."""
    known, controller = _progress(record), record.setup.controller
    confirmed = session.bandit.channels[controller].state_number
    evidence = session.bandit.reward(record, said, now)
    is_news = evidence or _progress(record) != known
    if is_news:
        round_store.save_outcome(session, record)
        session.save_evidence(evidence)
    if session.bandit.channels[controller].state_number != confirmed:
        session.save_channel(controller)
    return bool(is_news)


def take_report(
    session: Session, record: Round, report: Report, lenient: bool, now: float
) -> Refusal | None:
    """Returns a refusal that must wait for the commit. Unless `lenient`, a conflict refuses all."""
    try:
        disputed = _count_report(session, record, report, lenient, now)
    except (Conflict, Invalid) as refusal:
        if not report.commits:
            raise
        staging.unstage(session, report.round)
        return refusal
    if report.commits:
        staging.unstage(session, report.round)
    if disputed:
        return Conflict(f"{disputed} agents already had other rewards; the rest were counted")
    return None


def _count_report(
    session: Session, record: Round, report: Report, lenient: bool, now: float
) -> int:
    """Returns how many rewards were left out for a conflict."""
    channel = session.bandit.channels[record.setup.controller]
    is_news, disputed = True, 0
    if report.closes:
        report.verify_closing(record)
        if not record.withdrawn:
            channel.closed_through = max(channel.closed_through, record.number)
    elif report.awaits_commit(record):
        _check_was_sent(session, record)
        staging.stage(session, record, report)
    else:
        _check_was_sent(session, record)
        staged = staging.staged_rewards(session, record) if report.commits else None
        said = report.said(record, staged)
        if record.outcome and lenient and not said.inexact:
            clashes = conflicts(record.outcome.rewards, said.rewards)
            disputed, said.rewards[clashes] = int(np.count_nonzero(clashes)), np.nan
        is_news = take_rewards(session, record, said, now)
    size_bytes, tag_bytes = len(report.data) + report.merges, session.bandit.tag_bytes
    if is_news:
        channel.meter.count_report(size_bytes, tag_bytes)
    else:
        channel.meter.resent_report_bytes += size_bytes + tag_bytes
    session.save_channel(record.setup.controller)
    return disputed


def _check_was_sent(session: Session, record: Round) -> None:
    """A lost history's round can have the same number and frame, and other contexts."""
    if record.setup.external:
        return
    if record.withdrawn:
        raise Pruned(f"round {record.number} was withdrawn when the ends' histories differed")
    transaction, lane = session.transaction, Lane(record.setup.controller, session.handle)
    is_behind = any(head.round != record.number for head in OUTBOX.first(transaction, lane))
    if is_behind and OUTBOX.last_of_round(transaction, lane, record.number) is not None:
        raise Unavailable(f"the frame of round {record.number} has not been sent yet")
