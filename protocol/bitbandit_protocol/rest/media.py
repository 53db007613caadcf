"""The media types of the REST API, and the parts of them that callers and servers share."""

import io
import json
from typing import Any

import numpy as np

from bitbandit_protocol.errors import Refusal, Unavailable, refusal_for

JSON_TYPE = "application/json"
PROBLEM_TYPE = "application/problem+json"
ARRAY_TYPE = "application/x-npy"
BYTES_TYPE = "application/octet-stream"


def array_bytes(array: Any) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def refusal_in(status: int, body: bytes) -> Refusal:
    """An answer that is not one of our problems came from a proxy, and says nothing final."""
    try:
        fields = json.loads(body)
        return refusal_for(fields["code"], fields["detail"])
    except (ValueError, KeyError, TypeError):
        return Unavailable(f"status {status} came from something other than bitbandit")
