"""The table of schemes."""

from collections.abc import Callable

from decision_maker.coding import cluster, perfect
from decision_maker.coding.job import Encoded, Job
from protocol.settings import Scheme

ENCODERS: dict[Scheme, Callable[[Job], Encoded]] = {
    "cluster": cluster.encode,
    "perfect": perfect.encode,
}
