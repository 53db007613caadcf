"""Learning from a log, once for each digest."""

from functools import partial
from typing import Any

import sqlalchemy as sa

from bitbandit_decision_maker.imported import evidence_in
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import imports
from bitbandit_protocol.limits import MAX_ROUND
from bitbandit_protocol.rest.imports import (
    ImportRequest,
)
from bitbandit_serving.storage.database import matching

_IMPORTED = sa.select(imports.c.row_count).where(matching(imports, "handle", "digest"))
_ALL = sa.select(imports.c.digest, imports.c.row_count).where(matching(imports, "handle"))


def import_once(session: Session, request: ImportRequest) -> dict[str, Any]:
    bandit, place = session.bandit, {"handle": session.handle, "digest": request.digest}
    if (rows := session.transaction.value(_IMPORTED, **place)) is not None:
        return {"rows": rows, "counted": False}
    rows = bandit.warm_start(evidence_in(request, bandit), partial(round_store.unlearned, session))
    note(session, dict.fromkeys(request.digests, min(rows, MAX_ROUND)))
    return {"rows": rows, "counted": True}


def note(session: Session, rows_by_digest: dict[str, int]) -> None:
    for digest, rows in rows_by_digest.items():
        row = {"handle": session.handle, "digest": digest, "row_count": rows}
        session.transaction.put(imports, **row)


def noted(session: Session) -> dict[str, int]:
    return dict(session.transaction.rows(_ALL, handle=session.handle))
