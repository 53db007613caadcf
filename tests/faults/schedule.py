"""One schedule: random calls and faults, then healing, draining and the final checks."""

import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

from bitbandit_protocol.errors import Pruned, Unknown
from tests.faults import carrier, promises
from tests.faults.callers import NO_ANSWER, WAIT_SECONDS, Callers
from tests.faults.machines import Fate
from tests.faults.promises import BrokenPromise, require
from tests.faults.restores import Restores

_STEPS = 32
_MOST_DRAINING_STEPS = 300
# With external delivery, a refusal gets back only with the reports, and costs its round.
_MOST_EXTERNAL_TRIES = 4
_DAY_SECONDS = 86_400
_FAST_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None
# Chances for each message, commit, step or call, as fits the fault.
FAULT_RATES = {
    "lost message": 0.1,
    "lost answer": 0.1,
    "repeat": 0.1,
    "late copy": 0.15,
    "slow caller": 0.2,
    "partition": 0.03,
    "one-way partition": 0.02,
    "full disk": 0.03,
    "crash before a commit": 0.004,
    "crash after a commit": 0.004,
    "crash between steps": 0.006,
    "wiped controller": 0.008,
    "decision maker restored": 0.025,
    "controller restored": 0.015,
    "clock jump": 0.03,
    "settings changed": 0.03,
    "deleted and made again": 0.012,
    "conflicting reward": 0.2,
    "split reports": 0.35,
}


def run(seed, show=None, faults=FAULT_RATES):
    """Returns the schedule's `Fate`, which holds its trace. Any failure names the seed."""
    fate = Fate(seed, faults, show)
    try:
        with (
            tempfile.TemporaryDirectory(dir=_FAST_FOLDER) as folder,
            patch("secrets.randbits", fate.getrandbits),
        ):
            callers = Callers(fate, Path(folder))
            with closing(callers.maker), closing(callers.controller):
                callers.create()
                restores = Restores(callers)
                for step in range(_STEPS):
                    for copy in (restores.copy_maker, restores.copy_controller):
                        if step == 0 or fate.random() < 0.08:
                            copy()
                    _inject(callers, restores, fate)
                    _step(callers, fate)
                fate.heal()
                _finish(callers, fate)
    except Exception as error:
        cause = error if isinstance(error, BrokenPromise) else repr(error)
        raise BrokenPromise(f"{cause}; replay with: python -m tests.faults {seed}") from error
    return fate


def _inject(callers, restores, fate):
    link, machines = callers.link, (callers.maker, callers.controller)
    link.parted = fate.random() < 0.85 if link.parted else fate.strikes("partition")
    if link.cut_off and fate.random() < 0.08:
        link.cut_off = None
    if fate.strikes("one-way partition"):
        link.cut_off = fate.choice((callers.maker, *machines))
        _busy_spell(callers, fate)
    if fate.strikes("crash between steps"):
        fate.choice(machines).restart()
    if fate.strikes("wiped controller"):
        restores.wipe_controller()
    if fate.strikes("decision maker restored"):
        restores.restore_maker()
    if fate.strikes("controller restored"):
        restores.restore_controller()
    if fate.strikes("clock jump"):
        error_seconds = fate.choice((-1, 1)) * fate.choice((0, WAIT_SECONDS, _DAY_SECONDS))
        fate.choice(machines).clock_error_seconds = error_seconds
    if fate.strikes("settings changed"):
        callers.configure()
    if fate.strikes("deleted and made again"):
        callers.recreate()


def _busy_spell(callers, fate):
    """Enough rounds to pass a small `keep_rounds`, and at times to have some closed."""
    for _ in range(fate.choice((2, 3, 10))):
        carrier.carry_frame(callers, callers.decide())
        _carry(callers.down, fate)
        if fate.random() < 0.5:
            callers.reward_at_controller()
        fate.now += WAIT_SECONDS


def _step(callers, fate):
    external = callers.life.external
    weights = {
        callers.decide: 5,
        callers.retry_round: 1,
        callers.just_fetch: 1,
        callers.reward_at_controller: 6,
        callers.reward_at_maker: 2,
        callers.retry_reward: 2,
        callers.link.release_late_copy: 2,
        callers.up.time_out: 2,
        callers.down.time_out: 1,
        lambda: carrier.carry_frame(callers): 7 * external,
        lambda: carrier.carry_reports(callers): 3 * external,
        lambda: _carry(callers.down, fate): 1 if external else 7,
        lambda: _carry(callers.up, fate): 1 if external else 4,
        lambda: _pass_time(callers, fate, fate.choice((0.1, 0.6, 2)) * WAIT_SECONDS): 2,
    }
    fate.choices(list(weights), list(weights.values()))[0]()


def _carry(courier, fate):
    if lanes := courier.lanes():
        lane = fate.choice(lanes)
        for _ in range(fate.choice((1, 2, 4, 8))):
            courier.step(lane)


def _pass_time(callers, fate, seconds):
    fate.now += seconds
    fate.note("tick")
    for machine in (callers.controller, callers.maker):
        with suppress(*NO_ANSWER), machine.running() as end:
            for handle in end.due_bandits(machine.now):
                end.tick(handle, machine.now)


def _drain(callers):
    """Returns the lanes that do not empty. A lost bandit's may not, until play replaces it."""
    carrier.carry_reports(callers)
    for _ in range(_MOST_DRAINING_STEPS):
        lanes = [(each, lane) for each in (callers.down, callers.up) for lane in each.lanes()]
        if not lanes:
            break
        for courier, lane in lanes:
            courier.step(lane)
    return [lane for _, lane in lanes]


def _play_on(callers):
    """A new round reaches the controller, with no help but what a carrier does anyway."""
    life = callers.life
    for _ in range(_MOST_EXTERNAL_TRIES if life.external else 1):
        carrier.carry_frame(callers, callers.decide())
        _drain(callers)
        played = life.rounds[max(life.rounds)]
        if (played.told or life.external) and callers.fetch(played) == (life, played):
            promises.observe(callers.maker.end, life)
            if not played.withdrawn:
                callers.tell_controller(life, played, {0: 1})
                _drain(callers)
                return
    require(False, "delivery", "play does not go on after healing")


def _check_agreement(callers):
    life = callers.life
    promises.observe(callers.maker.end, life)
    for played in life.rounds.values():
        played.arrived |= played.owed and not played.withdrawn
        callers.fetch(played)
        if played.told:
            with suppress(Pruned, Unknown):
                promises.check_actions(played, callers.served(played.number))


def _check_lost_rounds_are_gone(callers):
    life = callers.life
    for number in list(life.ever_played):
        if number not in life.rounds:
            with suppress(Pruned, Unknown):
                callers.served(number)
                require(False, "agreement", number, "is served, and is of a lost history")


def _finish(callers, fate):
    life, link = callers.life, callers.link
    link.parted, link.cut_off = False, None
    _drain(callers)
    while link.late:
        link.release_late_copy()
    _drain(callers)
    _play_on(callers)
    _check_agreement(callers)
    _check_lost_rounds_are_gone(callers)
    for _ in range(4):
        _pass_time(callers, fate, WAIT_SECONDS)
        stuck = _drain(callers)
        require(not stuck, "delivery", "these lanes never empty:", stuck)
    promises.observe(callers.maker.end, life)
    promises.check_promised(life)
    waiting = [n for n, played in life.rounds.items() if played.recorded and not played.settled]
    require(not waiting, "once", "these rounds never reached the learner:", waiting)
    promises.check_totals(callers.maker.end, life)
    callers.maker.end.store.forget(life.handle)
    promises.check_totals(callers.maker.end, life)
