"""Release 0.1.0 kept each spelling of a context apart. Their evidence is added up as it loads."""

import numpy as np

from bitbandit_decision_maker.learning.learner import Snapshot
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.features import composed


def merged_rows(saved: Snapshot) -> Snapshot:
    """A table's snapshot, with a row for each context. A cell may then be listed twice."""
    contexts = Contexts.of_spellings(saved["names"])
    if contexts.names == saved["names"]:
        return saved
    rows = np.concatenate(([0], contexts.of_agent + 1))
    faded_to = np.zeros(len(contexts.names) + 1, np.int64)
    np.maximum.at(faded_to, rows, saved["faded_to"])
    return saved | {"names": contexts.names, "rows": rows[saved["rows"]], "faded_to": faded_to}


def merged_columns(saved: Snapshot) -> Snapshot:
    """A regression's snapshot, with a column for each term."""
    old = list(map(tuple, saved["terms"]))
    new = [tuple(composed(x) if isinstance(x, str) else x for x in term) for term in old]
    if new == old:
        return saved
    places = {term: place for place, term in enumerate(dict.fromkeys(new), 1)}
    columns = [0, *map(places.__getitem__, new)]
    merging = np.eye(len(places) + 1)[columns]
    return saved | {
        "terms": list(places),
        "origins": [(columns[column], origin) for column, origin in saved["origins"]],
        "products": merging.T @ saved["products"] @ merging,
        "moments": saved["moments"] @ merging,
    }
