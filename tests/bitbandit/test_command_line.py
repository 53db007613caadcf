"""How words and BITBANDIT_* variables become the values that commands receive."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from bitbandit import plots
from bitbandit.cli.commands import commands
from bitbandit.cli.main import main
from bitbandit.simulation import compare as comparison
from bitbandit_serving.options import Options

COLUMNS = "--context c --action a --reward r"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("BITBANDIT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def passed_to(monkeypatch):
    """The arguments that a command gives to a function, which does not run."""

    def arguments(function, command):
        monkeypatch.setattr(function, stand_in := Mock())
        main(command.split())
        return stand_in.call_args.args

    return arguments


@pytest.fixture
def served(passed_to):
    function = "bitbandit_decision_maker.service.decision_maker_server"
    return lambda words="": passed_to(function, f"decision-maker {words}")[0]


@pytest.mark.parametrize(
    "words",
    [
        "--bits 0.5 1 2 --schemes trellis mine:Scheme --seeds 3",
        "--seeds 3 --schemes=trellis mine:Scheme --bits=0.5 1 --bits 2",
    ],
)
def test_lists_take_words_up_to_the_next_option(passed_to, words):
    _, settings, *rest = passed_to("bitbandit.cli.compare.compare", f"compare {words}")
    assert settings == {"learner": None}
    assert rest == [("trellis", "mine:Scheme"), (0.5, 1, 2), 3, None]


def test_schemes_and_learners_pass_unchecked(passed_to):
    command = "simulate --scheme a.b:C --learner d:E --set effort=3 --set delivery=external"
    _, settings, scheme, *_ = passed_to("bitbandit.cli.simulate.simulate", command)
    assert (scheme, settings) == ("a.b:C", {"learner": "d:E", "effort": 3, "delivery": "external"})


@pytest.mark.parametrize(("words", "name"), [("log.csv", None), ("shop --json log.csv", "shop")])
def test_evaluate_takes_an_optional_name_before_its_file(passed_to, words, name):
    given, log, *_ = passed_to("bitbandit.cli.logs.evaluate", f"evaluate {words} {COLUMNS}")
    assert (given, log.file) == (name, Path("log.csv"))


def test_empty_variables_are_unset(served, monkeypatch):
    for option in commands.commands["decision-maker"].params:
        monkeypatch.setenv(option.envvar, "")
    assert served() == Options(8000, Path("bitbandit-data"), {"default": "http://127.0.0.1:8001"})


def test_variables_give_options_and_words_override_them(served, monkeypatch):
    variables = {"PORT": "9", "ALLOW_KEYLESS": "Yes", "ALLOWED_HOSTS": "A, b", "DELIVERY_WAIT": "2"}
    for name, value in variables.items():
        monkeypatch.setenv(f"BITBANDIT_{name}", value)
    found = served()
    assert (found.port, found.allow_keyless, found.allowed_hosts) == (9, True, ("a", "b"))
    assert found.delivery_wait_seconds == 2
    monkeypatch.setenv("BITBANDIT_ALLOW_KEYLESS", "false")
    found = served("--port 10")
    assert (found.port, found.allow_keyless) == (10, False)


def test_controllers_are_repeated_or_joined_by_commas(served, monkeypatch):
    peers = {"a": "http://127.0.0.1:1", "b": "http://127.0.0.1:2"}
    a, b = map("=".join, peers.items())
    monkeypatch.setenv("BITBANDIT_CONTROLLER_URL", f"{a}, {b}")
    assert served().peers == served(f"--controller-url {a},{b}").peers == peers
    assert served(f"--controller-url {a} --controller-url={b}").peers == peers
    assert list(served(f"--controller-url {b}").peers) == ["b"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "Missing command"),
        ("simulate --agnts 3", "--agnts"),
        ("simulate --agents many", "--agents"),
        ("simulate --bits nan", "from 0 up"),
        ("simulate --set seed=1", "NAME=VALUE"),
        ("compare --csv --json", "not both"),
        ("compare --seeds 1 2", "extra argument"),
        ("compare --bits", "--bits"),
        ("controller --port 65536", "at most 65535"),
        ("plan", "--bandit NAME"),
        (f"evaluate {COLUMNS}", "FILE"),
        (f"evaluate a b log.csv {COLUMNS}", "one NAME"),
    ],
)
def test_a_refusal_is_one_line(capsys, command, cause):
    with pytest.raises(SystemExit, match=r"^2$"):
        main(command.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("bitbandit: error: ")
    assert cause in line


def test_ctrl_c_exits_with_130(monkeypatch):
    monkeypatch.setattr("bitbandit.cli.limit.limit", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(SystemExit, match=r"^130$"):
        main(["limit"])


def test_no_commands_help_loads_anything_heavy():
    program = f"""
import contextlib, sys
from bitbandit.cli.main import main
for words in {[[], *([name] for name in commands.commands)]}:
    with contextlib.suppress(SystemExit):
        main([*words, "-h"])
print({{"numpy", "numba", "pydantic"}} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count("Usage: bitbandit") == 1 + len(commands.commands)
    assert printed.endswith("\nset()\n")


def test_compare_plots_a_scheme_with_no_colour_of_its_own(monkeypatch, tmp_path):
    rows = comparison.rows
    monkeypatch.setattr(
        comparison, "rows", lambda *given: [row | {"scheme": "mine:Own"} for row in rows(*given)]
    )
    command = "compare --schemes marginal --bits 1 --seeds 1 --rounds 2 --plot"
    main([*command.split(), str(tmp_path / "plot.svg")])
    assert "mine:Own" in (tmp_path / "plot.svg").read_text()
    assert len(set(plots.colours([*plots.COLOURS, "a", "b"]).values())) == len(plots.COLOURS) + 2
