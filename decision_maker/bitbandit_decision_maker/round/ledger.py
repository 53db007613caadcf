"""When a round's rewards count, and the running totals of those that have."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.round.lift import Lift
from bitbandit_decision_maker.round.outage import Reporting
from bitbandit_decision_maker.round.outcome import (
    LEFT_OUT,
    OVER,
    ROUNDED,
    TALLY,
    TAUGHT,
    Outcome,
    total,
)
from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.arrays import Flags, Floats
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.budgeted import Budgeted, Totals
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import Said
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import check_range, merged, missing_count, new_rewards

_ALL = slice(None)
# A mark that lasts only until the learner is given the default.
_TO_DEFAULT = np.uint8(0x80)
_OVER_AND_TAUGHT = OVER | TAUGHT


class _Before(NamedTuple):
    """A round's totals before a change, and what the learner was told of its missing rewards."""

    counted: Totals
    default: float | None

    @classmethod
    def of(cls, outcome: Outcome | None) -> "_Before":
        return cls(outcome.counted, outcome.taught_default) if outcome else cls(Totals(), None)


@dataclass
class Ledger:
    """Totals move as soon as a reward is accepted. Evidence waits until an agent's wait is over.

    Were the first rewards learned at once, a caller who reports clicks first would make whatever
    was played most look perfect.
    """

    rewards_counted: int = 0
    reward_sum: float = 0.0
    lift: Lift = field(default_factory=Lift)
    reporting: Reporting = field(default_factory=Reporting)

    def accept(self, record: Round, said: Said, settings: Settings, now: float) -> list[Evidence]:
        """Take rewards, or with none just the news that the round's actions were fetched."""
        new, known = _news(record, said), record.outcome
        if not (known or said.inexact or record.settled or missing_count(new)):
            return self._all_at_once(record, new, said.is_direct)
        before = _Before.of(known)
        outcome = record.outcome = known or _begun(record, new)
        has_news = bool(said.inexact) or missing_count(new) < len(new)
        if known and has_news and record.settled and not before.counted.count:
            # Nothing was learned from the round, so its wait can start again.
            record.settled, outcome.marks[:] = False, 0
        if record.settled:
            self.reporting.reported += len(new) - missing_count(new)
        replaced = outcome.has(TAUGHT) & ~np.isnan(new) if known else None
        if known:
            outcome.rewards = merged(known.rewards, new)
        outcome.is_timed |= said.is_direct
        if said.inexact:
            _note_rounding(outcome, said, said.inexact, new)
        if not record.settled and record.due_at is None:
            # The controller tells of a fetch half a wait after it, and a round may arrive late.
            wait = settings.reward_wait_seconds
            record.due_at = max(min(record.decided_at, now) + wait, now + wait / 2)

        if said.word == Word.FINAL and not (said.inexact and said.inexact.is_tally):
            self._end_wait(record, said.span, settings.default_reward)
        elif said.word == Word.COMPLETE or not missing_count(outcome.rewards):
            self._end_wait(record, _ALL, None, is_complete=True)
        elif record.due_at is not None and record.due_at <= now:
            self._time_out(record, settings)
        return self._taught(record, before, replaced)

    def _all_at_once(self, record: Round, rewards: Floats, is_direct: bool) -> list[Evidence]:
        """The usual case, in which no agent waits and none takes the default."""
        outcome = record.outcome = _begun(record, rewards)
        outcome.marks.fill(_OVER_AND_TAUGHT)
        outcome.is_timed |= is_direct
        record.settled, record.due_at = True, None
        self.reporting.count_settled(len(rewards), len(rewards))
        self.rewards_counted += len(rewards)
        self.reward_sum += total(rewards)
        return [self._evidence(record, rewards)]

    def settle(self, record: Round, settings: Settings) -> list[Evidence]:
        """End a round's wait, since its time is up."""
        record.outcome = record.outcome or _begun(record, np.full(record.agents, np.nan))
        before = _Before.of(record.outcome)
        self._time_out(record, settings)
        return self._taught(record, before, None)

    def _time_out(self, record: Round, settings: Settings) -> None:
        outcome = record.outcome
        assert outcome
        if outcome.is_timed:
            self._end_wait(record, _ALL, settings.default_reward)
            return
        # With no word from the controller, a missing reward may only be lost. Those that came are
        # a fair sample, unless this caller leaves out its failures.
        record.settled, record.due_at = True, None
        if (
            settings.default_reward is None
            or self.reporting.reports_all
            or not self.reporting.agents
        ):
            outcome.marks[~np.isnan(outcome.rewards)] |= OVER

    def _end_wait(
        self, record: Round, span: slice, default: float | None, is_complete: bool = False
    ) -> None:
        outcome = record.outcome
        assert outcome
        ending = outcome.marks[span] & OVER == 0
        if not np.count_nonzero(ending):
            return
        outcome.marks[span] |= OVER
        if span == _ALL or outcome.has(OVER).all():
            record.settled, record.due_at = True, None
            given = record.agents if is_complete else outcome.given.count
            if self.reporting.count_settled(record.agents, given) or given == record.agents:
                return
        if default is not None:
            outcome.default = default if outcome.default is None else outcome.default
            has_none = ending & np.isnan(outcome.rewards[span]) & ~outcome.has(LEFT_OUT)[span]
            outcome.marks[span][has_none] |= _TO_DEFAULT

    def _taught(self, record: Round, before: _Before, replaced: Flags | None) -> list[Evidence]:
        """Move the totals, and return what the learner lacks of agents whose wait is over."""
        outcome = record.outcome
        assert outcome
        rewards, evidence = outcome.rewards, []
        default = outcome.taught_default
        if before.default is not None and (replaced is not None):
            moved = np.where(replaced, rewards, np.nan)
            if default != before.default:
                moved[outcome.defaulted] = default
            if missing_count(moved) < len(moved):
                evidence.append(self._evidence(record, moved, before.default))
        if default is not None:
            rewards = np.where(outcome.has(_TO_DEFAULT), default, rewards)
        ready = (outcome.marks & _OVER_AND_TAUGHT == OVER) & ~np.isnan(rewards)
        if count := np.count_nonzero(ready):
            outcome.marks = outcome.marks & ~_TO_DEFAULT | TAUGHT * ready
            evidence.append(
                self._evidence(
                    record, rewards if count == len(ready) else np.where(ready, rewards, np.nan)
                )
            )
        after = outcome.counted
        self.rewards_counted += after.count - before.counted.count
        self.reward_sum += after.sum - before.counted.sum
        return evidence

    def _evidence(self, record: Round, rewards: Floats, replacing: float | None = None) -> Evidence:
        setup = record.setup
        if setup.holdout_parts:
            self.lift.add(record.held_out(), rewards, replacing)
        played = record.number, record.contexts, record.actions
        return Evidence.of(*played, rewards, setup.unbounded_rewards, replacing)


def _begun(record: Round, rewards: Floats) -> Outcome:
    (outcome := Outcome.of(rewards)).is_timed = not record.setup.controller_ends_wait
    return outcome


def _news(record: Round, said: Said) -> Floats:
    """The rewards that are not known yet. Any refusal comes from here, before anything changes."""
    setup, known = record.setup, record.outcome
    if said.is_direct and setup.reward_bits_per_agent:
        raise Invalid("this round has reward_bits_per_agent, so give its rewards to the controller")
    if not said.inexact:
        check_range(said.rewards, setup.unbounded_rewards, record.ids)
        return new_rewards(known.rewards if known else None, said.rewards, record.ids)
    if not known:
        return said.rewards
    return np.where(
        np.isnan(known.rewards) & (said.span.start not in known.exact), said.rewards, np.nan
    )


def _note_rounding(outcome: Outcome, said: Said, inexact: Budgeted, new: Floats) -> None:
    assert inexact.totals
    key = TALLY if inexact.is_tally else said.span.start
    if key not in outcome.exact and inexact.left_out is not None:
        outcome.marks[~np.isnan(new)] |= ROUNDED
        outcome.marks[said.span][inexact.left_out] |= LEFT_OUT
    # A repeat may come late, and the count only ever grows.
    outcome.exact[key] = max(
        outcome.exact.get(key, Totals()), inexact.totals, key=lambda t: t.count
    )
