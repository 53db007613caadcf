"""A researcher's own scheme and learner, by each of the three ways in."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest

import bitbandit
from tests.data import ROOT
from tests.rig import assert_problem, kill, restart, running

EXAMPLE = ROOT / "examples/own_parts.py"


def test_as_objects(capsys):
    parts = runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == "100% get their best action, in 25 bytes\n"
    bandit = bitbandit.LocalBandit(actions=[1, 2], bits_per_agent=1)
    bandit.configure(scheme=parts["Shortlist"])
    assert bandit.settings.scheme == "shortlist"
    for wrong in ({"scheme": print}, {"learner": parts["Hopeful"](unbounded=False)}):
        with pytest.raises(bitbandit.Invalid, match="neither a name nor"):
            bitbandit.LocalBandit(actions=[1, 2], bits_per_agent=1, **wrong)


def test_by_module_and_name_on_the_command_line(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)

    def command(line):
        words = [sys.executable, "-P", "-m", "bitbandit", *line.split(), "--json"]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    own = "--learner own_parts:Hopeful --bits 3 --rounds 60"
    assert (
        json.loads(command(f"simulate --scheme own_parts:Shortlist {own}").stdout)["regret"] < 1800
    )
    rows = json.loads(
        command(f"compare --schemes own_parts:Shortlist trellis --seeds 1 {own}").stdout
    )
    assert [row["scheme"] for row in rows] == ["own_parts:Shortlist", "trellis"]
    assert (
        "own_parts:Missing cannot be loaded"
        in command("simulate --scheme own_parts:Missing").stderr
    )


def test_by_entry_point_in_the_services(tmp_path, monkeypatch):
    (installed := tmp_path / "site/own_parts-1.dist-info").mkdir(parents=True)
    shutil.copy(EXAMPLE, installed.parent)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: own-parts\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[bitbandit.schemes]\nshortlist = own_parts:Shortlist\n"
        "[bitbandit.learners]\nhopeful = own_parts:Hopeful\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(installed.parent), prepend=":")
    with running(tmp_path) as rig:
        path = rig.create(scheme="shortlist", learner="hopeful")
        for _ in range(20):
            rig.round(path, 40)
        kill(rig.decision_maker_process)
        restart(rig.decision_maker_process)
        assert sum(rig.round(path, 40)[2]) >= 38
        reply = rig.decision_maker.patch(path, json={"scheme": "own_parts:Shortlist"})
        assert_problem(reply, 422, "is not one of shortlist, cluster")
