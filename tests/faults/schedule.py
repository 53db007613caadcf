"""One schedule: random calls and faults, then healing, draining and the final checks."""

import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tests.faults import promises
from tests.faults.callers import NO_ANSWER, WAIT_SECONDS, Callers
from tests.faults.machines import Fate
from tests.faults.promises import BrokenPromise, require

_STEPS = 50
_MOST_DRAINING_STEPS = 1000
_FAST_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None
# Chances for each message, commit, step or call, as fits the fault.
FAULT_RATES = {
    "lost message": 0.1,
    "lost answer": 0.1,
    "repeat": 0.1,
    "late copy": 0.15,
    "partition": 0.04,
    "full disk": 0.03,
    "crash before a commit": 0.006,
    "crash after a commit": 0.006,
    "crash between steps": 0.006,
    "wiped controller": 0.012,
    "settings changed": 0.03,
    "deleted and made again": 0.01,
    "conflicting reward": 0.2,
}


def run(seed, show=None):
    """Returns the schedule's `Fate`, which holds its trace. Any failure names the seed."""
    fate = Fate(seed, FAULT_RATES, show)
    try:
        with tempfile.TemporaryDirectory(dir=_FAST_FOLDER) as folder:
            callers = Callers(fate, Path(folder))
            with closing(callers.maker), closing(callers.controller):
                callers.create()
                for _ in range(_STEPS):
                    _inject(callers, fate)
                    _step(callers, fate)
                fate.heal()
                _finish(callers, fate)
    except Exception as error:
        cause = error if isinstance(error, BrokenPromise) else repr(error)
        raise BrokenPromise(f"{cause}; replay with: python -m tests.faults {seed}") from error
    return fate


def _inject(callers, fate):
    link = callers.link
    link.parted = fate.random() < 0.85 if link.parted else fate.strikes("partition")
    if fate.strikes("crash between steps"):
        fate.choice((callers.maker, callers.controller)).restart()
    if fate.strikes("wiped controller"):
        callers.wipe_controller()
    if fate.strikes("settings changed"):
        callers.configure()
    if fate.strikes("deleted and made again"):
        callers.recreate()


def _step(callers, fate):
    external = callers.life.external
    weights = {
        callers.decide: 4,
        callers.retry_round: 1,
        callers.just_fetch: 1,
        callers.reward_at_controller: 6,
        callers.reward_at_maker: 2,
        callers.retry_reward: 3,
        callers.carry_frame: 6 * external,
        callers.carry_reports: 3 * external,
        callers.link.release_late_copy: 2,
        callers.up.time_out: 2,
        lambda: _carry(callers.down, fate): 1 if external else 6,
        lambda: _carry(callers.up, fate): 1 if external else 4,
        lambda: _pass_time(callers, fate, fate.choice((0.1, 0.6, 2)) * WAIT_SECONDS): 2,
    }
    fate.choices(list(weights), list(weights.values()))[0]()


def _carry(courier, fate):
    if lanes := courier.lanes():
        lane = fate.choice(lanes)
        for _ in range(fate.choice((1, 2, 4))):
            courier.step(lane)


def _pass_time(callers, fate, seconds):
    fate.now += seconds
    fate.note("tick")
    for machine in (callers.controller, callers.maker):
        with suppress(*NO_ANSWER), machine.running() as end:
            end.tick(fate.now)


def _drain(callers):
    callers.carry_reports()
    for courier in (callers.down, callers.up):
        for _ in range(_MOST_DRAINING_STEPS):
            if not (lanes := courier.lanes()):
                break
            for lane in lanes:
                courier.step(lane)
        require(not lanes, "delivery", "these lanes never empty:", lanes)


def _finish(callers, fate):
    life, link = callers.life, callers.link
    link.parted = False
    _drain(callers)
    while link.late:
        link.release_late_copy()
    for played in life.rounds.values():
        played.arrived |= played.owed
        callers.fetch(played)
    for _ in range(2):
        _pass_time(callers, fate, 2 * WAIT_SECONDS)
        _drain(callers)
    end = callers.controller.end
    with end.database.transaction() as transaction:
        refused = end.outbox.refused(transaction)
    too_late = {(each["handle"], each["round"]) for each in refused if "pruned" in each["reason"]}
    too_late |= callers.too_late
    promises.check_totals(callers.maker.end, life)
    promises.check_promised(life, {number for handle, number in too_late if handle == life.handle})
    waiting = [n for n, played in life.rounds.items() if played.recorded and not played.settled]
    require(not waiting, "once", "these rounds never reached the learner:", waiting)
    callers.maker.restart()
    promises.check_totals(callers.maker.end, life)
