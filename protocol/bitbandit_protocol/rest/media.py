"""The media types of the REST API, and the parts of them that callers and servers share."""

import io
from typing import Any

import numpy as np

# On the reply to a deletion: the messages that tell each controller, if the user carries them.
MESSAGES_HEADER = "Bitbandit-Messages"
JSON_TYPE = "application/json"
PROBLEM_TYPE = "application/problem+json"
ARRAY_TYPE = "application/x-npy"
BYTES_TYPE = "application/octet-stream"


def array_bytes(array: Any) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()
