"""Refusals as RFC 9457 problem details, written and read."""

import json
from http import HTTPStatus

from bitbandit_protocol import errors
from bitbandit_protocol.errors import Refusal

STATUSES: dict[type[Refusal], int] = {
    Refusal: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.Unknown: 404,
    errors.Conflict: 409,
    errors.MissingState: 409,
    errors.Pruned: 410,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Truncated: 422,
    errors.Unavailable: 503,
}
_KINDS = {kind.code: kind for kind in STATUSES}


def problem_text(status: int, code: str, detail: str) -> str:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail, "code": code}
    return json.dumps(body, separators=(",", ":"))


def refusal_text(refusal: Refusal) -> str:
    return problem_text(STATUSES[type(refusal)], refusal.code, str(refusal))


def refusal_in(status: int, body: bytes) -> Refusal:
    """An answer that is not one of our problems came from a proxy, and says nothing final."""
    try:
        fields = json.loads(body)
        return _KINDS.get(fields["code"], Refusal)(fields["detail"])
    except (ValueError, KeyError, TypeError):
        return errors.Unavailable(f"status {status} came from something other than bitbandit")
