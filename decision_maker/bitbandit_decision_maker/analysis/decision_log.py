"""A round as rows of the decision log: CSV, or Vowpal Wabbit's DSJSON."""

import csv
import io

import numpy as np
from pydantic_core import to_json

from bitbandit_decision_maker.coding.scheme import Scheme
from bitbandit_decision_maker.request.features import object_of_name
from bitbandit_decision_maker.round.outcome import LEFT_OUT, ROUNDED, TALLY, Outcome
from bitbandit_decision_maker.round.record import Round
from bitbandit_protocol.arrays import Floats, Integers
from bitbandit_protocol.codes.randomness import SCALE
from bitbandit_protocol.names import ESCAPED_IN_SPREADSHEETS
from bitbandit_protocol.payloads.decoding import decode_payload
from bitbandit_protocol.payloads.uniform_play import uniform_parts

CSV_HEADER = b"round,agent,context,action,reward,propensity,reward_status,holdout,id\r\n"


def played_policies(record: Round, scheme: Scheme) -> tuple[Floats, Integers] | None:
    """The distributions that agents' actions were drawn from, and which was each agent's.

    These are exact given all that the encoder knew. No encoder looks at who is in the holdout, and
    one with clusters does not look at what they will sample, unless it must keep to bars.
    Otherwise only the holdout is chance.
    """
    setup, choices = record.setup, list(record.uniform_actions)
    # The first release's trellis did look at the holdout.
    if not scheme.uses_clusters and (not setup.uniform_actions or setup.format_one):
        return None
    sent = decode_payload(record.shared(), record.header.kind, record.payload)
    rows: Integers
    if sent.clusters is None or not scheme.uses_clusters or record.was_restricted:
        actions, rows = np.unique(sent.actions, return_inverse=True)
        table = (actions[:, None] == np.arange(len(setup.actions))).astype(float)
    else:
        assert sent.sampled_from is not None
        clusters, rows = np.unique(sent.clusters, return_inverse=True)
        table = sent.sampled_from.chances(clusters)
    if choices:
        share = uniform_parts(setup, record.number) / SCALE
        table *= 1 - share
        table[:, choices] += share / len(choices)
    return table, rows


class RoundRows:
    def __init__(self, record: Round, scheme: Scheme) -> None:
        self._record, self._policies = record, played_policies(record, scheme)
        self._actions, self._held_out = record.actions, record.held_out()
        outcome = record.outcome or Outcome.of(np.full(record.agents, np.nan))
        # After a tally, any of those who took the default may have had a reward.
        defaulted = outcome.defaulted & (TALLY not in outcome.exact)
        self._rewards = np.where(defaulted, outcome.default or 0, outcome.rewards)
        is_missing = np.isnan(self._rewards)
        statuses = {
            "default": defaulted,
            "rounded": outcome.has(ROUNDED),
            "given": ~is_missing,
            "left-out": outcome.has(LEFT_OUT) | outcome.defaulted,
        }
        otherwise = "ignored" if record.settled else "waiting"
        self._statuses = np.select(list(statuses.values()), list(statuses), otherwise)

    def csv(self, start: int, stop: int) -> bytes:
        record, part = self._record, slice(start, stop)
        actions = self._actions[part]
        propensities = np.full(len(actions), np.nan)
        if self._policies:
            table, rows = self._policies
            propensities = table[rows[part], actions]
        contexts, of_agent = np.unique(record.contexts.of_agent[part], return_inverse=True)
        columns = [
            [record.number] * len(actions),
            range(start, start + len(actions)),
            _as_text([record.contexts.names[place] for place in contexts], of_agent),
            _as_text(list(record.setup.actions), actions),
            *(
                np.where(np.isnan(each), "", each.astype(object)).tolist()
                for each in (self._rewards[part], propensities)
            ),
            self._statuses[part].tolist(),
            self._held_out[part].astype(int).tolist(),
            _escaped(record.ids.names[part]) if record.ids else [""] * len(actions),
        ]
        text = io.StringIO()
        csv.writer(text).writerows(zip(*columns, strict=True))
        return text.getvalue().encode()

    def dsjson(self, start: int, stop: int) -> bytes:
        """A row with no reward or no propensity is marked `_skipLearn`, and has no label."""
        record, lines = self._record, []
        choices = [{"action": {"name": name}} for name in record.setup.actions]
        for agent in range(start, min(stop, record.agents)):
            action, reward = int(self._actions[agent]), float(self._rewards[agent])
            features = object_of_name(record.contexts.names[record.contexts.of_agent[agent]])
            order = [action, *range(action), *range(action + 1, len(choices))]
            line: dict[str, object] = {"_skipLearn": True}
            chances = None
            if self._policies:
                chances = self._policies[0][self._policies[1][agent], order].tolist()
                if not np.isnan(reward):
                    line = {
                        "_label_cost": -reward,
                        "_label_probability": chances[0],
                        "_label_Action": action + 1,
                        "_labelIndex": action,
                    }
            line |= {
                "EventId": f"{record.number}-{agent}",
                **({"AgentId": record.ids.names[agent]} if record.ids else {}),
                "a": [place + 1 for place in order],
                # Vowpal Wabbit gives keys that start with "_" meanings of its own.
                "c": {
                    "context": {f"f{key}": value for key, value in features.items()},
                    "_multi": choices,
                },
            }
            lines.append(to_json(line if chances is None else line | {"p": chances}))
        return b"\n".join(lines) + b"\n"


def _escaped(names: list[str]) -> list[str]:
    return [f"'{name}" if ESCAPED_IN_SPREADSHEETS.search(name) else name for name in names]


def _as_text(names: list[str], places: Integers) -> list[str]:
    return list(map(_escaped(names).__getitem__, places.tolist()))
