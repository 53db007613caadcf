"""What each agent of a round may not have, by the bars and by the round's exclusions."""

import numpy as np

from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.exclusions import Exclusions
from bitbandit_decision_maker.request.features import composed
from bitbandit_decision_maker.round.catalogue import places_of
from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.limits import MAX_CELLS


def with_exclusions(
    contexts: Contexts, barred: Flags, exclusions: Exclusions, known: list[str], live: Integers
) -> tuple[Contexts, Flags]:
    """A context is split into a row for each list that its agents have. `barred` is by row."""
    lists, rows = np.zeros(1, np.intp), np.arange(len(barred))
    if exclusions.of_agent is not None:
        pairs = contexts.of_agent.astype(np.int64) * len(exclusions.lists) + exclusions.of_agent
        distinct, of_agent = np.unique(pairs, return_inverse=True)
        if len(distinct) * len(known) > MAX_CELLS:
            raise Invalid(
                f"distinct contexts and lists of exclude, times actions, is over {MAX_CELLS}; "
                "split the round"
            )
        rows, lists = np.divmod(distinct, len(exclusions.lists))
        contexts = Contexts(contexts.table.repeated(rows), of_agent.astype(np.int32))
    names = [name for each in exclusions.lists for name in each]
    # Two actions' names may differ only in how their accents are encoded. Both are then excluded.
    spellings = list(map(composed, known))
    if ((ids := places_of(list(map(composed, names)), spellings)) < 0).any():
        raise Invalid(f"exclude names {names[ids.argmin()]!r:.80}, which is not one of the actions")
    excluded = np.zeros((len(exclusions.lists), len(known)), np.bool_)
    excluded[np.arange(len(excluded)).repeat(list(map(len, exclusions.lists))), ids] = True
    barred = barred[rows] | excluded[:, places_of(spellings, spellings)[live]][lists]
    if (has_none := barred.sum(axis=1) == len(live)).any():
        context = contexts.names[has_none.argmax()]
        raise Invalid(f"exclude leaves no action for an agent whose context is {context!r:.80}")
    return contexts, barred
