import csv
import gzip
import io
import json

import numpy as np
import polars as pl
import pytest

from bitbandit import Client, LocalBandit
from bitbandit.cli.main import main
from bitbandit.logs.log import Columns, read_log
from bitbandit.logs.off_policy import Policy, estimates
from bitbandit.simulation.environment import Environment
from bitbandit_decision_maker.analysis.planning import gain_known_to, plan
from tests.data import environment, play, shared
from tests.logs import (
    COLUMNS,
    command,
    earned_after_import,
    intervals_that_cover,
    write_uniform_log,
)

HEADER = "context,action,reward,p\n"


@pytest.fixture
def run(rig, tmp_path):
    """Run a command on a log with this text."""

    def run(verb, path, text, *more):
        file = tmp_path / "log.csv"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        names = [path.rpartition("/")[2]] if path else []
        main([verb, *names, str(file), f"--url={rig.decision_maker_process.url}", *COLUMNS, *more])

    return run


def learned(rig, path):
    return {
        each["context"]: (each["counts"], each["means"])
        for each in rig.show(f"{path}/policy")["contexts"]
    }


def test_ten_rows_make_beta_10_2_and_a_file_counts_once(rig, run, capsys):
    path = rig.create(actions=["x"])
    for _ in range(2):
        run("import", path, HEADER + "a,x,1,1\n" * 9 + "a,x,0,1\n")
    assert "already learned" in capsys.readouterr().out
    assert learned(rig, path) == {"a": ([10], [pytest.approx(10 / 12)])}
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (10, 9)


@pytest.mark.parametrize("learner", ["thompson", "pooled"])
def test_two_files_equal_their_join(rig, run, learner):
    first, second = "007,a,1,1\nNA,b,0.5,1\n", "7,a,0,1\nNA,b,1,1\n007,c,0,1\n"
    apart, joined = rig.create(learner=learner), rig.create(learner=learner)
    run("import", apart, HEADER + first)
    run("import", apart, HEADER + second)
    run("import", joined, HEADER + first + second)
    assert learned(rig, apart) == learned(rig, joined)
    assert list(learned(rig, apart)) == ["007", "NA", "7"]


def test_import_makes_a_missing_bandit_and_numbers_are_names(rig, run):
    run("import", "made", HEADER + "s,1,0,1\ns,2,0,1\ns,3,1,1\n" * 50)
    assert rig.show("/v1/bandits/made")["actions"] == ["1", "2", "3"]
    rig.decide("/v1/bandits/made", ["s"])
    assert rig.actions("/v1/bandits/made", 1) == ["3"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("s,a,1,0", "propensity"),
        ("s,a,1,1.5", "propensity"),
        ("s,a,1,", "blank"),
        ("s,a,,1", "blank"),
        ("s,a,yes please,1", "number"),
        ("s,a,29.99,1", "reward_model"),
        ("s,,1,1", "name"),
        ("s,z,1,1", "not one of the bandit's actions"),
        ("s,a,0,5,1", "5 cells"),
    ],
)
def test_a_bad_row_is_refused_by_number_and_nothing_changes(rig, run, capsys, row, cause):
    path = rig.create()
    with pytest.raises(SystemExit):
        run("import", path, f"{HEADER}s,a,1,1\n{row}\ns,b,1,1\n", "--propensity=p")
    error = capsys.readouterr().err
    assert "row 3" in error
    assert cause in error
    assert rig.show(path)["rewards_counted"] == 0


def test_files_as_people_save_them(rig, run):
    parquet = io.BytesIO()
    pl.DataFrame({"context": [7, 8], "action": ["a", "b"], "reward": [0.25, 1]}).write_parquet(
        parquet
    )
    clean = "context,action,reward\n7,a,0.25\n8,b,1\n"
    messy = "\ufeffMy log;;\r\n\r\n Context ;ACTION;Reward\r\n7;a;0,25\r\n;;\r\n\r\n8;b;1\r\n"
    results = []
    for text in (clean, messy, gzip.compress(clean.encode()), parquet.getvalue()):
        run("import", path := rig.create(), text)
        results.append(learned(rig, path))
    assert results[0]["7"][1][0] == pytest.approx(1.25 / 3)
    assert results == results[:1] * 4


def test_several_columns_are_the_objects_that_rounds_send(rig, run):
    text = (
        "os,age,action,reward\n"
        + "".join(f"ios,{n},{'ab'[n % 2]},{int(n % 2 == (n > 50))}\n" for n in range(100)) * 20
    )
    for learner, age in (("pooled", "7"), ("thompson", '"7"')):
        run("import", path := rig.create(learner=learner), text, "--context=os,age")
        assert f'{{"age":{age},"os":"ios"}}' in learned(rig, path)
    run(
        "import",
        linear := rig.create(learner="linear", actions=["a", "b"]),
        text,
        "--context=os,age",
    )
    rig.decide(linear, [{"os": "ios", "age": 5.5}, {"os": "ios", "age": 120}])
    assert rig.actions(linear, 1) == ["a", "b"]


@pytest.mark.shared_data
@pytest.mark.parametrize("name", ["obd-random", "obd-thompson"])
def test_the_open_bandit_dataset_imports_as_it_is(rig, name):
    columns = [
        "--context=user_feature_0,user_feature_1,user_feature_2,user_feature_3",
        "--action=item_id",
        "--reward=click",
    ]
    command(
        "import",
        name,
        shared(f"{name}.csv.gz"),
        f"--url={rig.decision_maker_process.url}",
        *columns,
        "--propensity=propensity_score",
    )
    bandit = rig.show(f"/v1/bandits/{name}")
    assert (bandit["rewards_counted"], len(bandit["actions"])) == (10_000, 80)


def test_the_export_reads_back_and_names_stay_text(rig, run):
    names = ["=1+1", "-2", "@x", " lead", "trail ", "'=q", 'a,"b"\nc', "", "007"]
    path, copy = (rig.create(actions=names, holdout=0.25, bits_per_agent=2) for _ in range(2))
    for number in (1, 2):
        rig.decide(path, names * 20)
        rig.reward(path, number, [int(action == "-2") for action in rig.actions(path, number)])
    rig.decide(path, ["unrewarded"])
    text = rig.decision_maker.get(f"{path}/decisions").content
    rows = list(csv.DictReader(io.StringIO(text.decode(), newline="")))
    assert (len(rows), rows[0]["context"]) == (361, "'=1+1")
    assert (rows[-1]["reward"], rows[-1]["reward_status"]) == ("", "waiting")
    assert np.mean([1 / float(row["propensity"]) for row in rows]) == pytest.approx(9, rel=0.25)
    run("import", copy, text, "--propensity=propensity")
    assert learned(rig, copy) == learned(rig, path)


@pytest.mark.parametrize("scheme", ["trellis", "perfect"])
def test_no_propensity_is_invented(rig, scheme):
    path = rig.create(scheme=scheme, bits_per_agent=2)
    rig.round(path)
    rig.decision_maker.patch(path, json={"scheme": "cluster"})
    rig.round(path)
    rows = csv.DictReader(io.StringIO(rig.decision_maker.get(f"{path}/decisions").text))
    assert {(row["round"], row["propensity"] == "") for row in rows} == {("1", True), ("2", False)}


def test_dsjson_has_what_vowpal_wabbit_needs_and_it_learns(rig, tmp_path):
    path = rig.create(holdout=0.3)
    for _ in range(10):
        _, actions, rewards = rig.round(path, 100)
    rig.decide(path, [0, 1, 2, 3])
    text = rig.decision_maker.get(f"{path}/decisions", params={"format": "dsjson"}).text
    lines = list(map(json.loads, text.splitlines()))
    for line, action, reward in zip(lines[900:1000], actions, rewards, strict=True):
        assert (line["_labelIndex"], line["a"][0], line["_label_cost"]) == (
            "abcd".index(action),
            "abcd".index(action) + 1,
            -reward,
        )
        assert (line["p"][0], sum(line["p"])) == (line["_label_probability"], pytest.approx(1))
    vowpalwabbit = pytest.importorskip("vowpalwabbit", reason="it comes with the bench extra")
    (tmp_path / "log.json").write_text(text)
    options = f"--cb_adf --dsjson -q ca --quiet -d {tmp_path}/log.json -p {tmp_path}/out.txt"
    vowpalwabbit.Workspace(options).finish()
    first_choices = [line.split(":")[0] for line in (tmp_path / "out.txt").read_text().split()]
    assert first_choices[996:1000] == ["0", "1", "0", "1"]


def test_evaluation_by_hand(run, tmp_path, capsys):
    text = HEADER + "a,x,1,0.9\n" * 9 + "a,y,0,0.1\n"
    for more, cause in (
        (["--always=x"], "Was logging uniform?"),
        (["--always=z", "--propensity=p"], "the log never played z"),
    ):
        with pytest.raises(SystemExit):
            run("evaluate", None, text, *more)
        assert cause in capsys.readouterr().err
    log = read_log(tmp_path / "log.csv", Columns(["context"], "action", "reward", "p"))
    rows = log.contexts.of_agent
    even = estimates(log, log.propensities, Policy(["x", "y"], np.array([[0.5, 0.5]]), rows))
    assert (
        even.inverse_propensity.value,
        even.self_normalised.value,
        even.uncovered_share,
    ) == pytest.approx((0.5, 0.5, 0))
    partly = estimates(log, log.propensities, Policy(["x", "z"], np.array([[0.75, 0.25]]), rows))
    assert (partly.uncovered_share, partly.never_played) == (pytest.approx(0.25), ["z"])


def test_evaluating_a_live_bandit(rig, tmp_path):
    world, url = (
        Environment.of_means("w", 0.2 + 0.6 * np.eye(4)),
        f"--url={rig.decision_maker_process.url}",
    )
    command("import", "judged", write_uniform_log(tmp_path / "a.csv", world, 4000), url, *COLUMNS)
    log = write_uniform_log(tmp_path / "b.csv", world, 20_000, seed=1)
    result = json.loads(command("evaluate", "judged", log, url, *COLUMNS, "--uniform", "--json"))
    assert result["doubly_robust"]["value"] == pytest.approx(0.8, abs=0.015)
    assert result["logged"]["value"] == pytest.approx(0.35, abs=0.01)
    fleet = json.loads(command("plan", "--bandit=judged", url, "--stay=0.5", "--json"))
    assert (fleet["stay"], fleet["schemes"]["cluster"]["budgets"][0]["bits"]) == (0.5, 0.1)
    planned = json.loads(command("plan", "--bandit=judged", url, "--json"))["schemes"]["trellis"]
    assert (planned["enough_bits"], planned["budgets"][-1]["reward"]) == (
        2,
        pytest.approx(0.8, abs=0.03),
    )


@pytest.mark.parametrize("scheme", ["cluster", "trellis"])
def test_logged_propensities_are_calibrated(scheme):
    assert min(intervals_that_cover(50, scheme).values()) >= 44


@pytest.mark.shared_data
@pytest.mark.long
def test_the_plan_predicts_what_a_warm_started_bandit_earns(rig, tmp_path):
    world = environment("radio")
    path = write_uniform_log(tmp_path / "log.csv", world, 200_000)
    planned = json.loads(command("plan", path, *COLUMNS, "--json", f"--plot={tmp_path}/plan.png"))
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    with Client(rig.decision_maker_process.url, rig.controller_process.url) as client:
        for scheme, found in planned["schemes"].items():
            for each in (each for each in found["budgets"] if each["bits"] in (0.5, 1, 2)):
                earned = earned_after_import(client, path, world, scheme, each["bits"])
                assert each["reward"] == pytest.approx(earned, abs=0.02)


def test_the_plan_does_not_mistake_noise_for_gain(tmp_path):
    same_everywhere = Environment.of_means("flat", np.tile([0.3, 0.3, 0.3, 0.28], (200, 1)))
    path = write_uniform_log(tmp_path / "log.csv", same_everywhere, 100_000)
    assert "need no bits" in command("plan", path, *COLUMNS)


@pytest.mark.shared_data
def test_the_plan_says_when_real_data_is_too_thin():
    columns = ["--context=user_feature_0", "--action=item_id", "--reward=click"]
    assert "too thin" in command("plan", shared("obd-random.csv.gz"), *columns)


@pytest.mark.parametrize("seed", range(3))
def test_a_plan_from_a_bandits_own_play_is_sound(seed):
    """Such data is biased: a bandit stops pulling whatever looks bad."""

    def planned(means):
        bandit = LocalBandit(
            actions=list(range(means.shape[1])), bits_per_agent=2, scheme="trellis", seed=seed
        )
        play(bandit, means, 500, 100, seed)
        return plan(gain_known_to(bandit.decision_maker), bandit.settings, ["trellis"])

    block = planned(means := environment("paper-block").means)
    assert block["reward_with_no_bits"] == pytest.approx(means.mean(axis=0).max(), abs=0.04)
    assert block["schemes"]["trellis"]["budgets"][-1]["reward"] == pytest.approx(0.8, abs=0.02)
    assert block["schemes"]["trellis"]["enough_bits"] == 3
    shifts_only = np.add.outer(np.linspace(0.2, 0.6, 50), np.linspace(0, 0.1, 10))
    assert planned(shifts_only)["verdict"] != "gain"
