import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser import CHROMIUM, open_page
from tests.rig import kill, running

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the dashboard's tests need Chromium on PATH")
expect.set_options(timeout=40_000)
HOSTILE = "<img src=x onerror=alert(1)>"


def test_the_page_follows_the_api_and_sends_nothing_over_the_link(own_rig):
    rig, url = own_rig, own_rig.decision_maker_process.url
    with open_page(url) as page:
        expect(page.locator("#empty")).to_be_visible()
        subprocess.run(page.inner_text("#commands"), shell=True, check=True, capture_output=True)
        expect(page.locator("#rounds")).to_have_text("1")

        path = rig.create(
            name="live", actions=["a", "b", HOSTILE, "d"], holdout=0.2, bits_per_agent=1.5
        )
        page.select_option("#choice", "live")
        for total in (5, 30):
            while rig.show(path)["rounds"] < total:
                rig.round(path, 100)
            bandit, wire, last = (
                rig.show(path + part) for part in ("", "/wire", f"/rounds/{total}")
            )
            before = rig.relayed()
            expect(page.locator("#rounds")).to_have_text(str(total))
            expect(page.locator("#mean")).to_have_text(
                f"{bandit['reward_sum'] / bandit['rewards_counted']:.3g}"
            )
            expect(page.locator("#bits")).to_have_text(f"{wire['all_in_bits_per_agent']:.2f}")
            expect(page.locator("#lift")).to_have_text(f"+{bandit['lift']['lift']:.3g}")
            bits = "".join(page.inner_text("#frame").split())
            assert int(bits, 2).to_bytes(last["frame_bytes"]).hex() == last["frame_hex"]
            layers = page.evaluate(
                "document.getElementById('bytes-chart').data.slice(0, 3).flatMap(t => t.y)"
            )
            assert sum(layers) == wire["payload_bytes"] + wire["to_controller"]["header"]
            rewards = page.evaluate("document.getElementById('reward-chart').data[0].y")
            assert 100 * sum(rewards) == pytest.approx(bandit["reward_sum"])
        page.click("#replan")
        expect(page.locator("#plan-note")).to_contain_text("no gain past 1 bit")
        assert rig.relayed() == before

        rig.reward(path, rig.decide(path, [HOSTILE])["round"], [1])
        rig.reward(path, rig.decide(path, [0, 1])["round"], [1, None])
        expect(page.locator("#waiting")).to_have_text("1")
        expect(page.locator("#clusters")).to_contain_text(HOSTILE)
        assert page.locator("img").count() == 0

        kill(rig.controller_process)
        rig.decide(path, [0], 202)
        expect(page.locator("#link")).to_have_text("down")
        page.goto(f"{url}/docs")
        expect(page.get_by_text("/v1/bandits/{name}/rounds").first).to_be_visible()
        assert not page.faults
        assert all(asked.startswith(url) for asked in page.asked)


def test_the_page_asks_for_the_key(tmp_path):
    key = "an-operator-key-for-the-test"
    with (
        running(tmp_path, [f"--api-key={key}"]) as rig,
        open_page(rig.decision_maker_process.url) as page,
    ):
        rig.decision_maker.headers["Authorization"] = f"Bearer {key}"
        rig.round(rig.create())
        for typed in ("wrong", key):
            page.fill("#key", typed)
            page.press("#key", "Enter")
            expect(page.locator("#trouble")).to_have_text(
                "" if typed == key else "That key was refused."
            )
        expect(page.locator("#rounds")).to_have_text("1")
