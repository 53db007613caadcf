"""Whoever carries frames and reports between the ends when delivery is external."""

from contextlib import suppress

from bitbandit_decision_maker.store.announcing import setup_frame
from bitbandit_protocol.errors import MissingState, Pruned, Unavailable, Unknown
from bitbandit_protocol.link.tags import SELF_CONTAINED
from bitbandit_serving.link.delivery import LinkDown
from tests.faults.callers import NAME, NO_ANSWER
from tests.faults.promises import require


def carry_frame(callers, played=None):
    if not (callers.life.external and (played := played or callers.recent_round())):
        return
    with suppress(LinkDown):
        answer = callers.link.send(callers.controller, played.sealed)
        if isinstance(answer, MissingState) or (isinstance(answer, Pruned) and answer.position):
            carry_setup(callers)
            answer = callers.link.send(callers.controller, played.sealed)
        expected = isinstance(answer, MissingState | Pruned | Unavailable | None)
        histories_differ = callers.fate.counts["decision maker restored"]
        require(expected or histories_differ, "agreement", played.number, "was refused:", answer)
        played.arrived |= answer is None and not histories_differ


def carry_setup(callers):
    with callers.maker.end.store.open(NAME) as session:
        frame = setup_frame(session.bandit, "default")
    callers.link.send(callers.controller, callers.key.seal(frame, SELF_CONTAINED))


def carry_reports(callers):
    with suppress(LinkDown, Unknown, *NO_ANSWER):
        reports = callers.controller.end.reports(NAME, 1000)
        for _, sealed in callers.fate.sample(reports, len(reports)):
            if isinstance(callers.link.send(callers.maker, sealed, carried=True), Unavailable):
                return
        if reports:
            with callers.controller.running() as end:
                end.drop_reports(NAME, reports[-1][0])
