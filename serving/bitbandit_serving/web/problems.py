"""Errors as RFC 9457 problem details, written and read."""

import json
from http import HTTPStatus

from starlette.responses import Response

from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.rest.media import PROBLEM_TYPE


def problem(status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> Response:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail, "code": code}
    return Response(json.dumps(body, separators=(",", ":")), status, headers, PROBLEM_TYPE)


def problem_for(refusal: Refusal) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(refusal.status)
    return problem(refusal.status, refusal.code, str(refusal), headers)
