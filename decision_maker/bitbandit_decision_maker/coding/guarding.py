"""A frame for a round in which some agents may not have some actions.

A scheme goes by scores, in which those actions are lowest, but a short code cannot always avoid
them. So its payload is decoded, and a guard gives each agent whom it failed another action. Where
that takes many bits, other ways to spend them are tried too, and the one that earns most is sent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bitbandit_decision_maker.coding.cluster.encoder import ClusterScheme
from bitbandit_decision_maker.coding.scheme import FALLBACK_FOR_ALL, Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.coding.trellis.encoder import TrellisScheme
from bitbandit_protocol.arrays import Flags, Integers
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.carrying import has_shares
from bitbandit_protocol.payloads.decoding import decode_payload
from bitbandit_protocol.payloads.guard import (
    MOST_PATCHES,
    Guard,
    Patch,
    nameable_actions,
    one_for_all,
)
from bitbandit_protocol.payloads.raw import raw_bytes

_TRIES = 4
# Masks over the actions may take this share of the allowance.
_MASKS_SHARE = 1 / 3


class _Frame(NamedTuple):
    """`worth` is the agents' total score, and `inner` the kind of the payload behind any guard."""

    worth: float
    encoded: Encoded
    inner: Kind
    is_patched: bool


@dataclass
class Guarding:
    """`barred` is by row and live action, and `of_agent` gives each agent's row."""

    given: EncoderInput
    barred: Flags
    of_agent: Integers

    def frame(self, scheme: Scheme) -> Encoded:
        rows = self.barred.sum(axis=0)
        for_all, for_any = rows == len(self.barred), rows > 0
        first = self._attempt(scheme, for_all)
        if first and not first.is_patched and not self._may_gain_by_trellis(first):
            return first.encoded
        frames = [first]
        if self._has_shares and self.given.shared.allowance_bytes:
            other = ClusterScheme() if isinstance(scheme, TrellisScheme) else TrellisScheme()
            frames.append(self._attempt(other, for_all))
            if not for_any.all() and (for_any != for_all).any():
                frames.append(self._attempt(scheme, for_any))
        if found := [*filter(None, frames), *self._last_resorts()]:
            return max(found, key=lambda each: each.worth).encoded
        raise Invalid(
            f"a payload of {self.given.shared.allowance_bytes} bytes cannot give every agent "
            "an action that it may have; raise the budget, or set a fallback_action that no agent "
            "excludes"
        )

    @property
    def _has_shares(self) -> bool:
        return has_shares(self.given.shared.setup)

    def _may_gain_by_trellis(self, frame: _Frame) -> bool:
        """Where bits are short, an index for each agent who must avoid something is wasteful."""
        shared, scores = self.given.shared, self.given.scores()
        is_short = 2 * len(frame.encoded.payload) > shared.allowance_bytes or not shared.state.fleet
        if not (frame.inner in (Kind.CLUSTER, Kind.MOVES) and self._has_shares and is_short):
            return False
        varies = bool(np.ptp(self.barred.view(np.uint8), axis=0).any())
        return varies and frame.worth < self._worth(scores.best_actions(len(self.of_agent)))

    def _worth(self, actions: Integers) -> float:
        scores = self.given.scores()
        return float(_picked(scores.draws, scores.group_of_agent, actions).sum(dtype=float))

    @cached_property
    def _is_uniform(self) -> Flags:
        safe: Flags = self.barred[:, list(self.given.shared.setup.uniform_actions)].sum(axis=0) == 0
        return safe

    def _masks(self, shut: Flags) -> Guard:
        """The fullest that fit. With no room to narrow the holdout's choice, there is none."""
        shared, safe = self.given.shared, self._is_uniform
        is_ample = raw_bytes(shared.agents, shared.action_count) <= shared.allowance_bytes
        narrowed = None if safe.all() else safe
        guards = [Guard(Kind.RAW, None, narrowed)]
        if (
            shut.any()
            and self._has_shares
            and (narrowed is not None or shared.state.fleet or not is_ample)
        ):
            implied = (safe | shut[list(shared.setup.uniform_actions)]).all()
            guards.insert(0, Guard(Kind.RAW, ~shut, None if implied else safe))
        for guard in guards:
            if (
                not _is_needed(guard)
                or len(guard.pack(shared.setup)) <= _MASKS_SHARE * shared.allowance_bytes
            ):
                return guard
        return Guard(Kind.RAW, None, np.zeros_like(safe))

    def _attempt(self, scheme: Scheme, shut: Flags) -> _Frame | None:
        """A shorter payload fails other agents, so the room for patches is found by trial."""
        shared, guard = self.given.shared, self._masks(shut)
        size, scores = len(guard.pack(shared.setup)) * _is_needed(guard), self.given.scores()
        if guard.is_open is not None:
            scores = scores.only(guard.is_open.nonzero()[0])
        for _ in range(_TRIES):
            inside = guard.inside(shared, size)
            if inside.allowance_bytes <= 0 or not scheme.fits(inside):
                return None
            inner = scheme.encode(replace(self.given, shared=inside, scores=lambda: scores))
            sent = guard.outside(shared, decode_payload(inside, inner.kind, inner.payload)).actions
            patches = self._patches(sent)
            if not size and not patches:
                return _Frame(self._worth(sent), inner, inner.kind, False)
            packed = replace(guard, inner=inner.kind, patches=patches).pack(shared.setup, size)
            if len(packed) == size and len(patches) <= MOST_PATCHES:
                encoded = replace(inner, kind=Kind.GUARDED, payload=packed + inner.payload)
                return _Frame(self._worth(sent), encoded, inner.kind, bool(patches))
            size = len(packed) + int(len(packed) ** 0.5)
        return None

    def _patches(self, actions: Integers) -> tuple[Patch, ...]:
        """Mends `actions` in place: with the fallback, or else with what most of them may have."""
        settings, patches = self.given.settings, []
        left = _picked(self.barred, self.of_agent, actions).nonzero()[0]
        while len(left):
            rows, counts = np.unique(self.of_agent[left], return_counts=True)
            reach = counts @ ~self.barred[rows]
            if settings.fallback_action is not None:
                reach[settings.actions.index(settings.fallback_action)] *= len(left)
            takes = ~self.barred[self.of_agent[left], action := int(reach.argmax())]
            (agents := np.zeros(len(actions), np.bool_))[left[takes]] = True
            actions[agents], left = action, left[~takes]
            patches.append(Patch(action, agents))
        return tuple(patches)

    def _last_resorts(self) -> Iterator[_Frame]:
        """One action for all, or for as many as may have it."""
        shared, scores = self.given.shared, self.given.scores()
        merits = scores.agent_counts @ scores.centre
        common = int(merits[: nameable_actions(shared) or None].argmax())
        sent = np.full(shared.agents, common)
        patches = Patch(common, sent == common), *self._patches(sent)
        guard = replace(self._masks(np.zeros(len(merits), np.bool_)), patches=patches)
        options = [FALLBACK_FOR_ALL]
        if (
            len(packed := guard.pack(shared.setup)) <= shared.allowance_bytes
            and len(patches) <= MOST_PATCHES
        ):
            options.append(Encoded(Kind.GUARDED, packed))
        elif shared.allowance_bytes:
            options.append(Encoded(Kind.GUARDED, one_for_all(shared, common)))
        for each in options:
            sent = decode_payload(shared, each.kind, each.payload).actions
            is_safe = each.kind == Kind.GUARDED or self._is_uniform.all()
            if is_safe and not _picked(self.barred, self.of_agent, sent).any():
                yield _Frame(
                    self._worth(sent), replace(each, memory=self.given.memory), Kind.RAW, True
                )


def _picked(table: Any, rows: Integers, columns: Integers) -> Any:
    """`table[rows, columns]`, which NumPy is slower at."""
    return table.take(rows * np.intp(table.shape[1]) + columns)


def _is_needed(guard: Guard) -> bool:
    return guard.is_open is not None or guard.is_uniform is not None
