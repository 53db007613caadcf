"""A bandit as plain values, under the names that are stored.

Every stored name is written out here, so renaming an attribute changes nothing on disk. Changing a
name here is a change of schema, and needs a migration. The learner has a `snapshot` of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Space
from bitbandit_decision_maker.registry import Registry
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.features import Features
from bitbandit_decision_maker.request.vocabulary import Vocabulary
from bitbandit_decision_maker.round.catalogue import Catalogue
from bitbandit_decision_maker.round.channel import Channel
from bitbandit_decision_maker.round.ledger import Ledger
from bitbandit_decision_maker.round.lift import Lift
from bitbandit_decision_maker.round.meter import Meter
from bitbandit_decision_maker.round.outage import Reporting
from bitbandit_decision_maker.round.outcome import Outcome
from bitbandit_decision_maker.round.persistence import Agreement, Persistence
from bitbandit_decision_maker.round.reminders import Reminders
from bitbandit_decision_maker.round.room import Room
from bitbandit_protocol.limits import MAX_CELLS
from bitbandit_protocol.link.budgeted import Totals
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.reading import stored_setup
from bitbandit_protocol.link.rosters import RosterMark
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.decoding import unpack_state
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.roster import Roster

Document = dict[str, Any]
# Each count's stored name, and its attribute.
_METER = {
    "rounds": "rounds",
    "agents": "agents",
    "budget_bytes": "budget_bytes",
    "payload_bytes": "payload_bytes",
    "charged_codebook_bits": "charged_codebook_bits",
    "uncharged_codebook_bytes": "uncharged_codebook_bytes",
    "codebooks": "codebooks",
    "header_bytes": "header_bytes",
    "setup_bytes": "setup_bytes",
    "roster_bytes": "roster_bytes",
    "resent_bytes": "resent_bytes",
    "tag_bytes": "tag_bytes",
    "reports": "reports",
    "report_bytes": "report_bytes",
    "resent_report_bytes": "resent_report_bytes",
    "report_tag_bytes": "report_tag_bytes",
    "raw_bytes": "raw_bytes",
    "json_bytes": "json_bytes",
}


def configuration_of(bandit: Bandit) -> Document:
    """What changes only with the settings. Their names are the REST API's, which do not change."""
    words = bandit.vocabulary
    return {
        "settings": bandit.settings.model_dump(),
        "action_names": bandit.catalogue.names,
        "attributes": bandit.catalogue.attributes,
        "retired": bandit.catalogue.retired,
        "vocabulary": [words.kinds, words.spellings, words.alone],
    }


def configured_bandit(
    saved: Document, name: str, handle: int, tag_bytes: int, registry: Registry
) -> Bandit:
    settings = Settings.checked(saved["settings"])
    catalogue = Catalogue(
        saved["action_names"], saved.get("attributes", {}), saved.get("retired", [])
    )
    bandit = Bandit(name, handle, settings, catalogue, tag_bytes, registry)
    bandit.vocabulary = Vocabulary(*saved.get("vocabulary", []))
    return bandit


def recall_vocabulary(bandit: Bandit, saved: Document) -> None:
    """Release 0.1.0 imported every feature as text, unless the learner was linear."""
    if "vocabulary" not in saved:
        known = ContextTable(bandit.learner.known_contexts()[0])
        bandit.vocabulary = Vocabulary.of_texts(known.features.terms if known.has_objects else [])


def progress_of(bandit: Bandit) -> Document:
    """What changes with every round."""
    ledger, lift, reporting = bandit.ledger, bandit.ledger.lift, bandit.ledger.reporting
    waiting = bandit.in_flight.plays.nonzero()[0]
    return {
        "rounds": bandit.rounds,
        "skipped_through": bandit.skipped_through,
        "reserved": bandit.room.reserved,
        "round_sizes": list(bandit.round_sizes),
        "in_flight": [waiting.tolist(), bandit.in_flight.plays[waiting].tolist()],
        "ledger": {
            "rewards_counted": ledger.rewards_counted,
            "reward_sum": ledger.reward_sum,
            "lift": {"origin": lift.origin, "policy": lift.policy, "holdout": lift.holdout},
            "reporting": [
                reporting.agents,
                reporting.reported,
                reporting.in_outage,
                reporting.reports_all,
            ],
        },
    }


def progress_from(saved: Document) -> tuple[int, Ledger]:
    """The number of rounds played, and the ledger."""
    ledger, lift = saved["ledger"], saved["ledger"]["lift"]
    return saved["rounds"], Ledger(
        ledger["rewards_counted"],
        ledger["reward_sum"],
        Lift(lift["origin"], lift["policy"], lift["holdout"]),
        Reporting(*ledger.get("reporting", [])),
    )


def restore_progress(bandit: Bandit, saved: Document) -> None:
    bandit.rounds, bandit.ledger = progress_from(saved)
    bandit.skipped_through = saved.get("skipped_through", 0)
    bandit.round_sizes.clear()
    bandit.round_sizes.extend(saved.get("round_sizes", []))
    # Where it was not stored, a count past any limit has the waiting rounds read.
    bandit.room = Room(Space(*saved.get("reserved", [MAX_CELLS])))
    waiting, plays = saved.get("in_flight", [[], []])
    bandit.in_flight.plays[:] = 0
    bandit.in_flight.plays[waiting] = plays


class ChannelSnapshot(NamedTuple):
    setup_version: int
    state_number: int
    state: bytes
    encoder_memory: bytes
    document: Document

    @classmethod
    def of(cls, channel: Channel) -> "ChannelSnapshot":
        meter = {key: getattr(channel.meter, attribute) for key, attribute in _METER.items()}
        persistence, reminders = channel.persistence, channel.reminders
        views = persistence.contexts, persistence.best_actions
        document: Document = {
            "meter": meter,
            "closed_through": channel.closed_through,
            "salt": channel.salt,
            "is_fleet": persistence.is_fleet,
            "watched_rounds": persistence.rounds,
            "agreements": [[*v.last.tolist(), *v.counts, v.past] for v in views],
            "reminders": [
                reminders.silence,
                reminders.last_round,
                reminders.lacked_through,
                reminders.confirmed_ids,
                reminders.has_setup,
            ],
            "roster": channel.roster and channel.roster.mark,
        }
        if origin := channel.origin:
            document["origin"] = SetupFrame(origin[0], 0).pack().hex(), origin[1].packed.hex()
        state = channel.state_number, channel.state.packed
        return cls(channel.setup.version, *state, channel.encoder_memory, document)

    def restored(self, setup: Setup, roster_at: Callable[[RosterMark], Roster]) -> Channel:
        saved, state = self.document, unpack_state(setup, self.state)
        views = (
            Agreement(np.array([slots, labels], np.int64), *counts)
            for slots, labels, *counts in saved.get("agreements", [[[], []]] * 2)
        )
        origin = None
        if "origin" in saved:
            frame, packed = map(bytes.fromhex, saved["origin"])
            origin = (old := stored_setup(frame).setup), unpack_state(old, packed)
        return Channel(
            *(setup, state, self.state_number, self.encoder_memory, meter_from(saved)),
            closed_through=saved.get("closed_through", 0),
            salt=saved.get("salt", 0),
            persistence=Persistence(
                next(views),
                next(views),
                saved.get("is_fleet", False),
                saved.get("watched_rounds", 0),
            ),
            origin=origin,
            reminders=Reminders(*saved.get("reminders", [])),
            roster=roster_at(RosterMark(*saved["roster"])) if saved.get("roster") else None,
        )


def meter_from(channel_document: Document) -> Meter:
    return Meter(**{_METER[key]: count for key, count in channel_document["meter"].items()})


def marks_document(outcome: Outcome) -> Document:
    exact = [[start, totals.count, totals.sum] for start, totals in outcome.exact.items()]
    return {"marks": outcome.marks, "is_timed": outcome.is_timed, "exact": exact}


def restore_marks(outcome: Outcome, saved: Document) -> None:
    outcome.marks, outcome.is_timed = saved["marks"], saved["is_timed"]
    outcome.exact = {start: Totals(count, total) for start, count, total in saved["exact"]}


def table_document(table: ContextTable) -> Document:
    """Contexts in the form that they were given in."""
    if not isinstance(given := table.given, Features):
        return {"names": given, "respelled": True}
    places = given.places.astype(np.min_scalar_type(-len(given.terms) - 1))
    return {
        "terms": given.terms,
        "respelled": True,
        "places": places,
        "quantities": given.values[given.holds_quantity],
    }


def contexts_from(saved: Document) -> Contexts:
    """A stored table, with the row of each of its `contexts`."""
    if "names" in saved:
        table = ContextTable(saved["names"])
    else:
        places = saved["places"].astype(np.int32)
        features = Features(list(map(tuple, saved["terms"])), places, (places >= 0).astype(float))
        features.values[features.holds_quantity] = saved["quantities"]
        table = ContextTable(features)
    rows = saved["contexts"].astype(np.int32)
    if "respelled" in saved:
        return Contexts(table, rows)
    return Contexts.of_spellings(table.names).taken(rows)


def evidence_document(evidence: Evidence) -> Document:
    return table_document(evidence.table) | {
        "round": evidence.round,
        "contexts": evidence.contexts,
        "actions": evidence.actions,
        "counts": evidence.counts,
        "sums": evidence.sums,
        "squares": evidence.squares,
        "origin": evidence.origin,
        "played": evidence.played,
    }


def evidence_from(saved: Document) -> Evidence:
    contexts = contexts_from(saved)
    cells = [saved[key] for key in ("actions", "counts", "sums", "squares", "origin")]
    played = saved.get("played", False)
    evidence = Evidence(saved["round"], contexts.table, contexts.of_agent, *cells)
    return replace(evidence, played=played)
