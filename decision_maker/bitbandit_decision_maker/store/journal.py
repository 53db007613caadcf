"""A learner on disk: a snapshot, and the evidence since.

A round appends only its own evidence. A new snapshot replaces the journal once that has outgrown
the last one, so writing costs a constant per round and a restart never replays much.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import sqlalchemy as sa

from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.snapshot import Document, evidence_document, evidence_from
from bitbandit_decision_maker.store.tables import journal
from bitbandit_serving.storage import blobs
from bitbandit_serving.storage.database import Transaction, matching

# Replaying an entry takes about as long as reading this many bytes of one.
_ENTRY_OVERHEAD_BYTES = 2048
_SMALLEST_JOURNAL_BYTES = 2**19

_INSERT = journal.insert()
_CLEAR = journal.delete().where(matching(journal, "handle"))
_SINCE = (
    sa.select(journal.c.position, journal.c.is_snapshot)
    .where(matching(journal, "handle"), journal.c.position > sa.bindparam("position"))
    .order_by(journal.c.position)
)
_BLOB = sa.select(journal.c.blob).where(matching(journal, "handle", "position"))


@dataclass
class Journal:
    handle: int
    position: int = 0
    snapshot_bytes: int = 0
    evidence_bytes: int = 0

    def document(self) -> Document:
        return {
            "position": self.position,
            "snapshot_bytes": self.snapshot_bytes,
            "evidence_bytes": self.evidence_bytes,
        }

    @classmethod
    def restored(cls, handle: int, saved: Document) -> "Journal":
        return cls(handle, saved["position"], saved["snapshot_bytes"], saved["evidence_bytes"])

    def append(
        self, transaction: Transaction, learner: Learner, evidence: Sequence[Evidence]
    ) -> None:
        """Record evidence that `learner` has just learned."""
        packed = [blobs.pack(evidence_document(each)) for each in evidence]
        self.evidence_bytes += sum(len(blob) + _ENTRY_OVERHEAD_BYTES for blob in packed)
        if packed and self.evidence_bytes > max(self.snapshot_bytes, _SMALLEST_JOURNAL_BYTES):
            self.snapshot(transaction, learner)
            return
        for blob in packed:
            self._insert(transaction, blob, is_snapshot=False)

    def snapshot(self, transaction: Transaction, learner: Learner) -> None:
        """It may take several rows, since a database limits the size of one."""
        saved = learner.snapshot()
        transaction.allow_for(self.snapshot_bytes + self.evidence_bytes)
        self.snapshot_bytes = self.evidence_bytes = 0
        transaction.write(_CLEAR, handle=self.handle)
        for piece in blobs.pieces(saved):
            self.snapshot_bytes += len(piece)
            transaction.allow_for(len(piece))
            self._insert(transaction, piece, is_snapshot=True)

    def _insert(self, transaction: Transaction, blob: bytes, is_snapshot: bool) -> None:
        self.position += 1
        row = {"handle": self.handle, "position": self.position, "blob": blob}
        transaction.write(_INSERT, is_snapshot=int(is_snapshot), **row)

    def replay(self, transaction: Transaction, learner: Learner, after_position: int) -> None:
        entries = transaction.rows(_SINCE, handle=self.handle, position=after_position)
        for is_snapshot, run in groupby(entries, itemgetter(1)):
            stored = (transaction.value(_BLOB, handle=self.handle, position=at) for at, _ in run)
            if is_snapshot:
                learner.restore(blobs.unpack(next(stored), stored))
            for blob in stored:
                learner.learn(evidence_from(blobs.unpack(blob)))
