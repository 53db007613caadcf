"""The package as users get it: from a wheel, or from a git URL."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parent.parent
# Files that a user's own project may well have.
COMMON_NAMES = ("controller", "decision_maker", "protocol", "serving")
DATA_FOLDERS = {
    "bitbandit_decision_maker/dashboard": CHECKOUT / "decision_maker",
    "bitbandit/simulation/environments": CHECKOUT,
}
USERS_PROGRAM = """
import sys
from pathlib import Path

import bitbandit

installed, name, *urls = sys.argv[1:]
settings = {"actions": ["a", "b"], "bits_per_agent": 1, "scheme": "perfect", "learner": "thompson"}

local = bitbandit.LocalBandit(**settings)
local.reward(local.decide(["x", "y", "x"]).round, [1, 0, 1])
assert local.reward_sum == 2

with bitbandit.Client(*urls) as client:
    remote = client.create(name, **settings)
    assert remote.reward(remote.decide(["x", "y", "x"]).round, [1, 0, 1])
    assert remote.info()["reward_sum"] == 2
    remote.delete()

for public in bitbandit.__all__:
    getattr(bitbandit, public)
for module in list(sys.modules):
    if module.startswith("bitbandit"):
        file = Path(sys.modules[module].__file__)
        assert file.is_relative_to(installed), file
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path):
    """What to give pip. A git URL installs the last commit, without uncommitted changes."""
    if request.param == "git":
        if not (CHECKOUT / ".git").exists():
            pytest.skip("needs a git checkout")
        return f"git+{CHECKOUT.as_uri()}"
    python("-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    return wheel


def test_an_installed_copy_is_whole_and_runs_beside_a_users_modules(source, rig, tmp_path):
    installed, project = tmp_path / "installed", tmp_path / "project"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    python("-m", "pip", "install", *offline, "--no-compile", f"--target={installed}", source)

    # pip puts the commands in bin.
    assert [each.name for each in (installed / "bin").iterdir()] == ["bitbandit"]
    names = {each.name for each in installed.iterdir()} - {"bin"}
    assert all(name.startswith("bitbandit") for name in names), names
    for folder, parent in DATA_FOLDERS.items():
        wanted = {each.name for each in (parent / folder).iterdir() if each.is_file()}
        assert wanted and {each.name for each in (installed / folder).iterdir()} >= wanted

    project.mkdir()
    for name in COMMON_NAMES:
        (project / f"{name}.py").touch()
    (project / "main.py").write_text(USERS_PROGRAM)
    urls = rig.decision_maker_process.url, rig.controller_process.url
    variables = os.environ | {"PYTHONPATH": str(installed)}
    python("main.py", installed, "installed", *urls, cwd=project, env=variables)


@pytest.mark.parametrize(
    ("system", "machine", "version"),
    [("linux", "x86_64", "3.11"), ("linux", "aarch64", "3.15"), ("darwin", "x86_64", "3.13")],
)
def test_each_platform_has_one_allowed_pin_of_each_requirement(system, machine, version):
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": version}

    def applying(lines):
        parsed = [Requirement(line) for line in lines if not line.startswith(("#", "bitbandit"))]
        return [each for each in parsed if not each.marker or each.marker.evaluate(platform)]

    pins = applying((CHECKOUT / "constraints.txt").read_text().splitlines())
    versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    assert len(versions) == len(pins)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("plot", "postgres", "dev")]
    for lines in (project["dependencies"], *extras):
        for wanted in applying(lines):
            assert versions[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_the_controller_alone_has_all_that_it_imports(tmp_path):
    projects = (CHECKOUT / "pyproject.toml", CHECKOUT / "controller/pyproject.toml")
    full, small = (tomllib.loads(path.read_text())["project"] for path in projects)
    assert small["version"] == full["version"] + "+controller"
    left_out = {
        Requirement(each).name for each in {*full["dependencies"]} ^ {*small["dependencies"]}
    }
    assert left_out == {"narwhals", "numba", "plotly", "polars", "rich"}
    build = ["-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    python(*build, cwd=CHECKOUT / "controller")
    program = f"""
import sys
sys.modules.update(dict.fromkeys({[*left_out, "bitbandit_decision_maker"]}))
sys.path.insert(0, {str(*tmp_path.glob("*.whl"))!r})
import bitbandit.cli.main, bitbandit.cli.serve, bitbandit_controller.api
bitbandit.Client()
assert all(".whl" in m.__file__ for n, m in sys.modules.items() if m and n.startswith("bitbandit"))
"""
    python("-c", program, cwd=tmp_path)
