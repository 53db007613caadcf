"""How long to wait before each further try."""

from collections.abc import Iterator

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


def pauses(patience_seconds: float = float("inf")) -> Iterator[float]:
    """Pauses that double up to a ceiling, until they add up to `patience_seconds`."""
    pause, waited = _FIRST_PAUSE_SECONDS, 0.0
    while waited < patience_seconds:
        yield pause
        pause, waited = min(2 * pause, _LONGEST_PAUSE_SECONDS), waited + pause
