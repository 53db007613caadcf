"""PostgreSQL's prepared statements, which nearly halve the server's work."""

import time
from typing import Any
from weakref import WeakKeyDictionary

_RUNS_BEFORE_PREPARING = 5
# A plan that was made for a small table would go on reading all of it as it grows.
_PLAN_SECONDS = 1.0


class PreparedStatements:
    def __init__(self) -> None:
        self._planned_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    def keep_fit(self, connection: Any) -> None:
        """Call it between transactions."""
        now, planned_at = time.monotonic(), self._planned_at.get(connection)
        if planned_at is None:
            connection.prepare_threshold = (
                _RUNS_BEFORE_PREPARING if _is_direct(connection) else None
            )
        elif connection.prepare_threshold and now - planned_at > _PLAN_SECONDS:
            connection.execute("DISCARD PLANS", prepare=False)
        else:
            return
        connection.commit()
        self._planned_at[connection] = now


def _is_direct(connection: Any) -> bool:
    """Behind PgBouncer statements would collide, since it shares sessions between its clients.

    For the same reason, it gives each client a made-up process id.
    """
    (process_id,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    return bool(process_id == connection.info.backend_pid)
