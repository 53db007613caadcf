"""One table of inputs, good and bad, through every way in."""

import asyncio
import datetime
import itertools
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bitbandit import AsyncClient, Client, Invalid
from bitbandit.cli.main import main
from bitbandit_decision_maker.request.contexts import ContextTable
from tests.logs import command
from tests.two_ends import LocalBandit

SETTINGS = {"actions": ["a"], "bits_per_agent": 1, "seed": 1}
COMPOSED, DECOMPOSED = (
    "Orl\N{LATIN SMALL LETTER E WITH ACUTE}ans",
    "Orle\N{COMBINING ACUTE ACCENT}ans",
)
_numbers = itertools.count()


class Awaited:
    def __init__(self, bandit, loop):
        self.bandit, self.loop = bandit, loop

    def __getattr__(self, verb):
        return lambda *given, **more: self.loop.run(getattr(self.bandit, verb)(*given, **more))


@pytest.fixture(scope="module")
def makers(rig):
    urls = rig.decision_maker_process.url, rig.controller_process.url
    with Client(*urls) as client, asyncio.Runner() as loop:
        other = AsyncClient(*urls)
        yield [
            LocalBandit,
            lambda **given: client.create(f"in{next(_numbers)}", **given),
            lambda **given: Awaited(loop.run(other.create(f"in{next(_numbers)}", **given)), loop),
        ]
        loop.run(other.close())


def learned(bandit):
    return {each["context"]: each["counts"][0] for each in bandit.policy()["contexts"]}


def outcome(bandit, steps):
    try:
        return steps(bandit)
    except Invalid as refusal:
        return str(refusal)


def everywhere(makers, steps, **settings):
    first, *others = (outcome(make(**SETTINGS | settings), steps) for make in makers)
    assert others == [first, first]
    return first


def check(found, expected):
    assert expected in found if isinstance(expected, str) else found == expected


ONE_TWO, X_AND_NONE = {"1": 1, "2": 1}, {'{"x":1.5}': 1, "{}": 1}
CONTEXTS = {
    "range": (lambda: range(1, 3), ONE_TWO),
    "generator": (lambda: (n for n in "12"), ONE_TWO),
    "pandas series": (lambda: pd.Series([1, 2], index=[7, 3]), ONE_TWO),
    "polars series": (lambda: pl.Series(["1", "2"]), ONE_TWO),
    "column": (lambda: np.array([[1], [2]]), ONE_TWO),
    "accents": (lambda: [COMPOSED, DECOMPOSED], {COMPOSED: 2}),
    "accented feature": (
        lambda: [{"c": COMPOSED}, {"c": DECOMPOSED}],
        {f'{{"c":"{COMPOSED}"}}': 2},
    ),
    "object as text": (
        lambda: ['{"b": 1.0, "a": "x"}', {"a": "x", "b": 1}],
        {'{"a":"x","b":1}': 2},
    ),
    "decimal": (lambda: [{"x": Decimal("1.5")}, {"x": None}], X_AND_NONE),
    "nan": (lambda: [{"x": np.float32(1.5)}, {"x": float("nan")}], X_AND_NONE),
    "pandas": (lambda: pd.DataFrame({"x": [1.5, None]}), X_AND_NONE),
    "nullable": (lambda: pd.DataFrame({"x": [1.5, None]}, dtype="Float64"), X_AND_NONE),
    "polars": (lambda: pl.DataFrame({"x": [1.5, None]}), X_AND_NONE),
    "lazy": (lambda: pl.LazyFrame({"x": [1.5, float("nan")]}), X_AND_NONE),
    "kinds": (
        lambda: pd.DataFrame({"b": [True, True], "c": pd.Categorical([7, 7]), 0: ["s", None]}),
        {'{"0":"s","b":true,"c":"7"}': 1, '{"b":true,"c":"7"}': 1},
    ),
    "datetime": (
        lambda: [{}, {"at": datetime.datetime(2026, 1, 1)}],
        "contexts[1]: the feature 'at'",
    ),
    "times": (
        lambda: pd.DataFrame({"at": pd.to_datetime(["2026", "2027"])}),
        "contexts[0]: the feature 'at'",
    ),
    "infinite": (
        lambda: pl.DataFrame({"x": [1, float("inf")]}, strict=False),
        "contexts[1]: the feature 'x'",
    ),
    "nested": (lambda: [{"x": (1, 2)}, {}], "contexts[0]: the feature 'x'"),
    "gap": (lambda: pl.Series(["a", None]), "contexts[1]: None is not a name"),
    "set": (lambda: {"a", "b"}, "flat list"),
}


@pytest.mark.parametrize("case", CONTEXTS)
def test_contexts(makers, case):
    make, expected = CONTEXTS[case]

    def steps(bandit):
        bandit.reward(bandit.decide(make()).round, [1, 1])
        return learned(bandit)

    check(everywhere(makers, steps), expected)


REWARDS = {
    "booleans": (lambda: [True, False, True], 2),
    "range": (lambda: range(3), 3),
    "generator": (lambda: (n / 2 for n in range(3)), 1.5),
    "series": (lambda: pd.Series([1, 0, 2.5], index=[2, 1, 0]), 3.5),
    "column": (lambda: np.ones((3, 1)), 3),
    "decimal": (lambda: [Decimal("1.5"), np.int8(1), None], 2.5),
    "masked": (lambda: np.ma.masked_array([1, 9, 1], [0, 1, 0]), 2),
    "null": (lambda: pl.Series([1, None, 1]), 2),
    "pandas null": (lambda: pd.Series([1, None, 1], dtype="Int64"), 2),
    "text": (lambda: [1, "1", 0], "rewards[1] is '1'"),
    "nan": (lambda: np.array([1, 1, np.nan]), "rewards[2] is NaN"),
    "wide": (lambda: np.ones((3, 2)), "shape (3, 2)"),
    "one number": (lambda: 1, "flat list"),
}


@pytest.mark.parametrize("case", REWARDS)
def test_rewards(makers, case):
    make, expected = REWARDS[case]

    def steps(bandit):
        bandit.reward(bandit.decide(["x", "x", "x"], ids=None).round, make(), final=True)
        return bandit.reward_sum if isinstance(bandit, LocalBandit) else bandit.info()["reward_sum"]

    check(everywhere(makers, steps, reward_model="gaussian"), expected)


def test_settings_ids_and_agents_may_be_any_sequence(makers):
    def steps(bandit):
        bandit.configure(actions=pd.Series([5, 6]), bits_per_agent=Decimal("1.5"))
        bandit.reward(
            bandit.decide(range(2), ids=pl.Series([8, 9])).round, [1], ids=range(9, 10), final=True
        )
        bandit.reward(bandit.decide(range(2)).round, [1], agents=iter([1]), final=True)
        return bandit.policy()["actions"], [
            sum(each["counts"]) for each in bandit.policy()["contexts"]
        ]

    assert everywhere(makers, steps, actions=range(3)) == (["5", "6"], [2, 2])


def saved_as(frame, form, folder):
    path = folder / f"log.{form}"
    polars = pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    match form:
        case "pandas":
            return frame
        case "polars":
            return polars
        case "csv":
            frame.to_csv(path)
        case "jsonl":
            frame.to_json(path, orient="records", lines=True)
        case "parquet":
            polars.write_parquet(path)
    return path


FEATURES = {
    "one of text": {"os": ["ios", "android"]},
    "one of whole numbers": {"segment": [3, 4]},
    "one of fractions": {"score": [0.5, 2.0]},
    "one boolean": {"vip": [True, False]},
    "one with a gap": {"os": ["ios", None]},
    "several": {"age": [30, None], "vip": [True, True], "town": [DECOMPOSED, "Nice"]},
}


@pytest.mark.parametrize("form", ["pandas", "polars", "csv", "jsonl", "parquet"])
@pytest.mark.parametrize("case", FEATURES)
def test_a_warm_start_applies_to_the_same_rows_given_live(tmp_path, case, form):
    rows = pd.DataFrame(FEATURES[case])
    log = pd.concat([rows.assign(action=a, reward=[a == "a", a == "b"]) for a in "ab" * 40])
    as_text = [
        {k: str(v) for k, v in each.items() if pd.notna(v)} for each in rows.to_dict("records")
    ]
    ways = [rows, rows.to_dict("records"), as_text]
    if rows.shape[1] == 1 and rows.notna().all(axis=None):
        ways.append([next(iter(each.values())) for each in as_text])
    for learner in ("pooled", "linear", "thompson"):
        bandit = LocalBandit(actions=["a", "b"], bits_per_agent=8, learner=learner, seed=1)
        assert bandit.learn(saved_as(log, form, tmp_path), context=rows.columns) == 160
        # Under `thompson`, a typed column's text is JSON's, and Python's differs.
        for way in ways[: 2 if learner == "thompson" and form != "csv" else None]:
            bandit.reward((decision := bandit.decide(way)).round, [1, 1])
            assert decision.actions == ["a", "b"]
        assert bandit.policy()["total_contexts"] == 2


LOGS = {
    "features": (
        "age,vip,action,reward\n30,True,a,1\n,False,a,0\n",
        "age,vip",
        {'{"age":30,"vip":true}': 1, '{"vip":false}': 1},
    ),
    "no context": ("action,reward\na,1\na,0\n", None, {"{}": 2}),
    "accents": (f"context,action,reward\n{COMPOSED},a,1\n{DECOMPOSED},a,1\n", None, {COMPOSED: 2}),
    "objects": (
        '{"context": {"x": 1.5}, "action": "a", "reward": true}\r\n\n{"action": "a", "reward": 0}',
        None,
        X_AND_NONE,
    ),
    "a list": (
        '\ufeff[\n {"context": 1, "action": "a", "reward": 1},'
        ' {"context": "2", "action": "a", "reward": 1}]',
        None,
        ONE_TWO,
    ),
    "dsjson": (
        '{"_label_cost":-1,"a":[2,1],"c":{"User":{"x":1.5},"_multi":[{"_tag":"b"},{"_tag":"a"}]},'
        '"p":[0.9,0.1]}\n{"EventId":"7","v":1}',
        None,
        {'{"User.x":1.5}': 1},
    ),
    "text reward": (
        '{"action": "a", "reward": 1}\n{"action": "a", "reward": "1"}',
        None,
        "row 2, column 'reward'",
    ),
    "cut line": ('{"action": "a", "reward": 1}\n{"action": "a", "rew', None, "row 2 is not JSON"),
    "nested": ('{"x": 1, "y": [1], "action": "a", "reward": 1}', "x,y", "row 1, column 'y'"),
}


@pytest.mark.parametrize("case", LOGS)
def test_logs(makers, rig, tmp_path, case, capsys):
    text, context, expected = LOGS[case]
    (path := tmp_path / "log").write_text(text)

    def steps(bandit):
        assert (bandit.learn(path, context=context) > 0, bandit.learn(path, context=context)) == (
            True,
            0,
        )
        return learned(bandit)

    check(found := everywhere(makers, steps), expected)
    remote = makers[1](**SETTINGS)
    words = ["import", remote.calls.name, path, f"--url={rig.decision_maker_process.url}"]
    words += [f"--context={context}"] * bool(context)
    if isinstance(expected, str):
        with pytest.raises(SystemExit):
            main(list(map(str, words)))
        assert found in capsys.readouterr().err
    else:
        command(*words)
        assert learned(remote) == expected


def test_numeric_columns_through_a_pipe_under_the_linear_learner(rig):
    text = "age,income,action,reward\n" + "".join(
        f"{n},{n * 7 % 50},{'ab'[n % 2]},{int(n % 2 == (n > 50))}\n" for n in range(100)
    )
    words = "import piped /dev/stdin --learner linear --context age,income"
    words += f" --url={rig.decision_maker_process.url}"
    subprocess.run(
        [sys.executable, "-m", "bitbandit", *words.split()], input=text.encode(), check=True
    )
    rig.decide("/v1/bandits/piped", [{"age": 2, "income": 9}, {"age": 99.5, "income": 9}] * 4)
    assert rig.actions("/v1/bandits/piped", 1) == ["a", "b"] * 4


@pytest.mark.parametrize("learner", ["pooled", "thompson", "linear"])
def test_spellings_that_the_first_release_kept_apart_are_added_up(learner):
    bandit = LocalBandit(**SETTINGS, learner=learner)
    bandit.reward(bandit.decide([COMPOSED, "other", "other"]).round, [1, 0, 0])
    saved = bandit.decision_maker.learner.snapshot()
    for later in ("straying", "watches", "forgotten_through"):
        saved.pop(later, None)
    saved |= {"terms": [("", COMPOSED), ("", DECOMPOSED)], "names": [COMPOSED, DECOMPOSED]}
    old, joined = (LocalBandit(**SETTINGS, learner=learner) for _ in range(2))
    old.decision_maker.learner.restore(saved)
    joined.reward(joined.decide([DECOMPOSED] * 3).round, [1, 0, 0])
    asked = ContextTable([COMPOSED]), np.zeros(1, np.int32), 1
    found, expected = (each.decision_maker.learner.estimates(*asked) for each in (old, joined))
    assert np.allclose(found, expected)
