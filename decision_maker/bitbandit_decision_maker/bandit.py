"""One bandit at the decision maker: a plain object with no socket, clock or file.

A round goes: `decide` asks the learner for scores and an encoder for a payload, decodes the frame
just as the controller will, and returns the record. `reward` later teaches the learner from it.
"""

from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from bitbandit_decision_maker.coding.guarding import Guarding
from bitbandit_decision_maker.coding.scheme import FALLBACK_FOR_ALL, Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.registry import BUILT_IN, Registry
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.request.exclusions import Exclusions
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.request.vocabulary import Vocabulary
from bitbandit_decision_maker.round.barring import Barring, check_bars
from bitbandit_decision_maker.round.beliefs import RoundBeliefs
from bitbandit_decision_maker.round.catalogue import Catalogue
from bitbandit_decision_maker.round.channel import Basis, Channel
from bitbandit_decision_maker.round.enrolment import Enrolment
from bitbandit_decision_maker.round.in_flight import InFlight
from bitbandit_decision_maker.round.ledger import Ledger
from bitbandit_decision_maker.round.persistence import Persistence
from bitbandit_decision_maker.round.prelude import confirm, prelude
from bitbandit_decision_maker.round.record import Round
from bitbandit_decision_maker.round.restrictions import with_exclusions
from bitbandit_decision_maker.round.room import Room, Waiting
from bitbandit_decision_maker.round.setups import Identity, check_cap, setup_from
from bitbandit_decision_maker.steadiness import Steadiness
from bitbandit_protocol.arrays import Flags, Floats
from bitbandit_protocol.codes.randomness import Purpose
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.control import StateFrame
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.reports import Said
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.payloads.carrying import has_shares
from bitbandit_protocol.payloads.decoding import decode, first_state
from bitbandit_protocol.payloads.shared_round import SharedRound, State
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.roster import RoundIds

_FEWEST_SIZES, _REMEMBERED_SIZES = 3, 15
AGENTS_IF_UNKNOWN = 1000
_NOBODY_MOVES = Encoded(Kind.MOVES, b"")


class Bandit:
    def __init__(
        self,
        name: str,
        handle: int,
        settings: Settings,
        catalogue: Catalogue | None = None,
        tag_bytes: int = 0,
        registry: Registry = BUILT_IN,
    ) -> None:
        self.name, self.handle, self.tag_bytes = name, handle, tag_bytes
        self.registry = registry
        # The latest round's number, and the last that a history lost in a restore had used.
        self.rounds = self.skipped_through = 0
        self.ledger, self.in_flight, self.room = Ledger(), InFlight(), Room()
        self.channels: dict[str, Channel] = {}
        self.vocabulary = Vocabulary()
        self.round_sizes: deque[int] = deque(maxlen=_REMEMBERED_SIZES)
        self.learner = registry.learner(settings.learner)(settings.reward_model == "gaussian")
        if catalogue is None:
            check_bars(settings, {}, ())
        self.catalogue = Catalogue()
        self._adopt(
            settings, self._checked_scheme(settings), (catalogue or self.catalogue).under(settings)
        )
        # Whether what is stored with the settings has changed by itself since they were stored.
        self.is_unsaved = False

    @property
    def next_round(self) -> int:
        return max(self.rounds, self.skipped_through) + 1

    @property
    def usual_agents(self) -> int:
        """The size of the round that most agents have lately been in."""
        if len(sizes := np.sort(self.round_sizes)) < _FEWEST_SIZES:
            return AGENTS_IF_UNKNOWN
        return int(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)])

    def _checked_scheme(self, settings: Settings) -> Scheme:
        (scheme := self.registry.scheme(settings.scheme)).check(settings)
        return scheme

    def _adopt(self, settings: Settings, scheme: Scheme, catalogue: Catalogue) -> None:
        """`catalogue` has the ids that stay, in their order, and then the new ones."""
        if len(kept := np.flatnonzero(catalogue.ids(self.catalogue.names) >= 0)) < len(
            self.catalogue
        ):
            self.learner.keep_actions(kept)
            self.in_flight.plays = self.in_flight.plays[kept]
        self.settings, self.scheme, self.catalogue = settings, scheme, catalogue
        self.live, self._live_names = catalogue.ids(settings.actions), tuple(settings.actions)
        self._names_by_id = tuple(catalogue.names)
        self.barring = Barring(settings) if any(settings.barred.values()) else None
        self.learner.widen(len(catalogue))
        self.in_flight.widen(len(catalogue))
        described = [
            name for name in catalogue.retired + settings.actions if catalogue.attributes.get(name)
        ]
        self.learner.describe(
            catalogue.ids(described), [catalogue.attributes[n] for n in described]
        )
        self.learner.fading.set_half_life(settings.half_life_rounds, self.rounds)

    def open_channel(self, controller: str, token: int) -> Setup:
        identity = Identity(self.handle, token, 0, self.next_round, self.name, controller)
        setup = setup_from(self.settings, self.scheme, identity, self.tag_bytes)
        self.channels[controller] = Channel(setup, first_state(setup))
        return setup

    def configure(self, changes: Mapping[str, Any], waiting: Waiting = tuple) -> dict[str, Setup]:
        """Replace settings, keeping what was learned. Returns the set-ups that must be sent."""
        settings = self.settings.changed(changes)
        scheme = self._checked_scheme(settings)
        check_bars(settings, self.settings.barred, self.catalogue.names)
        setups, catalogue = self.setups_for(settings), self.catalogue.under(settings)
        awaited = compress(self.catalogue.names, self.in_flight.plays)
        catalogue = catalogue.forgetting(sparing=set(awaited))
        if len(catalogue) > len(self.catalogue):
            catalogue = self._with_room(catalogue, ContextTable([]), waiting)
        self._adopt(settings, scheme, catalogue)
        for controller, setup in setups.items():
            self.channels[controller].carry_over(setup)
        return setups

    def setups_for(self, settings: Settings) -> dict[str, Setup]:
        """The new set-ups that these settings would need, by controller."""
        scheme = self.registry.scheme(settings.scheme)
        # A codebook suits one scheme, and must not outlive a change in what is allowed.
        afresh = (settings.scheme, settings.barred) != (self.settings.scheme, self.settings.barred)
        setups = {}
        for controller, channel in self.channels.items():
            setup = setup_from(settings, scheme, channel.setup, self.tag_bytes)
            setup = replace(setup, fork=channel.setup.fork)
            if setup != channel.setup or (afresh and not has_shares(setup)):
                version, first_round = setup.version + 1, self.next_round
                setups[controller] = replace(setup, version=version, first_round=first_round)
        return setups

    def beliefs(
        self,
        contexts: Contexts,
        key: int,
        steadiness: Steadiness | None = None,
        barred: Flags | None = None,
    ) -> RoundBeliefs:
        in_flight, probing = (
            self.in_flight.plays.take(self.live),
            self.ledger.reporting.may_hide_failures,
        )
        return RoundBeliefs(
            self.learner,
            self.live,
            barred,
            self.next_round,
            key,
            contexts,
            in_flight,
            probing,
            steadiness,
        )

    def _admit_contexts(self, table: ContextTable, waiting: Waiting) -> None:
        if table.quantity_names and not self.learner.takes_numbers:
            raise Invalid(
                f"the feature {table.quantity_names[0]!r:.40} is a number, which the "
                f"{self.settings.learner} learner does not take; send it as a string to make it "
                'a category, or use learner "pooled"'
            )
        if (catalogue := self._with_room(self.catalogue, table, waiting)) is not self.catalogue:
            self._adopt(self.settings, self.scheme, catalogue)
            self.is_unsaved = True

    def _with_room(
        self, catalogue: Catalogue, contexts: ContextTable, waiting: Waiting
    ) -> Catalogue:
        """Retired actions give up their room before anything is refused."""
        try:
            self.room.reserve(self.learner, contexts, len(catalogue), waiting)
        except Invalid:
            catalogue = catalogue.forgetting(is_short_of_room=True)
            self.room.reserve(self.learner, contexts, len(catalogue), waiting)
        return catalogue

    def _restricted(
        self, contexts: Contexts, exclusions: Exclusions | None
    ) -> tuple[Contexts, Flags | None]:
        if not (self.barring or exclusions):
            return contexts, None
        barred = self.barred_in(contexts.table)
        if exclusions:
            self.scheme.check_restrictions(self.settings, "exclude")
            contexts, barred = with_exclusions(
                contexts, barred, exclusions, self.catalogue.names, self.live
            )
        return contexts, barred if barred.any() else None

    def understood(self, request: RoundRequest) -> RoundRequest:
        if not self.vocabulary:
            return request
        return replace(request, contexts=self.vocabulary.applied(request.contexts))

    def decide(self, request: RoundRequest, now: float, waiting: Waiting = tuple) -> Round:
        """With ids, the record's agents are in the order of their slots, and not the caller's."""
        request, number = self.understood(request), self.next_round
        channel = self.channels[request.controller]
        contexts, exclusions, enrolment = request.contexts, request.exclusions, None
        agents = len(contexts.of_agent)
        check_cap(channel.setup, agents, self.tag_bytes, bool(request.ids))
        if request.ids:
            enrolment = Enrolment.of(request.ids, channel.roster, self.handle, number)
            contexts = contexts.taken(enrolment.order)
            exclusions = exclusions and exclusions.taken(enrolment.order)
        restricted, barred = self._restricted(contexts, exclusions)
        self._admit_contexts(contexts.table, waiting)

        # With exclusions even the encoder may refuse, and a refusal must change nothing.
        persistence = deepcopy(channel.persistence) if exclusions else channel.persistence
        basis, encoded = self._coded(number, channel, persistence, restricted, barred, enrolment)
        codebook_frame = None
        if encoded.uncharged is not None:
            state = State(encoded.uncharged, agents)
            basis = channel.basis(number, agents, state, number, enrolment)
            version = channel.setup.version
            codebook_frame = StateFrame(self.handle, version, number, state.packed).pack()
        cited, citation, members, shared = basis
        decoded = decode(shared, encoded.kind, encoded.payload)
        assert barred is None or not barred[restricted.of_agent, decoded.actions].any()
        frame = citation.frame(encoded.kind, encoded.payload, shared.context or 0)

        played = contexts, decoded.actions, frame, now, codebook_frame
        record = Round(number, channel.setup, lambda: cited, *played)
        record.exclusions, record.was_restricted = exclusions, barred is not None
        record.prelude = prelude(channel, number, enrolment, members, self.tag_bytes)
        if enrolment:
            record.ids = RoundIds(enrolment.roster, enrolment.roster.mark, enrolment.slots)
        channel.encoder_memory, channel.persistence = encoded.memory, persistence
        if not channel.setup.external:
            channel.advance(shared.state_after(decoded), number)
        channel.meter.count_round(record, decoded, len(encoded.payload), self.tag_bytes)
        self.in_flight.add_round(record.actions, self.live, number - self.rounds)
        self.round_sizes.append(agents)
        self.rounds = number
        return record

    def _coded(
        self,
        number: int,
        channel: Channel,
        persistence: Persistence,
        contexts: Contexts,
        barred: Flags | None,
        enrolment: Enrolment | None,
    ) -> tuple[Basis, Encoded]:
        """The next round's payload, and what it builds on. `persistence` sees the round."""
        agents, slots = len(contexts.of_agent), enrolment.slots if enrolment else None
        if codes_fleets := self.scheme.codes_fleets(self.settings):
            persistence.see_contexts(contexts, slots, barred)
        is_fleet = codes_fleets and (persistence.is_fleet or self.settings.switch_cost > 0)
        basis = channel.next_round(number, agents, enrolment, is_fleet)
        shared, steadiness = basis.shared, None
        if codes_fleets and shared.state.fleet:
            bits = 8 * shared.allowance_bytes / agents
            steadiness = Steadiness(persistence.stay, number, channel.setup.seed, bits, slots)
        beliefs = self.beliefs(contexts, shared.key(Purpose.LEARNER), steadiness, barred)
        encoded = self._encoded(shared, beliefs, channel.encoder_memory)
        if codes_fleets:
            persistence.see_scores(contexts, slots, beliefs.scores())
        return basis, encoded

    def _encoded(self, shared: SharedRound, beliefs: RoundBeliefs, memory: bytes) -> Encoded:
        views = beliefs.scores, beliefs.policy
        given = EncoderInput(shared, self.settings, *views, memory, beliefs.steadiness)
        if beliefs.barred is not None:
            return Guarding(given, beliefs.barred, beliefs.contexts.of_agent).frame(self.scheme)
        if not shared.allowance_bytes:
            return _NOBODY_MOVES if beliefs.steadiness else FALLBACK_FOR_ALL
        return self.scheme.encode(given)

    def reward(self, record: Round, said: Said, now: float) -> list[Evidence]:
        """Take word of a round's rewards. Returns what was learned."""
        was_settled = record.settled
        evidence = self.ledger.accept(record, said, self.settings, now)
        confirm(self.channels[record.setup.controller], record)
        return self._learned(record, was_settled, evidence)

    def settle(self, record: Round) -> list[Evidence]:
        """End a round's wait for its missing rewards."""
        return self._learned(record, False, self.ledger.settle(record, self.settings))

    def _learned(
        self, record: Round, was_settled: bool, evidence: list[Evidence]
    ) -> list[Evidence]:
        names = record.setup.actions
        ids = self.live if names == self._live_names else self.catalogue.ids(names)
        if record.settled != was_settled:
            self.in_flight.change(
                record.actions, ids, self.rounds - record.number, waits=was_settled
            )
        if names != self._names_by_id:
            evidence = [each.by_id(ids) for each in evidence]
        for each in evidence:
            self.learner.learn(each)
        return evidence

    def reading(self, log: ContextTable, waiting: Waiting = tuple) -> tuple[Vocabulary, Contexts]:
        """The vocabulary that a log would leave, and each of the log's contexts in it."""
        vocabulary = self.vocabulary
        if log.has_objects:
            known = ContextTable(self.learner.known_contexts()[0])
            vocabulary = vocabulary.with_log(log.features, [known, *waiting()])
        return vocabulary, vocabulary.applied(Contexts(log, np.arange(len(log), dtype=np.int32)))

    def warm_start(self, evidence: Evidence, waiting: Waiting = tuple) -> int:
        """Learn from rewards that this bandit did not play for. Returns how many there were."""
        vocabulary, rows_read = self.reading(evidence.table, waiting)
        evidence = evidence.under(rows_read)
        names = self.catalogue.names
        self._admit_contexts(evidence.table, waiting)
        evidence = evidence.by_id(self.catalogue.ids(names))
        self.vocabulary, self.is_unsaved = vocabulary, True
        self.learner.learn(evidence)
        rows = round(float(evidence.counts.sum()))
        self.ledger.rewards_counted += rows
        self.ledger.reward_sum += float(evidence.sums.sum()) + evidence.origin * rows
        return rows

    def barred_in(self, contexts: ContextTable) -> Flags:
        """Context by live action."""
        if not self.barring:
            return np.zeros((len(contexts), len(self.live)), np.bool_)
        return self.barring.mask(contexts, self.vocabulary)

    def policy(self, contexts: ContextTable) -> Floats:
        """Context by live action: what the learner would play with no budget."""
        barred = self.barred_in(contexts) if self.barring else None
        return self.learner.policy(contexts, self.live, self.next_round, 0, barred)
