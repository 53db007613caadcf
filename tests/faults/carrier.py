"""Whoever carries messages and reports between the ends when delivery is external."""

from contextlib import suppress

from bitbandit_protocol.errors import MissingState, Pruned, Unavailable
from bitbandit_serving.link.delivery import LinkDown
from tests.faults.callers import NO_ANSWER
from tests.faults.promises import require


def carry_frame(callers, played=None):
    """It carries a round's messages, and takes no notice of the answers."""
    if not (callers.life.external and (played := played or callers.recent_round())):
        return
    for message in played.messages[:-1]:
        with suppress(LinkDown):
            callers.link.send(callers.controller, message, carried=True)
    with suppress(LinkDown):
        answer = callers.link.send(callers.controller, played.sealed, carried=True)
        expected = isinstance(answer, MissingState | Pruned | Unavailable | None)
        histories_differ = callers.fate.counts["decision maker restored"]
        require(expected or histories_differ, "agreement", played.number, "was refused:", answer)
        played.arrived |= answer is None and not histories_differ


def carry_reports(callers):
    with suppress(LinkDown, *NO_ANSWER):
        reports = callers.controller.end.reports(None, 1000)
        for _, sealed in callers.fate.sample(reports, len(reports)):
            if isinstance(callers.link.send(callers.maker, sealed, carried=True), Unavailable):
                return
        if reports:
            with callers.controller.running() as end:
                end.drop_reports(None, reports[-1][0])
