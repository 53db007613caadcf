"""Learning from a log, once for each digest."""

from functools import partial
from typing import Any

import numpy as np
import sqlalchemy as sa

from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.request.contexts import ContextTable
from bitbandit_decision_maker.store import round_store
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import imports
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_ROUND
from bitbandit_protocol.rest.imports import (
    ImportRequest,
)
from bitbandit_serving.storage.database import matching

_IMPORTED = sa.select(imports.c.row_count).where(matching(imports, "handle", "digest"))
_INSERT = imports.insert()


def import_once(session: Session, request: ImportRequest) -> dict[str, Any]:
    bandit, place = session.bandit, {"handle": session.handle, "digest": request.digest}
    if (rows := session.transaction.value(_IMPORTED, **place)) is not None:
        return {"rows": rows, "counted": False}
    cells = request.checked_cells(bandit.learner.unbounded)
    ids = {name: action for action, name in enumerate(bandit.action_names)}
    if strangers := [name for name in request.actions if name not in ids]:
        raise Invalid(f"{strangers[0]!r:.80} is not one of the bandit's actions")
    cells["actions"] = np.array([ids[name] for name in request.actions], np.int32)[cells["actions"]]
    evidence = Evidence(
        bandit.rounds, ContextTable(request.contexts), origin=request.origin, **cells
    )
    rows = bandit.warm_start(evidence, partial(round_store.unlearned, session))
    session.save_evidence([evidence])
    session.transaction.write(_INSERT, row_count=min(rows, MAX_ROUND), **place)
    return {"rows": rows, "counted": True}
