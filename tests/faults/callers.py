"""An operator, agents and a carrier of external frames, who keep a record of every answer."""

from contextlib import suppress
from functools import partial

from bitbandit_serving.link.waiters import Waiter

from bitbandit_controller.store.endpoint import Controller
from bitbandit_decision_maker.request.contexts import Contexts
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import (
    Conflict,
    Invalid,
    MissingState,
    Pruned,
    Refusal,
    Unavailable,
    Unknown,
)
from bitbandit_protocol.link.control import SetupFrame
from bitbandit_protocol.link.reports import Report
from bitbandit_protocol.link.tags import SELF_CONTAINED, LinkKey, binding
from bitbandit_protocol.rest.problems import STATUSES
from bitbandit_protocol.rest.settings import Settings
from bitbandit_serving.link.delivery import LinkDown
from bitbandit_serving.storage.outbox import Lane
from tests.faults import promises
from tests.faults.link import Link, SteppedCourier
from tests.faults.machines import Machine
from tests.faults.promises import Life, Played, require

NAME = "ads"
NO_ANSWER = (ConnectionError, Unavailable)
WAIT_SECONDS = 10


class Callers:
    def __init__(self, fate, folder):
        self.fate, self.key = fate, LinkKey(fate.choice((b"", b"a link key")))
        self.maker = Machine("maker", folder, lambda at: DecisionMaker(at, [], self.key), fate)
        self.controller = Machine("controller", folder, lambda at: Controller(at, self.key), fate)
        self.link = Link(fate)
        self.down = SteppedCourier(self.maker, self.controller, self.link)
        self.up = SteppedCourier(self.controller, self.maker, self.link)
        self.lives, self.life, self.reward_calls = {}, None, []
        # Handles and rounds whose reports the carrier was told are too late.
        self.too_late = set()

    def _insist(self, call):
        while True:
            with suppress(*NO_ANSWER), self.maker.running() as end:
                return call(end)

    def _changeable_settings(self, external):
        fate = self.fate
        schemes = ["cluster", "cluster", "trellis", "marginal", "perfect", "paper-cluster"]
        scheme = fate.choice(schemes[:-1] if external else schemes)
        capped = scheme not in ("perfect", "paper-cluster") and fate.random() < 0.3
        return {
            "actions": fate.sample("abcdef", fate.randint(2, 4)),
            "bits_per_agent": 2 if scheme == "perfect" else fate.choice((0.3, 1.1, 2, 6)),
            "scheme": scheme,
            "max_frame_bytes": 14 + self.key.tag_bytes if capped else None,
            "default_reward": fate.choice((None, 0, 0.5)),
            "keep_rounds": fate.choice((1, 3, 100)),
        }

    def create(self):
        fate = self.fate
        delivery = fate.choice(("push", "push", "external"))
        values = self._changeable_settings(delivery == "external") | {
            "delivery": delivery,
            "learner": fate.choice(("thompson", "pooled")),
            "seed": fate.getrandbits(32),
            "reward_wait_seconds": WAIT_SECONDS,
        }
        fate.note("create", values)
        with suppress(Conflict):
            self._insist(lambda end: end.create(NAME, Settings.checked(values), fate.now))
        with self.maker.end.store.open(NAME) as session:
            self.life = self.lives[session.handle] = Life(NAME, session.handle, values)

    def recreate(self):
        promises.check_totals(self.maker.end, self.life)
        self.fate.note("delete")
        with suppress(Unknown):
            self._insist(lambda end: end.delete(NAME))
        self.life.deleted = True
        self.create()

    def configure(self):
        changes = self._changeable_settings(self.life.external)
        self.fate.note("configure", changes)
        self._insist(lambda end: end.configure(NAME, changes))
        self.life.settings |= changes

    def wipe_controller(self):
        self.controller.restart(wipe=True)
        end = self.maker.end
        with end.database.transaction() as transaction:
            queued = end.outbox.first(transaction, Lane("default", self.life.handle), 1000)
        for played in self.life.rounds.values():
            # The first in the queue may have arrived already, with its answer on the way.
            played.owed = any(entry.body == played.frame for entry in queued[1:])
            played.arrived = False
            played.promised.clear()
        self.down.waiters.by_lane.clear()

    def decide(self):
        contexts = self.fate.choices("xyz", k=self.fate.choice((1, 4, 4, 24)))
        key = f"key-{len(self.life.rounds)}"
        record, entry_id = self._ask_for_round(contexts, key)
        self._keep_round(record, entry_id, contexts, key)

    def _ask_for_round(self, contexts, key):
        promises.observe(self.maker.end, self.life)
        return self._insist(
            lambda end: end.decide(
                NAME, RoundRequest(Contexts.checked(contexts)), key, self.fate.now
            )
        )

    def _keep_round(self, record, entry_id, contexts, key):
        life, number = self.life, record.number
        self.fate.note("round", number, record.frame.hex())
        require(number == len(life.rounds) + 1, "retry", "played", number, "for", key)
        with self.maker.end.store.open(NAME) as session:
            actions = [session.bandit.action_names[action] for action in record.actions]
        require({*actions} <= {*life.settings["actions"]}, "agreement", "retired action", actions)
        sealed = self.key.seal(record.frame, binding(record.setup, number))
        played = Played(number, key, contexts, actions, record.frame, sealed, not life.external)
        life.rounds[number] = played
        promises.check_budget(life.settings, played)

        def answer(outcome):
            played.arrived |= outcome is True

        if entry_id is not None:
            self.down.waiters.add(Waiter(Lane("default", life.handle), entry_id, entry_id, answer))

    def retry_round(self):
        """A key lasts as long as its round. Rewards of the wrong length show if that is kept."""
        if not (played := self._recent_round()):
            return
        try:
            self._insist(lambda end: end.reward(NAME, played.number, [], None, self.fate.now))
        except Pruned:
            require(played.number < len(self.life.rounds), "retry", "the newest round was pruned")
            return
        except Invalid:
            self.fate.note("round retried", played.number)
        record, _ = self._ask_for_round(played.contexts, played.key)
        same = (record.number, record.frame) == (played.number, played.frame)
        require(same, "retry", played.key, "gave round", record.number)
        with suppress(Invalid):
            self._ask_for_round([*played.contexts, "x"], played.key)
            require(False, "retry", played.key, "was taken with another body")

    def _recent_round(self):
        if rounds := list(self.life.rounds.values()):
            return self.fate.choice(rounds[-self.fate.choice((1, 2, 8)) :])
        return None

    def fetch(self, played):
        """The life and round that the controller serves under this number, if any."""
        try:
            with self.controller.running() as end:
                served = end.fetch(NAME, played.number, self.fate.now)
        except (Pruned, *NO_ANSWER):
            return None
        except Unknown:
            served = None
        present = served and served.setup.handle == self.life.handle
        require(present or not played.arrived, "agreement", played.number, "is not served")
        if not served:
            return None
        life = self.lives[served.setup.handle]
        self.fate.note("fetch", life.handle, served.number)
        promises.check_actions(life.rounds[served.number], served)
        return life, life.rounds[served.number]

    def just_fetch(self):
        if played := self._recent_round():
            self.fetch(played)

    def _rewards(self, played):
        """Mostly each agent's one true value, so that calls overlap more than they clash."""
        fate, agents = self.fate, len(played.contexts)
        chosen = fate.sample(range(agents), fate.choice((agents, fate.randint(1, agents))))
        rewards = {agent: (0, 1, 0.25)[(agent + played.number) % 3] for agent in chosen}
        if fate.strikes("conflicting reward"):
            rewards[chosen[0]] = 0.75
        return rewards

    def reward_at_maker(self):
        if played := self._recent_round():
            self._tell_maker(self.life, played, self._rewards(played))

    def reward_at_controller(self):
        if (played := self._recent_round()) and (served := self.fetch(played)):
            self._tell_controller(*served, self._rewards(served[1]))

    def retry_reward(self):
        if self.reward_calls:
            tell, life, played, rewards = self.fate.choice(self.reward_calls[-3:])
            if life is self.life and (tell == self._tell_maker or self._serves(life, played)):
                self.fate.note("reward retried")
                tell(life, played, rewards)

    def _serves(self, life, played):
        served = self.fetch(played)
        return served and served[0] is life

    def _tell(self, machine, tell, life, played, rewards):
        self.fate.note("reward", machine.name, life.handle, played.number, rewards)
        self.reward_calls.append((tell, life, played, rewards))
        played.offered.update(rewards.items())
        with machine.running() as end:
            return end.reward(NAME, played.number, [*rewards.values()], [*rewards], self.fate.now)

    def _tell_maker(self, life, played, rewards):
        try:
            self._tell(self.maker, self._tell_maker, life, played, rewards)
        except NO_ANSWER:
            return
        except (Conflict, Pruned) as refusal:
            played.offered.subtract(rewards.items())
            promises.observe(self.maker.end, life)
            clash = any(played.recorded.get(a, value) != value for a, value in rewards.items())
            require(clash or isinstance(refusal, Pruned), "retry", "409 with no other value")
        else:
            self._answered(life, played, rewards, True)

    def _tell_controller(self, life, played, rewards):
        answer = partial(self._answered, life, played, rewards)
        try:
            lane, entry_ids = self._tell(
                self.controller, self._tell_controller, life, played, rewards
            )
        except NO_ANSWER:
            return
        except Conflict as refusal:
            played.offered.subtract(rewards.items())
            answer(refusal)
            return
        if lane.peer and entry_ids:
            self.up.waiters.add(Waiter(lane, entry_ids[0], entry_ids[-1], answer))
        else:
            answer(bool(lane.peer))

    def _answered(self, life, played, rewards, outcome):
        status = (
            STATUSES[type(outcome)] if isinstance(outcome, Refusal) else 200 if outcome else 202
        )
        self.fate.note(f"answer {status}", life.handle, played.number, rewards)
        if life.deleted:
            return
        if status == 200:
            promises.observe(self.maker.end, life)
            promises.check_counted(played, rewards)
        elif status == 202:
            played.promised |= rewards.keys()
        elif status == 409:
            rivals = [v for a, v in +played.offered if rewards.get(a, v) != v]
            require(rivals, "retry", played.number, "409 for", rewards, "which nothing contradicts")

    def carry_frame(self):
        if not (self.life.external and (played := self._recent_round())):
            return
        with suppress(LinkDown):
            answer = self.link.send(self.controller, played.sealed)
            if isinstance(answer, MissingState):
                with self.maker.end.store.open(NAME) as session:
                    frame = SetupFrame(
                        session.bandit.channels["default"].setup, session.bandit.rounds
                    ).pack()
                self.link.send(self.controller, self.key.seal(frame, SELF_CONTAINED))
                answer = self.link.send(self.controller, played.sealed)
            expected = isinstance(answer, MissingState | Pruned | Unavailable | None)
            require(expected, "agreement", played.number, "was refused:", answer)
            played.arrived |= answer is None

    def carry_reports(self):
        with suppress(LinkDown, Unknown, *NO_ANSWER):
            reports = self.controller.end.reports(NAME, 1000)
            for _, sealed in self.fate.sample(reports, len(reports)):
                answer = self.link.send(self.maker, sealed, carried=True)
                if isinstance(answer, Unavailable):
                    return
                if isinstance(answer, Pruned):
                    report = Report.read(self.key.strip(sealed))
                    self.too_late.add((report.handle, report.round))
            if reports:
                with self.controller.running() as end:
                    end.drop_reports(NAME, reports[-1][0])
