"""The table of schemes."""

from collections.abc import Callable

from bitbandit_decision_maker.coding import perfect
from bitbandit_decision_maker.coding.cluster import encoder as cluster
from bitbandit_decision_maker.coding.paper import marginal, paper_cluster
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput
from bitbandit_decision_maker.coding.trellis import encoder as trellis
from bitbandit_protocol.rest.settings import Scheme

ENCODERS: dict[Scheme, Callable[[EncoderInput], Encoded]] = {
    "cluster": cluster.encode,
    "trellis": trellis.encode,
    "perfect": perfect.encode,
    "paper-cluster": paper_cluster.encode,
    "marginal": marginal.encode,
}
