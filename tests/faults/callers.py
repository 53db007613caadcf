"""An operator and agents, who keep a record of every answer."""

from base64 import b64decode
from contextlib import suppress
from functools import partial

from bitbandit_controller.store.agents import Asked, last_actions
from bitbandit_controller.store.endpoint import Controller
from bitbandit_decision_maker.api.bandits import _REPLAYS
from bitbandit_decision_maker.api.views import round_view
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_protocol.errors import Conflict, Invalid, Pruned, Refusal, Unavailable, Unknown
from bitbandit_protocol.link.tags import LinkKey, binding
from bitbandit_protocol.rest.problems import STATUSES
from bitbandit_protocol.rest.settings import Settings
from bitbandit_protocol.rewards import GivenRewards
from tests.faults import promises
from tests.faults.link import Link, SteppedCourier, Waiter
from tests.faults.machines import Machine
from tests.faults.promises import Life, Played, require

NAME = "ads"
NO_ANSWER = (ConnectionError, Unavailable)
WAIT_SECONDS = 10

# Long enough for a change of actions to go as an amendment.
_ACTIONS = [f"action-{letter}" for letter in "abcdef"]


class Callers:
    def __init__(self, fate, folder):
        self.fate, self.key = fate, LinkKey(fate.choice((b"", b"a link key")))
        self.maker = Machine("maker", folder, lambda at: DecisionMaker(at, [], self.key), fate)
        self.controller = Machine("controller", folder, lambda at: Controller(at, self.key), fate)
        self.link = Link(fate)
        self.down = SteppedCourier(self.maker, self.controller, self.link)
        self.up = SteppedCourier(self.controller, self.maker, self.link)
        # Lives go by seed, since a restore lets a handle be used again and a token change.
        self.lives, self.life, self.reward_calls = {}, None, []
        self.agents, self.members = fate.choice(("strangers", "position", "id", "id")), [0, 1, 2]

    def _insist(self, call):
        while True:
            with suppress(*NO_ANSWER), self.maker.running() as end:
                return call(end)

    def _changeable_settings(self, external):
        fate = self.fate
        schemes = ["cluster", "cluster", "trellis", "marginal", "perfect", "paper-cluster"]
        capped = fate.strikes("split reports")
        scheme = fate.choice(schemes[: 4 if capped else 5 if external else 6])
        actions, may_bar = fate.sample(_ACTIONS, fate.randint(2, 4)), scheme in schemes[:3]
        return {
            "actions": actions,
            "barred": {"x": actions[-1:]} if may_bar and fate.random() < 0.3 else {},
            "fallback_action": actions[0] if may_bar else None,
            "bits_per_agent": 2 if scheme == "perfect" else fate.choice((0.3, 1.1, 2, 6)),
            "scheme": scheme,
            "max_frame_bytes": fate.choice((10, 14)) + self.key.tag_bytes if capped else None,
            "default_reward": fate.choice((None, 0, 0.5)),
            "keep_rounds": fate.choice((1, 1, 3, 100)),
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
            self._insist(lambda end: end.create(NAME, Settings.checked(values), self.maker.now))
        with self.maker.end.store.open(NAME) as session:
            self.life = self.lives[values["seed"]] = Life(NAME, session.handle, values)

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

    def decide(self):
        """Strangers, or a fleet: by position, or by ids of which some have come or gone."""
        fate, agents, key = self.fate, self.agents, f"key-{len(self.fate.trace)}"
        if agents == "strangers" or fate.random() < 0.05:
            contexts = fate.choices("xyz", k=fate.choice((1, 4, 4, 24)))
            return self._play(RoundRequest.checked(contexts), key)
        fate.note(f"fleet by {agents}")
        if agents == "position":
            return self._play(RoundRequest.checked([*"xyz"] * fate.choice((8, 8, 8, 2))), key)
        if fate.random() < 0.5:
            self.members = fate.sample(range(fate.choice((6, 30))), fate.choice((1, 4, 6)))
        fate.shuffle(self.members)
        return self._play(
            RoundRequest.checked(["xyz"[m % 3] for m in self.members], self.members), key
        )

    def _ask_for_round(self, request, key, replacing=0):
        promises.observe(self.maker.end, self.life)
        return self._insist(lambda end: end.decide(NAME, request, key, self.maker.now, replacing))

    def _play(self, request, key, replacing=0, replays_left=_REPLAYS):
        """As the API does, this plays again if the round is withdrawn while its caller waits."""
        record, entry, is_retry = self._ask_for_round(request, key, replacing)
        played = self._keep_round(record, request, key)
        self._await_round(played, entry, 0 if is_retry else replays_left)
        return played

    def _await_round(self, played, entry, replays_left):
        life = self.life

        def answer(outcome):
            self.fate.note("round answered", played.number, repr(outcome))
            if outcome is True:
                accepted = self.link.accepted_at.get(played.sealed, -1) >= played.played_at
                require(accepted, "agreement", played.number, "is said to be delivered, and is not")
                played.told = True
                played.arrived |= played.owed
            elif outcome and replays_left and life is self.life:
                self.fate.note("round replayed")
                self._play(played.request, played.key, played.number, replays_left - 1)

        if entry:
            self.down.waiters.append(Waiter(entry.lane, entry.id, answer))
        elif not life.external:
            answer(True)

    def _keep_round(self, record, request, key):
        life, number = self.life, record.number
        self.fate.note("round", number, record.frame.hex())
        require(number > max(life.rounds, default=0), "retry", "played", number, "for", key)
        actions = [record.setup.actions[action] for action in record.actions]
        require({*actions} <= {*life.settings["actions"]}, "agreement", "retired action", actions)
        pairs = zip(record.contexts.agent_names(), actions, strict=True)
        bars = life.settings["barred"]
        require(not any(a in bars.get(c, ()) for c, a in pairs), "agreement", "barred action")
        sealed = self.key.seal(record.frame, binding(record.setup, number))
        contexts, at = record.contexts.agent_names(), len(self.fate.trace)
        played = Played(number, key, request, contexts, actions, record.frame, sealed, at)
        played.ids = record.ids and record.ids.names
        if life.external:
            played.messages = list(
                map(b64decode, round_view(record, True, lambda _: self.key)["messages"])
            )
        require(record.request.asks_the_same_as(request), "agreement", "contexts left their ids")
        played.owed = not life.external
        life.rounds[number] = played
        life.ever_played[number].append(played)
        promises.check_budget(life.settings, played)
        return played

    def retry_round(self):
        """A key lasts as long as its round. Rewards of the wrong length show if that is kept."""
        if not (played := self.recent_round()):
            return
        if any(p.key == played.key and p.number > played.number for p in self.life.rounds.values()):
            return
        try:
            self._insist(
                lambda end: end.reward(
                    NAME, played.number, GivenRewards.checked([]), self.maker.now
                )
            )
        except Pruned:
            require(played.number < max(self.life.rounds), "retry", "the newest round was pruned")
            return
        except Invalid:
            self.fate.note("round retried", played.number)
        try:
            record, entry, _ = self._ask_for_round(played.request, played.key)
        except Conflict:
            require(played.withdrawn, "retry", played.key, "was refused, and its round stands")
            return
        same = (record.number, record.frame) == (played.number, played.frame)
        require(same, "retry", played.key, "gave round", record.number)
        self._await_round(played, entry, replays_left=0)
        with suppress(Invalid):
            self._ask_for_round(RoundRequest.checked([*played.contexts, "x"]), played.key)
            require(False, "retry", played.key, "was taken with another body")

    def recent_round(self):
        if rounds := list(self.life.rounds.values()):
            return self.fate.choice(rounds[-self.fate.choice((1, 2, 8)) :])
        return None

    def served(self, number):
        with self.controller.running() as end:
            return end.fetch(NAME, number, self.controller.now).served

    def fetch(self, played):
        """The life and round that the controller serves under this number, if any."""
        try:
            served = self.served(played.number)
        except (Pruned, *NO_ANSWER):
            return None
        except Unknown:
            served = None
        life = served and self.lives[served.setup.seed]
        if played.arrived and life is self.life:
            promises.check_actions(played, served)
        elif played.arrived:
            promises.observe(self.maker.end, self.life)
            require(played.withdrawn, "agreement", played.number, "is not served")
        if not served:
            return None
        self.fate.note("fetch", life.handle, served.number)
        sources = [
            each
            for each in life.ever_played[served.number]
            if (each.frame, each.actions) == (served.frame, promises.served_actions(served))
            and each.ids == (served.ids and served.ids.names)
            and self.link.sent_at.get(each.sealed, -1) >= each.played_at
        ]
        require(sources, "agreement", served.number, "is served with actions that nobody chose")
        self._check_agents(life, served)
        return life, played if played in sources else sources[-1]

    def _check_agents(self, life, served):
        """An id's latest action is one that was chosen for it, in this round or a later one."""
        if served.ids:
            name = self.fate.choice(served.ids.names)
            with (
                suppress(*NO_ANSWER),
                self.controller.running() as end,
                end.access.bandit(NAME) as held,
            ):
                [last] = last_actions(held, [Asked(name, after_round=0)]).values()
                if isinstance(last, Exception):
                    raise last
                chosen = [
                    each.actions[each.ids.index(name)]
                    for each in life.ever_played[last.round]
                    if name in (each.ids or ())
                ]
                is_right = last.round >= served.number and last.action in chosen
                require(is_right, "agreement", name, "is served", last, "after", served.number)

    def just_fetch(self):
        if played := self.recent_round():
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
        if played := self.recent_round():
            self.tell_maker(self.life, played, self._rewards(played))

    def reward_at_controller(self):
        if (played := self.recent_round()) and (served := self.fetch(played)):
            self.tell_controller(*served, self._rewards(served[1]))

    def retry_reward(self):
        if self.reward_calls:
            tell, life, played, rewards = self.fate.choice(self.reward_calls[-3:])
            stands = life is self.life and life.rounds.get(played.number) is played
            if stands and (tell == self.tell_maker or self.fetch(played) == (life, played)):
                self.fate.note("reward retried")
                tell(life, played, rewards)

    def _tell(self, machine, tell, life, played, rewards):
        self.fate.note("reward", machine.name, life.handle, played.number, rewards)
        self.reward_calls.append((tell, life, played, rewards))
        played.offered.update(rewards.items())
        whose = {"ids": [played.ids[a] for a in rewards]} if played.ids else {"agents": [*rewards]}
        with machine.running() as end:
            given = GivenRewards.checked(
                [*rewards.values()], **whose, final=self.fate.random() < 0.15
            )
            return end.reward(NAME, played.number, given, machine.now)

    def tell_maker(self, life, played, rewards):
        try:
            self._tell(self.maker, self.tell_maker, life, played, rewards)
        except NO_ANSWER:
            return
        except (Conflict, Pruned) as refusal:
            _note_refused(played, rewards)
            promises.observe(self.maker.end, life)
            clash = any(played.recorded.get(a, value) != value for a, value in rewards.items())
            require(clash or isinstance(refusal, Pruned), "retry", "409 with no other value")
        else:
            self._answered(life, played, rewards, True)

    def tell_controller(self, life, played, rewards):
        answer = partial(self._answered, life, played, rewards)
        try:
            lane, entry = self._tell(self.controller, self.tell_controller, life, played, rewards)
        except NO_ANSWER:
            return
        except (Conflict, Invalid) as refusal:
            answer(refusal)
            return
        if lane.peer and entry:
            self.up.waiters.append(Waiter(lane, entry.id, answer))
        else:
            answer(bool(lane.peer))

    def _answered(self, life, played, rewards, outcome):
        status = (
            STATUSES[type(outcome)] if isinstance(outcome, Refusal) else 200 if outcome else 202
        )
        self.fate.note(f"answer {status}", life.handle, played.number, rewards)
        if isinstance(outcome, Conflict | Invalid):
            _note_refused(played, rewards)
        if life.deleted or life.rounds.get(played.number) is not played:
            return
        promises.observe(self.maker.end, life)
        if status == 200:
            promises.check_counted(played, rewards)
        elif status == 202:
            played.promised |= rewards.keys()
        elif status == 409:
            calls = (p.offered + p.refused for p in life.ever_played[played.number])
            rivals = [v for pairs in calls for a, v in pairs if rewards.get(a, v) != v]
            require(rivals, "retry", played.number, "409 for", rewards, "which nothing contradicts")


def _note_refused(played, rewards):
    played.offered.subtract(rewards.items())
    played.refused.update(rewards.items())
