import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser import BROWSER, FIREFOX, open_browser, open_tab
from tests.rig import kill, restart, running

pytestmark = pytest.mark.skipif(not BROWSER, reason="the dashboard's tests need Chromium on PATH")
expect.set_options(timeout=40_000)
HOSTILE = "<img src=x onerror=alert(1)>"
KEY, LINK_KEY = "it's a ключ of $16 letters", "0123456789abcdef"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture
def visit(browser, rig):
    pages = []

    def opened(path="", rig=rig, **options):
        url = f"{rig.decision_maker_process.url}/#{path.rpartition('/')[2]}"
        pages.append(open_tab(browser, url, **options))
        return pages[-1]

    yield opened
    for page in pages:
        assert not page.faults
        page.context.close()


def poll(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def shows(page, **texts):
    poll(page)
    for name, text in texts.items():
        expect(page.locator(f"#{name.replace('_', '-')}")).to_have_text(text)


def series(page, chart, name):
    return page.evaluate(f"document.getElementById('{chart}').data.find(t => t.name == '{name}').y")


def test_from_a_locked_and_empty_page_to_a_learning_bandit(visit, tmp_path):
    options = [f"--api-key={KEY}", f"--link-key={LINK_KEY}"]
    with running(tmp_path, options, options) as rig:
        rig.decision_maker.headers.update({b"Authorization": f"Bearer {KEY}".encode()})
        page = visit(rig=rig)
        page.fill("#key", "неверный")
        page.press("#key", "Enter")
        shows(page, trouble="That key was refused.")
        page.reload()
        page.fill("#key", KEY)
        page.press("#key", "Enter")

        # The steps stay, and a poll leaves a selection alone.
        expect(page.locator("#empty")).to_be_visible()
        page.locator("#step-1 button").click()
        with page.expect_response("**/v1/overview"):
            poll(page)
        assert page.evaluate("getSelection().toString()").endswith('"tablet"]}\'')
        for step in range(4):
            expect(page.locator("#steps")).to_be_visible()
            command = page.text_content(f"#step-{step} pre")
            assert "detail" not in subprocess.check_output(["bash", "-c", command], text=True)
            shows(page, rounds=str(min(step, 1)))
        shows(page, mean="0.5")
        expect(page.locator("#steps")).to_be_hidden()

        # With a link key, every figure agrees with the API.
        played, wire = rig.show("/v1/bandits/ads/rounds/1"), rig.show("/v1/bandits/ads/wire")
        for name in ("whole frame", "payload", "budget"):
            assert series(page, "bytes-chart", name) == [played[f"{name.split()[-1]}_bytes"]]
        bits = "".join(page.inner_text("#frame").split())
        assert int(bits, 2).to_bytes(played["frame_bytes"]).hex() == played["frame_hex"]
        expect(page.locator("#directions")).to_contain_text(
            f"Back: {wire['from_controller']['total']} bytes"
        )

        page.click("#simulate")
        shows(page, name="simulated", badge="Simulated")
        page.locator("#budget").fill("3")
        page.wait_for_function(
            "() => document.getElementById('reward-chart').data[0].y.at(-1) > 0.7"
        )
        assert rig.show("/v1/bandits/simulated/wire")["from_controller"]["reports"] > 0
        page.click("#pause")
        shows(page, simulation_state="It has stopped.")
        page.click("#remove")
        shows(page, name="ads")
        assert len(rig.show("/v1/bandits")) == 1


def test_the_page_follows_the_api_and_sends_nothing_over_the_link(visit, own_rig):
    rig = own_rig
    idle, path = (
        rig.create(),
        rig.create(actions=["a", "b", HOSTILE, "d"], holdout=0.2, bits_per_agent=1.5),
    )
    for _ in range(30):
        rig.round(path, 100)
    bandit, wire, before = rig.show(path), rig.show(f"{path}/wire"), rig.relayed()
    shows(
        page := visit(path, rig),
        rounds="30",
        mean=f"{bandit['reward_sum'] / bandit['rewards_counted']:.3g}",
        bits=f"{wire['all_in_bits_per_agent']:.2f}",
        lift=f"+{bandit['lift']['lift']:.3g}",
        plan_note="This budget is enough. There is no gain past 0.1 bits per agent.",
        plan_assumes=re.compile("rounds of 100, and agents that keep their context 100%"),
        changed=re.compile("of 100 agents in round 30"),
    )
    assert 100 * sum(series(page, "reward-chart", "all agents")) == pytest.approx(
        bandit["reward_sum"]
    )
    page.locator("#fields li", has_text="check").focus()
    shows(page, field_help=re.compile("^check: Catches damage"))
    expect(page.locator("#beliefs")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
    assert rig.relayed() == before
    assert all(each.startswith(rig.decision_maker_process.url) for each in page.asked)

    rig.decision_maker.patch(path, json={"bits_per_agent": 0.05})
    shows(page, plan_note=re.compile("^Raise the budget to"))

    kill(rig.controller_process)
    for _ in range(5):
        rig.decide(path, [0], 202)
    shows(page, link="down", waiting="5", waiting_for="5 to be sent to a controller")
    shows(page, sites=re.compile(r"out of reach since [^\[]*\. 5 rounds of this bandit to send"))
    page.select_option("#choice", idle.rpartition("/")[2])
    shows(page, waiting="0", sites=re.compile("Nothing of this bandit waits"))
    restart(rig.controller_process)

    rig.decision_maker_process.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#silence")).to_contain_text("has not answered since", timeout=10_000)
    rig.decision_maker_process.process.send_signal(signal.SIGCONT)
    expect(page.locator("#silence")).to_be_hidden()


def test_the_page_keeps_to_the_selected_bandit(visit, rig):
    quiet, busy = rig.create(), rig.create()
    rig.round(busy)
    shows(page := visit(quiet), rounds="0")
    page.evaluate("""() => {
        const plain = fetch;
        window.fetch = async (path, options) => {
            const reply = await plain(path, { ...options, signal: null });
            if (!path.includes(window.slow)) return reply;
            await new Promise((resolve) => (window.release = resolve));
            return reply;
        };
    }""")
    page.evaluate(f"window.slow = '{busy[1:]}/overview'")
    page.select_option("#choice", busy.rpartition("/")[2])
    page.wait_for_function("() => window.release")
    expect(page.locator("#bandit")).to_be_hidden()
    page.select_option("#choice", name := quiet.rpartition("/")[2])
    expect(page.locator("#bandit")).to_be_visible()
    page.evaluate("window.release(); new Promise((done) => setTimeout(done, 200))")
    assert (page.inner_text("#name"), page.inner_text("#rounds")) == (name, "0")

    page.evaluate("location.hash = 'nobody'")
    expect(page.locator("#missing")).to_contain_text("no bandit named nobody")
    page.click("#missing a")
    shows(page, name=(first := rig.show("/v1/overview")["bandits"][0]))
    rig.create(name="0-first")
    expect(page.locator("#choice")).to_contain_text("0-first")
    assert page.inner_text("#name") == first


def test_means_are_not_misread_and_a_new_bandit_gets_a_new_plan(visit, rig):
    path = rig.create()
    rig.reward(path, rig.decide(path, [0] * 100)["round"], [1, 1, 1], agents=[0, 1, 2])
    shows(page := visit(path), mean="waiting", waiting_for=re.compile("^1 for missing rewards"))
    shows(page, plan_note=re.compile("nothing to plan from"))
    rig.reward(path, 1, [1], agents=[0], final=True)
    shows(page, mean="0.03", plan_note=re.compile("100 rewards|need no bits"))
    rig.decision_maker.delete(path)
    rig.create(name=path.rpartition("/")[2], reward_model="gaussian")
    shows(page, plan_note=re.compile("nothing to plan from"))
    rig.reward(path, rig.decide(path, [0, 1])["round"], [1004, 1005])
    shows(page, mean="1004.5")


@pytest.mark.parametrize("scheme", ["cluster", "trellis"])
def test_any_of_2000_contexts_and_ids_is_found_with_what_it_was_served(visit, rig, scheme):
    path, contexts = (
        rig.create(scheme=scheme, actions=[*range(40)]),
        [f"shop-{n}" for n in range(2000)] * 2,
    )
    ids = [f"Till {number}" for number in range(4000)]
    rig.decision_maker.post(f"{path}/rounds", json={"contexts": contexts, "ids": ids})
    actions, page = rig.actions(path, 1), visit(path)
    rig.reward(path, 1, [1] * 4000, ids=ids)
    page.fill("#search", "shop-1999")
    shows(page, found=re.compile("^The context shop-1999 had 2 agents in round 1"))
    served = page.locator("#beliefs tr", has_text=re.compile(r"% \([12]\)")).locator(
        "td:first-child"
    )
    assert set(served.all_inner_texts()) == {actions[1999], actions[3999]}
    page.fill("#search", "till 3998")
    shows(
        page,
        found=re.compile(
            f"^The agent Till 3998 got {actions[3998]} in round 1, in the context shop-1998"
        ),
    )
    page.fill("#search", "nowhere")
    shows(page, found="No context or id holds that text.", beliefs="")
    page.click("#whole-frame")
    shows(page, whole_frame="Follow the latest")
    assert len(page.inner_text("#frame").split()) == rig.show(f"{path}/rounds/1")["frame_bytes"]


def test_a_change_that_the_learner_noticed_is_marked(rig):
    path = rig.create(learner="pooled", actions=["a", "b"])
    for number in range(1, 21):
        rig.decide(path, [0] * 200)
        paying = "ab"[number > 10]
        rig.reward(
            path,
            number,
            [int(a == paying and n % 5 > 0) for n, a in enumerate(rig.actions(path, number))],
        )
    assert rig.show(f"{path}/overview")["changes"] == [[13, 1]]


def test_long_and_arabic_names_are_readable_on_a_phone_in_the_dark(visit, rig):
    path = rig.create(name="n" * 64, actions=["إعلان 12", "w" * 200])
    rig.reward(path, rig.decide(path, ["c" * 200] * 8)["round"], [1] * 8)
    shows(page := visit(path, width=320, color_scheme="dark"), found=re.compile("had 8 agents"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.evaluate(
        "[...document.querySelectorAll('td')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert page.locator("#bytes-chart .nsewdrag").bounding_box()["width"] > 180
    assert page.locator("#reward-chart .xtick").all_text_contents() == ["1"]
    assert page.locator("#beliefs bdi", has_text="إعلان 12").count() == 1
    # Firefox cannot be told to prefer the dark.
    is_dark = page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (background == "rgb(18, 22, 28)") == is_dark == (not FIREFOX)
