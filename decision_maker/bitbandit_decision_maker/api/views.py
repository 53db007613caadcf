"""What the API shows of a bandit, a round, a policy and the wire."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from typing import Any

from bitbandit_decision_maker.analysis.frame_fields import frame_fields
from bitbandit_decision_maker.request.round_request import DEFAULT_CONTROLLER
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.prelude import on_the_link
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.store import repairs, round_store
from bitbandit_decision_maker.store.session import Session
from bitbandit_decision_maker.store.tables import OUTBOX
from bitbandit_protocol.codes.budget import budget_bytes
from bitbandit_protocol.link.control import RetireFrame
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_serving.storage.outbox import Lane

View = dict[str, Any]
KeyOfSite = Callable[[str], LinkKey]


def bandit_view(session: Session, key_for: KeyOfSite) -> View:
    bandit, frames = session.bandit, None
    if bandit.settings.delivery == "external":
        frames = {
            name: _base64(key_for(name).seal(repairs.basis_of_next(session, name), SELF_CONTAINED))
            for name in bandit.channels
        }
    only = frames and (next(iter(frames.values())) if len(frames) == 1 else None)
    return {
        "name": bandit.name,
        **bandit.settings.model_dump(),
        "rounds": bandit.rounds,
        "rewards_counted": bandit.ledger.rewards_counted,
        "reward_sum": bandit.ledger.reward_sum,
        "waiting_rounds": round_store.waiting(session),
        "lift": bandit.ledger.lift.summary(),
        "setup_frame": frames and frames.get(DEFAULT_CONTROLLER, only),
        "setup_frames": frames,
    }


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def messages_of(setup: Setup, frames: Iterable[bytes], key: LinkKey) -> list[str]:
    """Control frames as a user carries them."""
    parts = (part for frame in frames for part in on_the_link(setup, frame))
    return [_base64(key.seal(part, SELF_CONTAINED)) for part in parts]


def retire_messages(setups: list[Setup], key_for: KeyOfSite) -> dict[str, list[str]]:
    return {
        setup.controller: messages_of(
            setup, [RetireFrame(setup.handle, setup.token).pack()], key_for(setup.controller)
        )
        for setup in setups
        if setup.external
    }


def sealed_frame(record: Round, key: LinkKey) -> bytes:
    return key.seal(record.frame, binding(record.setup, record.number))


def round_view(
    record: Round, delivered: bool, key_for: KeyOfSite, with_frame: bool = False
) -> View:
    setup, key = record.setup, key_for(record.setup.controller)
    frame = _base64(sealed_frame(record, key)) if setup.external or with_frame else None
    return {
        "round": record.number,
        "agents": record.agents,
        "controller": setup.controller,
        "budget_bytes": budget_bytes(record.agents, setup.bits_per_agent),
        "payload_bytes": record.payload_bytes,
        "frame_bytes": len(record.frame) + key.tag_bytes,
        "delivered": None if setup.external else delivered,
        "frame": frame,
        "messages": [*messages_of(setup, record.prelude, key), frame] if setup.external else None,
    }


def round_detail(session: Session, number: int, key_for: KeyOfSite) -> View:
    record, transaction = round_store.load(session, number), session.transaction
    queued = OUTBOX.last_of_round(
        transaction, Lane(record.setup.controller, session.handle), number
    )
    delivered = queued is None and not record.withdrawn
    key = key_for(record.setup.controller)
    return round_view(record, delivered, key_for) | {
        "actions": record.setup.names_at(record.actions),
        "ids": record.ids and record.ids.names,
        "frame_hex": sealed_frame(record, key).hex(),
        "fields": frame_fields(record, key.tag_bytes),
        "codebook_frame_hex": record.codebook_frame and record.codebook_frame.hex(),
    }


def wire_view(session: Session) -> View:
    meters = {name: channel.meter for name, channel in session.bandit.channels.items()}
    by_controller = {name: meter.summary() for name, meter in meters.items()}
    return sum(meters.values(), Meter()).summary() | {"controllers": by_controller}
