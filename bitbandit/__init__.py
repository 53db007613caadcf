"""Contextual bandits over links too thin to carry the actions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bitbandit.client.clients import AsyncClient, Client
    from bitbandit.decision import Decision
    from bitbandit.local import LocalBandit
    from bitbandit.logs.evaluation import evaluate
    from bitbandit.logs.off_policy import Evaluation
    from bitbandit.logs.plan_report import Plan
    from bitbandit.logs.plans import plan
    from bitbandit_protocol.errors import Conflict, Invalid, Pruned, Refusal, Unavailable, Unknown

__all__ = [
    "AsyncClient",
    "Client",
    "Conflict",
    "Decision",
    "Evaluation",
    "Invalid",
    "LocalBandit",
    "Plan",
    "Pruned",
    "Refusal",
    "Unavailable",
    "Unknown",
    "evaluate",
    "plan",
]

_HOMES = {
    "AsyncClient": "bitbandit.client.clients",
    "Client": "bitbandit.client.clients",
    "Decision": "bitbandit.decision",
    "Evaluation": "bitbandit.logs.off_policy",
    "LocalBandit": "bitbandit.local",
    "Plan": "bitbandit.logs.plan_report",
    "evaluate": "bitbandit.logs.evaluation",
    "plan": "bitbandit.logs.plans",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import bitbandit` does not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'bitbandit' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES.get(name, "bitbandit_protocol.errors")), name)
    except ModuleNotFoundError as error:
        error.add_note(f"bitbandit.{name} needs the full install: pip install .")
        raise


def __dir__() -> list[str]:
    return __all__
