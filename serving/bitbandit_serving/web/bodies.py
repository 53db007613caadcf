"""Request and reply bodies: JSON, or NumPy's .npy format for large arrays.

Routes read their own bodies, so that a large one is parsed off the event loop.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from bitbandit_protocol import limits
from bitbandit_protocol.errors import Invalid, TimedOut, TooLarge
from bitbandit_protocol.limits import MAX_AGENTS, MAX_BODY_BYTES
from bitbandit_protocol.rest.media import ARRAY_TYPE, JSON_TYPE, array_in
from bitbandit_protocol.rest.messages import RewardsRequest
from bitbandit_protocol.rest.settings import invalid_from
from bitbandit_protocol.rewards import GivenRewards

Model = TypeVar("Model", bound=BaseModel)
_BINARY_SCHEMA = {"schema": {"type": "string", "format": "binary"}}
# Each value costs far more memory once parsed than its few bytes of JSON.
_MOST_JSON_VALUES = 3 * MAX_AGENTS


async def next_chunk(request: Request) -> tuple[bytes, bool]:
    """Some of the body, and whether more will come. Only an upload that stalls is given up."""
    try:
        async with asyncio.timeout(limits.UPLOAD_PAUSE_SECONDS):
            message = await request.receive()
    except TimeoutError:
        raise TimedOut(f"no more of the body came for {limits.UPLOAD_PAUSE_SECONDS} s") from None
    if message["type"] == "http.disconnect":
        raise Invalid("the connection closed before the body ended")
    return message.get("body", b""), message.get("more_body", False)


@dataclass(frozen=True)
class Body:
    media_type: str
    data: bytes

    @classmethod
    async def of(cls, request: Request, most_bytes: int = MAX_BODY_BYTES) -> "Body":
        headers = dict(reversed(request.scope["headers"]))
        chunks, size, more = [], 0, True
        while more and max(size, int(headers.get(b"content-length", 0))) <= most_bytes:
            chunk, more = await next_chunk(request)
            chunks.append(chunk)
            size += len(chunk)
        if more or size > most_bytes:
            raise TooLarge(f"the body is over the limit of {most_bytes} bytes")
        media_type = headers.get(b"content-type", b"").partition(b";")[0].decode("latin-1")
        return cls(media_type.strip().lower(), b"".join(chunks))

    def parsed(self, model: type[Model]) -> Model:
        if self.media_type != JSON_TYPE and not self.media_type.endswith("+json"):
            raise Invalid(f"this call needs the header Content-Type: {JSON_TYPE}")
        if (
            len(self.data) > _MOST_JSON_VALUES
            and sum(map(self.data.count, b",[{")) > _MOST_JSON_VALUES
        ):
            raise TooLarge(f"the body holds over {_MOST_JSON_VALUES} values")
        try:
            return model.model_validate_json(self.data)
        except ValidationError as error:
            raise invalid_from(error) from None

    def array(self, kinds: str, subject: str) -> Any:
        array = array_in(self.data)
        if array.ndim != 1 or array.dtype.kind not in kinds or len(array) > MAX_AGENTS:
            raise Invalid(f"the array must be flat, with up to {MAX_AGENTS} {subject}")
        return array

    def rewards(self) -> GivenRewards:
        if self.media_type == ARRAY_TYPE:
            return GivenRewards.checked(self.array("biuf", "numbers"))
        request = self.parsed(RewardsRequest)
        return GivenRewards.checked(request.rewards, request.agents, request.ids, request.final)


def json_reply(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type=JSON_TYPE)


def documented(
    model: type[BaseModel] | None, example: Any = None, binary_type: str | None = None
) -> dict[str, Any]:
    """The OpenAPI description of a body that a route reads for itself."""
    content: dict[str, Any] = {}
    if model:
        content[JSON_TYPE] = {"schema": model.model_json_schema(), "example": example}
    if binary_type:
        content[binary_type] = _BINARY_SCHEMA
    return {"requestBody": {"required": True, "content": content}}


REWARDS_BODY = documented(
    RewardsRequest, {"ids": ["roof", "hall", "yard", "gate"], "rewards": [1, 0, 0, 1]}, ARRAY_TYPE
)
