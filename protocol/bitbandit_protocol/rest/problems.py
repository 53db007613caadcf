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
    errors.TimedOut: 408,
    errors.Conflict: 409,
    errors.MissingMembers: 409,
    errors.MissingIds: 409,
    errors.MissingState: 409,
    errors.Occupied: 409,
    errors.Retired: 410,
    errors.Pruned: 410,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Truncated: 422,
    errors.Unavailable: 503,
}
_KINDS = {kind.code: kind for kind in STATUSES}


def problem_text(status: int, code: str, detail: str, **more: str) -> str:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail, "code": code}
    return json.dumps(body | more, separators=(",", ":"))


def refusal_text(refusal: Refusal) -> str:
    more = {"position": refusal.position.hex()} if refusal.position else {}
    return problem_text(STATUSES[type(refusal)], refusal.code, str(refusal), **more)


def refusal_for(code: str, detail: str, position: bytes = b"") -> Refusal:
    return _KINDS.get(code, Refusal)(detail, position)


def refusal_in(status: int, body: bytes) -> Refusal:
    """An answer that is not one of our problems came from a proxy, and says nothing final."""
    try:
        fields = json.loads(body)
        return refusal_for(
            fields["code"], fields["detail"], bytes.fromhex(fields.get("position", ""))
        )
    except (ValueError, KeyError, TypeError):
        return errors.Unavailable(f"status {status} came from something other than bitbandit")
