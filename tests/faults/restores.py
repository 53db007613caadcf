"""Copies of either data folder, and what putting one back does to what callers can expect."""

from bitbandit_controller.store.tables import bandits
from bitbandit_serving.storage.outbox import Lane
from tests.faults import promises

_PRUNED_THROUGH = bandits.select().with_only_columns(bandits.c.handle, bandits.c.pruned_through)


class Restores:
    """Any copy can be put back, even one of a history that an earlier restore lost."""

    def __init__(self, callers):
        self.callers, self.fate = callers, callers.fate
        self._of_maker, self._of_controller = [], []

    def _every_round(self):
        for life in self.callers.lives.values():
            for rounds in life.ever_played.values():
                yield from rounds

    def copy_maker(self):
        maker, life = self.callers.maker, self.callers.life
        self.fate.note("copy", maker.name, len(self._of_maker))
        promises.observe(maker.end, life)
        records = {
            p: (p.recorded, p.settled, p.default, p.taught, p.withdrawn)
            for p in life.rounds.values()
        }
        self._of_maker.append((maker.copy_data(), life, dict(life.settings), records))

    def copy_controller(self):
        self.fate.note("copy", self.callers.controller.name, len(self._of_controller))
        promised = {played: set(played.promised) for played in self._every_round()}
        self._of_controller.append((self.callers.controller.copy_data(), promised))

    def _pick(self, copies):
        place = self.fate.choice((len(copies) - 1, self.fate.randrange(len(copies))))
        self.fate.note("copy put back", place)
        return copies[place]

    def restore_maker(self):
        callers = self.callers
        promises.check_totals(callers.maker.end, callers.life)
        data, life, settings, records = self._pick(self._of_maker)
        standing = {played for played in callers.life.rounds.values() if not played.withdrawn}
        for played in self._every_round():
            played.owed = played.arrived = False
            # A report that was refused may be on its way again, and what it clashed with be gone.
            played.offered.update(played.refused)
        for played, record in records.items():
            if played in standing:
                played.lost |= played.recorded.keys() - record[0].keys()
            else:
                played.lose_every_reward()
            played.recorded, played.settled, played.default, played.taught, played.withdrawn = (
                record
            )
        callers.life.deleted = True
        callers.life, life.deleted, life.settings = life, False, dict(settings)
        life.rounds = {played.number: played for played in records}
        callers.maker.replace_data(data)

    def restore_controller(self):
        self._replace_controller(*self._pick(self._of_controller))

    def wipe_controller(self):
        self._replace_controller(None, {})

    def _replace_controller(self, data, promised):
        callers, life = self.callers, self.callers.life
        with callers.controller.end.database.transaction() as transaction:
            closed = dict(transaction.rows(_PRUNED_THROUGH))
        callers.controller.replace_data(data)
        end = callers.maker.end
        with end.database.transaction() as transaction:
            queued = end.outbox.first(transaction, Lane("default", life.handle), 1000)
        for played in self._every_round():
            # The first in the queue may have arrived already, with its answer on the way.
            played.owed &= any(entry.body == played.frame for entry in queued[1:])
            played.arrived = False
            played.promised &= promised.get(played, set())
        for each in callers.lives.values():
            each.controller_lost_data = True
            for number in range(1, closed.get(each.handle, 0) + 1):
                # Only the lost disk knew that it had told the decision maker to let these go.
                for played in each.ever_played[number]:
                    played.lose_every_reward()
