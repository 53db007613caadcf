"""A log's rewards, as an import brings them, turned into one bandit's evidence."""

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.rest.imports import ImportRequest


def evidence_in(request: ImportRequest, bandit: Bandit) -> Evidence:
    cells = request.checked_cells(bandit.learner.unbounded)
    ids = places_of(request.actions, bandit.catalogue.names)
    if (ids < 0).any():
        raise Invalid(f"{request.actions[ids.argmin()]!r:.80} is not one of the bandit's actions")
    contexts = Contexts.of_spellings(request.contexts).taken(cells["contexts"])
    cells |= {"contexts": contexts.of_agent, "actions": ids[cells["actions"]]}
    return Evidence(bandit.rounds, contexts.table, origin=request.origin, **cells)
