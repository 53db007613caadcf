"""Schemathesis against both OpenAPI descriptions: no request may end in a 5xx.

For a thorough run, set BITBANDIT_FUZZ_EXAMPLES to the examples wanted for each call.
"""

import os
import re
import subprocess
import sys

import pytest

from tests.rig import running

EXAMPLES = int(os.environ.get("BITBANDIT_FUZZ_EXAMPLES", 0))
# Made-up names would all end at 404, so calls go to a bandit that has rounds, and is never deleted.
CONFIG = """
[parameters]
"path.name" = "ads"
"query.wait" = 0.01

[[operations]]
include-name = "DELETE /v1/bandits/{name}"
parameters = { "path.name" = "spare" }

[[operations]]
include-name = "POST /v1/bandits/{name}/rounds/{number}/rewards"
parameters = { "path.name" = "ads", "path.number" = 1 }
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running(tmp_path_factory.mktemp("fuzzed")) as rig:
        rig.create(name="spare")
        path = rig.create(name="ads", actions=["a", "b", "red", "green"], learner="pooled")
        rig.decide(path, ["mobile", "desktop", "mobile", "tablet"])
        for _ in range(3):
            rig.round(path)
        yield rig


@pytest.mark.parametrize("service", ["controller_process", "decision_maker_process"])
def test_no_generated_request_makes_a_service_fail(served, service, tmp_path):
    process = getattr(served, service)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    phases = "examples,coverage,fuzzing" if EXAMPLES else "examples,fuzzing"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{process.url}/openapi.json"]
    command += ["--checks=not_a_server_error", f"--phases={phases}", "--seed=1", "--no-color"]
    command += [f"--max-examples={EXAMPLES or 8}", "--generation-database=none", "--no-shrink"]
    command += ["--suppress-health-check=all", "--warnings=off", "--request-timeout=60"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr + process.log.read_text()
    print(summary := run.stdout.partition("SUMMARY")[2])
    assert int(re.search(r"(\d+) generated", summary)[1]) >= 40
    assert "traceback" not in process.log.read_text()
    assert served.show("/v1/bandits/ads")["rounds"] >= 4
