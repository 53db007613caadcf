"""Refusals: the caller's input was not accepted, and nothing changed."""


class Refusal(Exception):
    """A request, frame or report that was turned down. The message names the cause."""

    status = 400
    code = "refused"


class Invalid(Refusal, ValueError):
    status = 422
    code = "invalid"


class Truncated(Invalid):
    code = "truncated"


class Unauthorized(Refusal):
    status = 401
    code = "unauthorized"


class Forbidden(Refusal):
    status = 403
    code = "forbidden"


class Unknown(Refusal, LookupError):
    status = 404
    code = "unknown"


class Conflict(Refusal):
    status = 409
    code = "conflict"


class MissingState(Conflict):
    """The frame cites a set-up or a state that this controller does not hold."""

    code = "missing-state"


class Pruned(Refusal, LookupError):
    status = 410
    code = "pruned"


class TooLarge(Refusal):
    status = 413
    code = "too-large"


class Unavailable(Refusal):
    """Nothing is wrong with the request. It may be sent again later."""

    status = 503
    code = "unavailable"


REFUSALS: tuple[type[Refusal], ...] = (
    Refusal,
    Invalid,
    Truncated,
    Unauthorized,
    Forbidden,
    Unknown,
    Conflict,
    MissingState,
    Pruned,
    TooLarge,
    Unavailable,
)


def refusal_for(code: str, detail: str) -> Refusal:
    """Rebuild a refusal that crossed a network as its code and message."""
    return next((kind for kind in REFUSALS if kind.code == code), Refusal)(detail)


class BudgetOverflow(Exception):
    """An encoder wrote past its allowance. This is our fault, never the caller's."""
