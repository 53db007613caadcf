"""The table of schemes."""

from collections.abc import Callable

from decision_maker.coding import cluster, marginal, paper_cluster, perfect, trellis
from decision_maker.coding.job import Encoded, Job
from protocol.settings import Scheme

ENCODERS: dict[Scheme, Callable[[Job], Encoded]] = {
    "cluster": cluster.encode,
    "trellis": trellis.encode,
    "perfect": perfect.encode,
    "paper-cluster": paper_cluster.encode,
    "marginal": marginal.encode,
}
