"""From a bandit's settings to what a controller must know of them."""

import math
import secrets
from dataclasses import replace
from typing import NamedTuple

from bitbandit_decision_maker.coding.scheme import Scheme
from bitbandit_decision_maker.request.features import composed
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.budgeted import LEAST_PUSHED_CAP_BYTES
from bitbandit_protocol.link.frames import FROM_SETUP, AgentsAre, Citation
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.rest.settings import Settings

# Where most actions are barred somewhere, most of a trellis's paths are too, so it gets more.
_WINDOW_AMONG_BARS = (22, 10, 12)


class Identity(NamedTuple):
    """The fields of a set-up that settings do not give."""

    handle: int
    token: int
    version: int
    first_round: int
    name: str
    controller: str


def with_seed(settings: Settings) -> Settings:
    """An omitted seed is random, and small enough to survive any JSON parser."""
    if settings.seed is not None:
        return settings
    return settings.model_copy(update={"seed": secrets.randbits(48)})


def safe_actions(settings: Settings) -> list[int]:
    """Positions of the actions that no context bars."""
    barred = {composed(name) for names in settings.barred.values() for name in names}
    return [place for place, name in enumerate(settings.actions) if composed(name) not in barred]


def check_cap(setup: Setup, agents: int, tag_bytes: int, has_ids: bool = False) -> None:
    """The header that cites the set-up must fit. Steady ones are shorter, and leave a payload."""
    if setup.max_frame_bytes is None:
        return
    agents_are = AgentsAre.MEMBERS if has_ids else AgentsAre.AS_CITED
    header_bytes = Citation.of(setup.handle, agents, 1, FROM_SETUP, 0, 0, agents_are).size_bytes
    if setup.allowance_bytes(agents, header_bytes) < 0:
        least = header_bytes + tag_bytes
        raise Invalid(
            f"max_frame_bytes is too small for a frame; "
            f"the smallest that works{f' for {agents} agents' if agents > 1 else ''} is {least}"
        )


def setup_from(
    settings: Settings, scheme: Scheme, identity: Identity | Setup, tag_bytes: int
) -> Setup:
    assert settings.seed is not None
    bits = settings.controller_bits.get(identity.controller, settings.bits_per_agent)
    cap = settings.max_frame_bytes
    holdout_parts = math.ceil(settings.holdout * SCALE)
    exploration_parts = math.ceil(settings.exploration * SCALE)
    fallback = settings.fallback_action if any(settings.barred.values()) else None
    setup = Setup(
        **{field: getattr(identity, field) for field in Identity._fields},
        seed=settings.seed,
        actions=tuple(settings.actions),
        state_kind=scheme.state_kind,
        bits_per_agent=bits,
        max_frame_bytes=None if cap is None else cap - tag_bytes,
        unbounded_rewards=settings.reward_model == "gaussian",
        external=settings.delivery == "external",
        simulated=settings.simulated,
        keep_rounds=settings.keep_rounds,
        fallback=None if fallback is None else settings.actions.index(fallback),
        holdout_parts=holdout_parts,
        exploration_parts=exploration_parts,
        uniform_actions=tuple(safe_actions(settings)) if holdout_parts or exploration_parts else (),
        reward_bits_per_agent=settings.reward_bits_per_agent,
        notice_ms=max(1, round(settings.reward_wait_seconds * 1000 / 2)),
    )
    if fallback is not None and 2 * len(safe_actions(settings)) < len(settings.actions):
        setup = replace(setup, window_bits=_WINDOW_AMONG_BARS)
    check_cap(setup, 1, tag_bytes)
    is_tight = (setup.max_frame_bytes or LEAST_PUSHED_CAP_BYTES) < LEAST_PUSHED_CAP_BYTES
    if setup.reward_bits_per_agent and is_tight and not setup.external:
        raise Invalid(
            f"with reward_bits_per_agent, max_frame_bytes must be at least "
            f"{LEAST_PUSHED_CAP_BYTES + tag_bytes}, unless delivery is external"
        )
    return scheme.adjusted(setup, settings)
