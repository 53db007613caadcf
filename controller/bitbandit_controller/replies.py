"""A round's actions as the body of a reply. Many calls may share one."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from fastapi import Response

from bitbandit_controller.store.endpoint import Controller
from bitbandit_controller.store.round_store import Kept
from bitbandit_protocol.errors import Refusal
from bitbandit_protocol.rest import media
from bitbandit_serving.web.bodies import json_reply


class AskedRound(NamedTuple):
    """With no number, the latest."""

    number: int | None
    after_round: int
    as_array: bool


def age_seconds(decided_at: float) -> float:
    return round(max(0.0, time.time() - decided_at), 3)


def round_replies(
    end: Controller, name: str, asked: Sequence[AskedRound]
) -> dict[AskedRound, Response | Exception]:
    def reply(number: int | None, after: int, as_array: bool) -> Response | Exception:
        try:
            kept = end.fetch(name, number, time.time(), after)
        except Refusal as refusal:
            return refusal
        return _as_array(kept) if as_array else _as_json(kept)

    return {each: reply(*each) for each in asked}


def _as_array(kept: Kept) -> Response:
    served = kept.served
    headers = {
        "Bitbandit-Round": str(served.number),
        "Bitbandit-Choices": f"{served.setup.token}.{served.setup.version}",
        "Bitbandit-Age-Seconds": str(age_seconds(kept.decided_at)),
    }
    if served.ids:
        headers["Bitbandit-Ids"] = hashlib.sha256(served.ids.packed).hexdigest()[:24]
    return Response(media.array_bytes(served.actions), 200, headers, media.ARRAY_TYPE)


def _as_json(kept: Kept) -> Response:
    served = kept.served
    names = served.setup.names_at(served.actions)
    ids = {"ids": served.ids.names} if served.ids else {}
    age = {"age_seconds": age_seconds(kept.decided_at)}
    return json_reply({"round": served.number, "actions": names} | ids | age)
