"""Errors as HTTP replies."""

from starlette.responses import Response

from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.rest.media import PROBLEM_TYPE
from bitbandit_protocol.rest.problems import STATUSES, problem_text, refusal_text

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


def problem(status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> Response:
    return Response(problem_text(status, code, detail), status, headers, PROBLEM_TYPE)


def problem_for(refusal: Refusal) -> Response:
    status = STATUSES[type(refusal)]
    return Response(refusal_text(refusal), status, _HEADERS.get(status), PROBLEM_TYPE)
