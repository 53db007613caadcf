"""Agents that come back: the worlds, the rivals, the floor and the plan."""

import json
import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from bitbandit.cli.main import main
from bitbandit.files.traces import read_trace
from bitbandit.logs.log import Columns, read_log
from bitbandit.logs.returns import Returns
from bitbandit.simulation.environment import Environment, load_environment
from bitbandit.simulation.fleet import Fleet
from bitbandit.simulation.run import Experiment, simulate, summary
from bitbandit.theory.fleet_floor import fleet_floor_regret
from bitbandit.theory.persistence import fitted_stay
from bitbandit.theory.rate_distortion import floor_regret
from bitbandit_protocol.errors import Invalid
from tests.data import environment

# Each of four contexts has one action that always pays.
FOUR = Environment.of_means("four", np.eye(4))
FOUR_CSV = "context,weight,a,b,c,d\nw,1,1,0,0,0\nx,1,0,1,0,0\ny,1,0,0,1,0\nz,1,0,0,0,1\n"
# Of six steps four stay, and each end of a step is w or x with even odds: (4/6 - 1/2) / (1/2).
TRACE = "north,south\nw,x\nw,x\nx,w\nx,w\n"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "four.csv").write_text(FOUR_CSV)
    (tmp_path / "trace.csv").write_text(TRACE)

    def printed(command):
        main(command.split())
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in command else " ".join(text.split())

    return printed


def rounds_of(fleet, world, agents, rounds):
    return np.array(list(islice(fleet.contexts(world, np.random.default_rng(1), agents), rounds)))


def test_with_no_stay_contexts_are_the_environments_own_draws():
    random = np.random.default_rng(1)
    drawn = [FOUR.draw_contexts(random, 9) for _ in range(3)]
    assert (rounds_of(Fleet(), FOUR, 9, 3) == drawn).all()


@pytest.mark.parametrize("stay", [0, 0.5, 0.9, 1])
def test_agents_stay_as_often_as_asked_and_that_can_be_measured(stay):
    world = Environment.of_means("uneven", np.eye(2), np.array([3.0, 1.0]))
    contexts = rounds_of(Fleet(stay), world, 5000, 20)
    assert contexts[-1].mean() == pytest.approx(0.25, abs=0.02)
    unchanged = np.mean(contexts[1:] == contexts[:-1])
    assert unchanged == pytest.approx(stay + (1 - stay) * 10 / 16, abs=0.005)
    assert fitted_stay(contexts[:-1], contexts[1:]) == pytest.approx(stay, abs=0.01)


def test_each_context_can_be_one_agent(run):
    assert rounds_of(Fleet.one_for_each_context(), FOUR, 4, 3).tolist() == [[0, 1, 2, 3]] * 3
    assert run("simulate --env four.csv --one-each --scheme alone --json")["agents"] == 4


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\nw,x,x\nz,x,w\n",
        "\ufeffSigns in March;;\r\n\r\na;b;c\r\nw; x ;x\r\n;;\r\nz;x;w\r\n",
        "Time\ta\tb\tc\n08:00\tw\tx\tx\n08:05\tz\tx\tw\n",
    ],
)
def test_a_trace_is_read_as_people_save_it(tmp_path, text):
    (path := tmp_path / "trace.csv").write_bytes(text.encode())
    assert read_trace(path, list("wxyz")).contexts.tolist() == [[0, 1, 1], [3, 1, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\nw,x\nw,q\n", "row 3, column 'b': 'q', which is not a context"),
        ("a,b\nw,x\nw,\n", "row 3, column 'b': the cell is blank"),
        ("w,w\nw,x\nx,x\n", "the header names the agents"),
        (",a,b\n0,w,x\n1,w,x\n", "column 1 needs a name"),
        ("a,b\nw,x\n", "at least two rounds"),
        ("\n", "empty"),
    ],
)
def test_a_bad_trace_is_refused(tmp_path, text, cause):
    (path := tmp_path / "trace.csv").write_text(text)
    with pytest.raises(Invalid, match=cause):
        read_trace(path, list("wxyz"))


def test_a_trace_is_replayed_and_switches_are_counted_and_charged(tmp_path):
    (path := tmp_path / "trace.csv").write_text("a,b\n" + "s0,s1\ns0,s2\n" * 20)
    fleet, steps = Fleet.replaying(read_trace(path, FOUR.contexts)), []
    experiment = Experiment(FOUR, "changes-only", 4, 2, 40, 1, {}, fleet)
    outcome = simulate(experiment, steps.append)
    assert [step.contexts.tolist() for step in steps] == [[0, 1], [0, 2]] * 20
    assert outcome.switches[0] == 0 and outcome.switches[-10:].tolist() == [1] * 10
    totals = summary(replace(experiment, settings={"switch_cost": 0.5}), outcome)
    assert totals["switches"] == np.count_nonzero(np.diff([s.actions for s in steps], axis=0))
    net = totals["mean_reward"] - 0.5 * totals["switches"] / 80
    assert totals["mean_reward_net_of_switching"] == pytest.approx(net)


def test_raw_for_some_serves_the_agents_that_fit_and_gives_the_rest_one_action():
    steps = []
    outcome = simulate(Experiment(FOUR, "raw-for-some", 0.5, 64, 60, 1), steps.append)
    last = steps[-1]
    assert outcome.payload_bytes.tolist() == [4] * 60
    assert FOUR.gaps[last.contexts[:16], last.actions[:16]].sum() == 0
    assert set(last.actions[16:]) == {np.bincount(last.actions[:16]).argmax()}


def test_changes_only_sends_the_pairs_that_fit_and_then_goes_quiet():
    # A pair takes 6 + 2 bits, and the budget is 2 bytes.
    outcome = simulate(Experiment(FOUR, "changes-only", 0.25, 64, 60, 1, {}, Fleet(1)))
    assert outcome.switches.max() == outcome.payload_bytes.max() == 2
    assert outcome.regrets[0] > 40
    assert outcome.regrets[-10:].sum() == outcome.payload_bytes[-10:].sum() == 0


@pytest.mark.parametrize(("stay", "regret"), [(0, 0.75), (1, 0)])
def test_an_agent_alone_learns_only_a_context_that_it_keeps(stay, regret):
    outcome = simulate(Experiment(FOUR, "alone", 0, 200, 100, 1, {}, Fleet(stay)))
    assert outcome.regrets[-20:].mean() / 200 == pytest.approx(regret, abs=0.02)
    assert outcome.payload_bytes.sum() == 0


@pytest.mark.shared_data
@pytest.mark.parametrize(("rival", "reference"), [("changes-only", 0.12216), ("alone", 0.05994)])
def test_the_rivals_match_the_reference_on_real_radio_links(rival, reference):
    fleet = Fleet.one_for_each_context()
    outcome = simulate(Experiment(environment("radio"), rival, 0.25, 225, 400, 1, {}, fleet))
    assert outcome.regret / (225 * 400) == pytest.approx(reference, rel=0.1)


def test_the_floor_with_no_stay_is_the_fresh_floor_and_with_no_moves_is_zero():
    world = load_environment("paper-block")
    known = world.means, world.frequencies
    assert fleet_floor_regret(*known, 0.5, 0) == floor_regret(*known, 0.5) > 0.1
    assert fleet_floor_regret(*known, 0.01, 1) == 0
    assert fleet_floor_regret(*known, 0, 1) == floor_regret(*known, 0)


def test_the_floor_is_hammings_at_the_bits_of_a_whole_stay(run):
    entropy = -0.3 * math.log2(0.3 / 3) - 0.7 * math.log2(0.7)
    found = run(f"limit --env four.csv --stay 0.9 --bits {(2 - entropy) / 10} --json")
    assert found["floor_regret_per_agent"] == pytest.approx(0.3, abs=1e-5)
    assert found["floor_is_zero_above_bits"] == pytest.approx(0.2)
    assert found["floor_is_bound"] and "chance 0.9" in found["floor_assumes"]


@pytest.mark.parametrize(("stay", "pairs"), [(0.5, 4), (0.8, 1), (0.9, 1), (0.99, 1)])
def test_the_floor_is_below_changes_only_with_known_means(stay, pairs):
    actions, regrets = np.zeros(64, int), []
    for contexts in rounds_of(Fleet(stay), FOUR, 64, 400):
        changed = np.flatnonzero(actions != contexts)[:pairs]
        actions[changed] = contexts[changed]
        regrets.append(np.mean(actions != contexts))
    floor = fleet_floor_regret(FOUR.means, FOUR.frequencies, pairs * 8 / 64, stay)
    assert floor < np.mean(regrets[100:])


def test_the_floor_says_what_it_assumes(run):
    assert "assumes fresh, independent contexts" in run("limit")
    found = run("limit --env four.csv --trace trace.csv --bits 0 --json")
    assert (found["stay"], found["floor_regret_per_agent"]) == pytest.approx((1 / 3, 0.5))
    assert not found["floor_is_bound"]
    printed = run("limit --env four.csv --trace trace.csv")
    assert "not a bound" in printed and "no code has" not in printed


def test_compare_draws_the_rivals(run, tmp_path, monkeypatch):
    monkeypatch.setattr("bitbandit.cli.compare.run_all", lambda work, tasks, _: [*map(work, tasks)])
    command = "compare --env four.csv --stay 0.9 --schemes changes-only alone --bits 0.5 1"
    rows = run(f"{command} --rounds 5 --seeds 1 --json --plot plot.svg")
    assert [(row["scheme"], row["learner"], row["bits"], row["floor_regret"]) for row in rows] == [
        ("changes-only", "pooled", 0.5, 0),
        ("changes-only", "pooled", 1, 0),
        ("alone", "thompson", 0, None),
    ]
    assert "chance 0.9" in rows[0]["floor_assumes"]
    plot = (tmp_path / "plot.svg").read_text()
    assert all(words in plot for words in ("changes only", "each agent alone", "floor assumes"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("simulate --scheme nonesuch", "is not one of"),
        ("simulate --stay 1.1", "from 0 to 1"),
        ("simulate --env four.csv --trace trace.csv --rounds 5", "has 4 rounds"),
        ("compare --trace trace.csv --agents 3", "leave out --agents"),
        ("limit --stay 0 --trace trace.csv", "not both"),
        ("plan --bandit shop --id id", "column of a log"),
    ],
)
def test_a_refusal_is_all_that_is_printed(run, capsys, command, cause):
    with pytest.raises(SystemExit, match=r"^2$"):
        run(command)
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_few_regulars_among_visitors_are_not_a_fleet():
    ids = np.array([0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 0])
    assert Returns.measured(ids, ids % 2) == Returns(ids=9, rows=2, stay=0.2)
    assert Returns.measured(np.arange(5), np.zeros(5, int)) == Returns(ids=5, rows=0, stay=0)


def test_ids_are_read_from_our_export_whether_or_not_rewards_came(tmp_path):
    rows = ["1,0,,w,a,1,given", "2,0,n,w,a,1,given", "2,1,s,x,a,0,given", "3,0,s,x,a,,waiting"]
    path, columns = tmp_path / "log.csv", Columns(["context"], "action", "reward", id="id")
    header = "round,agent,id,context,action,reward,reward_status"
    path.write_text("\n".join([header, *rows, "3,1,n,w,a,,waiting"]))
    assert read_log(path, columns).returns == Returns(ids=2, rows=2, stay=1)
    path.write_text(f"{header}\n{rows[0]}")
    with pytest.raises(Invalid, match="has no ids"):
        read_log(path, columns)


def test_plan_measures_persistence_and_says_so(run, tmp_path):
    world, random = Environment.of_means("two", np.eye(2)), np.random.default_rng(2)
    lines = [
        f"{agent},{context},{action},{int(context == action)}"
        for contexts in rounds_of(Fleet(0.8), world, 100, 40)
        for agent, (context, action) in enumerate(
            zip(contexts, random.integers(2, size=100), strict=True)
        )
    ]
    (tmp_path / "log.csv").write_text("\n".join(["id,c,a,r", *lines]))
    command = "plan log.csv --context c --action a --reward r"
    found = run(f"{command} --id id --agents 4000 --json")
    assert found["stay"] == pytest.approx(0.8, abs=0.02)
    assert found["stay_measured_on"] == "3,900 returns of 100 ids"
    budgets = found["schemes"]["trellis"]["budgets"]
    assert [each["bits"] for each in budgets] == [0.1, 0.25, 0.5, 1]
    assert budgets[-1]["reward"] == pytest.approx(1, abs=0.03)
    printed = run(f"{command} --trace trace.csv")
    assert "assumes 2 agents" in printed and "0.3333, was measured on 4 rounds" in printed
