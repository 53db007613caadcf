"""The schemes and learners that a bandit can name.

Settings hold only names. A name is looked up here, and is never taken as code to import.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Self, TypeVar

from bitbandit_decision_maker.coding.cluster.encoder import ClusterScheme
from bitbandit_decision_maker.coding.paper.marginal import MarginalScheme
from bitbandit_decision_maker.coding.paper.paper_cluster import PaperClusterScheme
from bitbandit_decision_maker.coding.perfect import PerfectScheme
from bitbandit_decision_maker.coding.scheme import Scheme
from bitbandit_decision_maker.coding.trellis.encoder import TrellisScheme
from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.learning.linear import LinearLearner
from bitbandit_decision_maker.learning.pooled import PooledLearner
from bitbandit_decision_maker.learning.thompson import ThompsonLearner
from bitbandit_protocol.errors import Invalid

_SCHEMES = (
    ClusterScheme(),
    TrellisScheme(),
    PerfectScheme(),
    PaperClusterScheme(),
    MarginalScheme(),
)
_LEARNERS = (PooledLearner, ThompsonLearner, LinearLearner)

Part = TypeVar("Part")


@dataclass(frozen=True)
class Registry:
    schemes: Mapping[str, Scheme]
    learners: Mapping[str, type[Learner]]

    def scheme(self, name: str) -> Scheme:
        if name == "comm":
            raise Invalid("scheme: comm has no bitstream, so it runs in simulation only")
        return _named("scheme", self.schemes, name)

    def learner(self, name: str) -> type[Learner]:
        return _named("learner", self.learners, name)

    def adopting(self, settings: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Take in a scheme or learner that `settings` give as an object, and name it there."""
        registry, named = self, dict(settings)
        if not isinstance(given := named.get("scheme", ""), str):
            named["scheme"] = (scheme := _as_scheme(given)).name
            registry = replace(registry, schemes={**self.schemes, scheme.name: scheme})
        if not isinstance(given := named.get("learner", ""), str):
            named["learner"] = (learner := _as_learner(given)).name
            registry = replace(registry, learners={**self.learners, learner.name: learner})
        return registry, named


BUILT_IN = Registry({each.name: each for each in _SCHEMES}, {each.name: each for each in _LEARNERS})


@cache
def installed() -> Registry:
    """Ours, and those that installed packages declare as entry points. Ours keep their names."""
    schemes = {e.name: _as_scheme(e.load()) for e in entry_points(group="bitbandit.schemes")}
    learners = {e.name: _as_learner(e.load()) for e in entry_points(group="bitbandit.learners")}
    return Registry({**schemes, **BUILT_IN.schemes}, {**learners, **BUILT_IN.learners})


def _named(kind: str, parts: Mapping[str, Part], name: str) -> Part:
    if name not in parts:
        raise Invalid(f"{kind}: {name!r:.80} is not one of {', '.join(parts)}")
    return parts[name]


def _as_scheme(given: object) -> Scheme:
    scheme = given() if isinstance(given, type) and issubclass(given, Scheme) else given
    if not isinstance(scheme, Scheme):
        raise Invalid(f"scheme: {given!r:.80} is neither a name nor a bitbandit.extend.Scheme")
    return scheme


def _as_learner(given: object) -> type[Learner]:
    if not (isinstance(given, type) and issubclass(given, Learner)):
        raise Invalid(
            f"learner: {given!r:.80} is neither a name nor a subclass of bitbandit.extend.Learner; "
            "give the class, since each bandit makes its own learner"
        )
    return given
