"""The commands as users run them, on worlds whose answers are known."""

import csv
import io
import json
import math
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from bitbandit.cli.main import main

# Each of four contexts has one action that always pays, so H(A*) is 2 bits.
FOUR = "context,weight,a,b,c,d\nw,1,1,0,0,0\nx,1,0,1,0,0\ny,1,0,0,1,0\nz,1,0,0,0,1\n"
SMALL = ("--agents", 40, "--rounds", 30)


@pytest.fixture
def four(tmp_path):
    (path := tmp_path / "four.csv").write_text(FOUR)
    return path


@pytest.fixture
def run(capsys):
    def printed(*arguments):
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return printed


def table(text):
    """Each line's cells by its first."""
    rows = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    return {first: rest for first, *rest in rows}


def number(cell):
    return float(cell.split()[0].replace(",", ""))


def test_simulate_learns_within_its_budget_and_repeats_by_seed(run, four):
    command = ("simulate", "--env", four, "--bits", 2, *SMALL, "--json")
    result = json.loads(run(*command))
    assert (result["environment"], result["scheme"], result["bound"]) == ("four", "cluster", False)
    assert 0 < result["payload_bytes"] <= result["budget_bytes"] == 30 * 10
    assert result["all_in_bits_per_agent"] > 8 * result["frame_bytes"] / 1200
    assert result["mean_reward"] > 0.9
    assert result["regret"] == pytest.approx(1200 * (1 - result["mean_reward"]))
    assert json.loads(run(*command)) == result
    assert number(table(run(*command[:-1]))["regret"][0]) == result["regret"]


def test_comm_is_a_bound_with_a_rate_and_no_bytes(run, four):
    command = ("simulate", "--env", four, "--scheme", "comm", "--learner", "thompson")
    result = json.loads(run(*command, "--bits", 1, *SMALL, "--json"))
    assert result["bound"] is True
    assert result["payload_bytes"] is result["frame_bytes"] is None
    assert 0.9 < result["all_in_bits_per_agent"] <= 1 + 1e-6
    # Random actions earn 0.25, and the best code of one bit 0.81.
    assert 0.45 < result["mean_reward"] < 0.85


@pytest.mark.parametrize("wrong", [0.05, 0.3, 0.75])
def test_limit_is_the_hamming_rate_distortion_function(run, four, wrong):
    entropy = -wrong * math.log2(wrong / 3) - (1 - wrong) * math.log2(1 - wrong)
    bits = round(2 - entropy, 9) + 0
    assert json.loads(run("limit", "--env", four, "--bits", bits, "--json")) == {
        "bits": bits,
        "stay": 0,
        "floor_regret_per_agent": pytest.approx(wrong, abs=1e-5),
        "floor_is_bound": True,
        "floor_assumes": "fresh, independent contexts in every round",
        "floor_is_zero_above_bits": pytest.approx(2),
        "best_action_entropy_bits": pytest.approx(2),
    }


def test_limit_in_words(run):
    printed = run("limit", "--env", "paper-block", "--bits", 3.5)
    assert "0.0000 per agent" in printed and "is 3.000 bits" in printed


def test_compare_gives_the_same_figures_in_every_form(run, four, tmp_path):
    world = ("--env", four, *SMALL)
    command = ("compare", *world, "--schemes", "trellis", "perfect", "--bits", 1, "--seeds", 2)
    thin, raw = json.loads(run(*command, "--json", "--plot", tmp_path / "new" / "plot.svg"))
    assert (thin["scheme"], thin["learner"], thin["bits"]) == ("trellis", "pooled", 1)
    assert (raw["scheme"], raw["learner"], raw["bits"]) == ("perfect", "thompson", 2)
    assert (raw["payload_bytes"], raw["floor_regret"]) == (300, 0)
    assert thin["floor_regret"] == pytest.approx(1200 * 0.18929, abs=0.1)
    assert raw["regret"] < thin["floor_regret"] < thin["regret"] < 2 * thin["floor_regret"]

    alone = ("simulate", *world, "--scheme", "trellis", "--bits", 1, "--json", "--seed")
    first, second = (json.loads(run(*alone, seed))["regret"] for seed in (1, 2))
    assert thin["regret"] == (first + second) / 2
    assert thin["regret_standard_error"] == pytest.approx(abs(first - second) / 2)

    assert list(csv.DictReader(io.StringIO(run(*command, "--csv")))) == [
        {key: str(value) for key, value in row.items()} for row in (thin, raw)
    ]
    cells = table(run(*command))["trellis"]
    assert cells[:4] == [
        "pooled",
        "1",
        f"{thin['all_in_bits_per_agent']:.2f}",
        f"{thin['regret']:.0f}",
    ]
    plot = (tmp_path / "new" / "plot.svg").read_text()
    for words in ("trellis, pooled learner", "raw actions", "below the floor", "30 rounds of 40"):
        assert words in plot


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("limit --env no-such-world", "neither a file nor one of paper-block"),
        ("simulate --scheme perfect --bits 2", "needs 4 bits per agent"),
        ("simulate --set efort=3", "efort: unknown field"),
        ("compare --plot regret.docx", "must end in one of"),
        ("simulate --agents 0", "must be at least 1"),
    ],
)
def test_mistakes_are_named(run, capsys, command, cause):
    with pytest.raises(SystemExit) as stopped:
        run(*command.split())
    assert stopped.value.code == 2
    assert cause in capsys.readouterr().err


def test_demo_learns_counts_bytes_and_leaves_nothing_behind(four, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    variables = {k: v for k, v in os.environ.items() if not k.startswith("BITBANDIT_")}
    demo = subprocess.Popen(
        [sys.executable, "-m", "bitbandit", "demo", f"--env={four}", "--agents=40", "--rounds=20"],
        stdout=subprocess.PIPE,
        text=True,
        env=variables | {"TMPDIR": str(scratch)},
        start_new_session=True,
    )
    try:
        printed, _ = demo.communicate(timeout=600)
        # The services are in the demo's process group, which ends with the last of them.
        with pytest.raises(ProcessLookupError):
            os.killpg(demo.pid, 0)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(demo.pid, signal.SIGKILL)
    assert demo.returncode == 0
    assert not list(scratch.iterdir())
    rows = table(printed)
    assert rows["Learning"] == ["cluster", "trellis", "fleet cluster", "fleet trellis"]
    assert list(map(number, rows["budget"])) == [200, 200, 40, 40]
    assert rows["rounds served"] == ["20 of 20"] * 4
    for column in range(2):

        def value(label, column=column):
            return number(rows[label][column])

        assert value("mean reward, first tenth") < 0.8 < 0.95 < value("mean reward, last tenth")
        assert 0 < value("indices") + value("codebook") <= value("budget") == 200
        layers = ("indices", "codebook", "headers", "set-up", "resent")
        frames = value("frames, all in")
        assert sum(map(value, layers)) == frames < value("the same as JSON") / 5
        assert frames < value("at the socket, to the controller") < frames + 21 * 120


@pytest.mark.long
def test_paper_writes_every_figure_and_checks_every_claim(run, tmp_path):
    printed = run("paper", "--out", tmp_path, "--seeds", 3)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    images = re.findall(r'src="(.*?)"', page)
    assert len(images) == 12
    assert all((tmp_path / image).read_bytes().startswith(b"\x89PNG") for image in images)
    assert all((tmp_path / link).is_file() for link in re.findall(r'href="(.*?)"', page))

    def rows(name):
        return list(csv.DictReader(io.StringIO((tmp_path / name).read_text(encoding="utf-8"))))

    claims = rows("claims.csv")
    assert all(claim["measured"] in printed and claim["measured"] in page for claim in claims)
    assert [claim["measured"] for claim in claims[:2]] == ["3.880", "1.960"]
    assert [claim["result"] for claim in claims if "Lemma 3.1" in claim["section"]] == ["holds"]
    ours = {row["series"]: float(row["y"]) for row in rows("our-schemes.csv")}
    assert ours["trellis"] < ours["cluster"] < 0.82 * ours["paper-cluster"]
    rates = [float(row["y"]) for row in rows("figure-03-rates.csv") if row["series"] == "comm"]
    assert len(rates) == 200
    assert rates[0] == pytest.approx(0, abs=1e-6) and rates[-1] == pytest.approx(2.5, abs=0.05)
