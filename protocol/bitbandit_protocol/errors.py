"""Refusals: the caller's input was not accepted, and nothing changed.

The one exception is a report that asks to be merged: its conflict says that the rest was counted.
"""


class Refusal(Exception):
    """A request, frame or report that was turned down. The message names the cause."""

    code = "refused"

    def __init__(self, cause: str, position: bytes = b"") -> None:
        """A controller adds its packed `Position` if the two ends' histories may differ."""
        super().__init__(cause)
        self.position = position


class Invalid(Refusal, ValueError):
    code = "invalid"


class Truncated(Invalid):
    code = "truncated"


class Unauthorized(Refusal):
    code = "unauthorized"


class Forbidden(Refusal):
    code = "forbidden"


class Unknown(Refusal, LookupError):
    code = "unknown"


class Conflict(Refusal):
    code = "conflict"


class MissingState(Conflict):
    """The frame cites a set-up or a state that this controller does not hold."""

    code = "missing-state"


class MissingIds(MissingState):
    """The frame is sound, and this controller does not hold all of its agents' ids."""


class MissingMembers(MissingIds):
    """The round's own members frame is not here. The next round does not need it."""


class Occupied(Conflict):
    """The frame would erase rounds. It must follow a retire frame that cites the last of them."""

    code = "occupied"


class Pruned(Refusal, LookupError):
    code = "pruned"


class Retired(Pruned):
    """The frame's bandit was deleted or replaced at this controller."""


class TimedOut(Refusal):
    code = "timed-out"


class TooLarge(Refusal):
    code = "too-large"


class Unavailable(Refusal):
    """Nothing is wrong with the request. It may be sent again later."""

    code = "unavailable"


class BudgetOverflow(Exception):
    """An encoder wrote past its allowance. This is our fault, never the caller's."""
