"""Runs every `sh` and `python` block of the manual, page by page, against fresh services."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its commands capture packets, which needs root.
RUN_BY_HAND = {"measuring-bytes.md"}
SIMULATING = {"command-line.md", "logs.md"}
STRICT_CURL = 'set -eu; curl() { command curl --fail-with-body -w "\\n" "$@"; }\n'


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page, rig, folder):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    outputs = []
    for language, text in blocks(page):
        text = text.replace("localhost:8000", f"127.0.0.1:{rig.decision_maker_process.port}")
        text = text.replace("localhost:8001", f"127.0.0.1:{rig.controller_process.port}")
        command = (
            ["bash", "-c", STRICT_CURL + text] if language == "sh" else [sys.executable, "-c", text]
        )
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
        outputs.append(done.stdout)
    return outputs


def test_the_readme_goes_from_curl_to_measured_bytes(own_rig, tmp_path):
    calls, python = run(PAGES[0], own_rig, tmp_path)
    _, played, fetched, rewarded, layers, socket = map(json.loads, calls.splitlines())
    assert (played["payload_bytes"], played["frame_bytes"], len(fetched["actions"])) == (
        25,
        32,
        100,
    )
    assert rewarded["delivered"]
    assert layers["to_controller"]["total"] < socket["socket_bytes_to_controller"] < 400
    assert python.startswith("['blue', 'blue', 'blue']")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.long] * (page.name in SIMULATING))
        for page in PAGES[1:]
        if blocks(page) and page.name not in RUN_BY_HAND
    ],
    ids=lambda page: page.name,
)
def test_a_pages_commands_succeed(request, tmp_path, page):
    calls_services = any("localhost" in text for _, text in blocks(page))
    rig = request.getfixturevalue("own_rig" if calls_services else "rig")
    assert len(run(page, rig, tmp_path)) == len(blocks(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_the_openapi_examples_work_as_they_stand(own_rig):
    called = []
    for client in (own_rig.decision_maker, own_rig.controller):
        paths = client.get("/openapi.json").json()["paths"]
        calls = [
            (path, method, call)
            for path, methods in paths.items()
            for method, call in methods.items()
        ]
        calls.sort(key=lambda each: (each[0] != "/v1/bandits", each[1] != "post"))
        for path, method, call in calls:
            body = call.get("requestBody", {}).get("content", {}).get("application/json", {})
            if method == "get" or "example" in body:
                url = path.format(name="ads", number=1, id="roof")
                reply = client.request(method, url, json=body.get("example"))
                assert reply.is_success, (method, url, reply.text)
                called.append(method)
    assert called.count("post") == 6
