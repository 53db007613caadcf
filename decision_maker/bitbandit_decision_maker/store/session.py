"""One bandit while a transaction has it open, and the writing of its changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from bitbandit_decision_maker import snapshot
from bitbandit_decision_maker.bandit import Bandit
from bitbandit_decision_maker.coding.scheme import Scheme
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.store import tables
from bitbandit_decision_maker.store.journal import Journal
from bitbandit_decision_maker.store.tables import ROSTERS, bandits, channels, rounds, setups
from bitbandit_protocol.errors import Unavailable
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.reading import stored_setup
from bitbandit_protocol.link.rosters import RosterMark
from bitbandit_protocol.link.setup import Setup
from bitbandit_protocol.roster import Roster
from bitbandit_serving.storage.database import Transaction, matching, updating
from bitbandit_serving.storage.state_log import Newest

_ADVANCE = updating(bandits, ("handle",), "version", "settings_version", "progress").where(
    bandits.c.version == sa.bindparam("version") - 1
)
_SETTINGS = sa.select(tables.settings.c.document).where(
    matching(tables.settings, "handle", "version")
)
_INSERT_SETTINGS, _INSERT_SETUP = tables.settings.insert(), setups.insert()
_SETUP = sa.select(setups.c.frame).where(matching(setups, "handle", "controller", "version"))
_DROP_UNUSED_SETTINGS = tables.settings.delete().where(
    matching(tables.settings, "handle"),
    tables.settings.c.version.not_in(
        sa.select(rounds.c.settings_version).where(matching(rounds, "handle"))
    ),
)
_DROP_UNUSED_SETUPS = setups.delete().where(
    matching(setups, "handle", "controller"),
    setups.c.version.not_in(
        sa.select(rounds.c.setup_version).where(matching(rounds, "handle", "controller"))
    ),
)


def configuration(transaction: Transaction, handle: int, version: int) -> snapshot.Document:
    document: snapshot.Document = from_json(
        transaction.value(_SETTINGS, handle=handle, version=version)
    )
    return document


@dataclass
class Stored:
    """A bandit, with what the store knows of it."""

    bandit: Bandit
    token: int
    journal: Journal
    version: int = 0
    settings_version: int = 0
    setups: dict[tuple[str, int], Setup] = field(default_factory=dict)
    # By controller: its last entry in the state log.
    logged: dict[str, Newest] = field(default_factory=dict)


@dataclass
class Session:
    """One bandit, locked and up to date, inside one transaction."""

    transaction: Transaction
    stored: Stored

    @property
    def bandit(self) -> Bandit:
        return self.stored.bandit

    @property
    def handle(self) -> int:
        return self.stored.bandit.handle

    def setup(self, controller: str, version: int) -> Setup:
        cache = self.stored.setups
        if (controller, version) not in cache:
            place = {"handle": self.handle, "controller": controller, "version": version}
            cache[controller, version] = stored_setup(self.transaction.value(_SETUP, **place)).setup
        return cache[controller, version]

    def roster(self, controller: str, mark: RosterMark) -> Roster:
        channel = self.bandit.channels.get(controller)
        known = channel.roster if channel else None
        roster = ROSTERS.reaching(self.transaction, self.handle, mark, known)
        assert roster, "a roster is kept as long as its rounds"
        return roster

    def scheme(self, settings_version: int) -> Scheme:
        if settings_version == self.stored.settings_version:
            return self.bandit.scheme
        document = configuration(self.transaction, self.handle, settings_version)
        return self.bandit.registry.scheme(document["settings"]["scheme"])

    def save_setup(self, setup: Setup) -> None:
        place = {"handle": self.handle, "controller": setup.controller, "version": setup.version}
        self.transaction.write(_DROP_UNUSED_SETUPS, handle=self.handle, controller=setup.controller)
        self.stored.setups.clear()
        self.transaction.write(_INSERT_SETUP, frame=SetupFrame(setup, 0).pack(), **place)

    def save_settings(self) -> None:
        bandit, stored = self.bandit, self.stored
        stored.settings_version, bandit.is_unsaved = stored.settings_version + 1, False
        document = snapshot.configuration_of(bandit)
        place = {"handle": self.handle, "version": stored.settings_version}
        self.transaction.write(_DROP_UNUSED_SETTINGS, handle=self.handle)
        self.transaction.write(_INSERT_SETTINGS, document=to_json(document), **place)
        # Evidence is replayed under the current settings, so none may be older than they are.
        stored.journal.snapshot(self.transaction, bandit.learner)

    def save_channel(self, controller: str) -> None:
        saved = snapshot.ChannelSnapshot.of(self.bandit.channels[controller])
        row = saved._asdict() | {"document": to_json(saved.document)}
        self.transaction.put(channels, handle=self.handle, controller=controller, **row)

    def save_evidence(self, evidence: Sequence[Evidence]) -> None:
        self.stored.journal.append(self.transaction, self.bandit.learner, evidence)

    def advance(self) -> None:
        bandit, stored = self.bandit, self.stored
        if bandit.is_unsaved:
            self.save_settings()
        stored.version += 1
        progress = snapshot.progress_of(bandit)
        progress |= {"token": stored.token, "journal": stored.journal.document()}
        versions = {"version": stored.version, "settings_version": stored.settings_version}
        if not self.transaction.write(
            _ADVANCE, handle=self.handle, progress=to_json(progress), **versions
        ):
            raise Unavailable("the bandit changed under this request; send it again")
