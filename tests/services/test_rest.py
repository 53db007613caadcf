import pytest

from bitbandit import LocalBandit
from tests.rig import assert_problem


def test_both_ends_and_local_bandit_agree_on_every_round(rig):
    path = rig.create()
    local = LocalBandit(actions=list("abcd"), bits_per_agent=1, seed=7, learner="thompson")
    for _ in range(25):
        number, actions, rewards = rig.round(path, 40)
        recorded, decision = (
            rig.show(f"{path}/rounds/{number}"),
            local.decide([n % 4 for n in range(40)]),
        )
        local.reward(number, rewards)
        assert recorded["actions"] == actions == decision.actions
        assert recorded["frame_hex"][8:] == decision.frame.hex()[8:]  # All after the handle.
        assert recorded["payload_bytes"] <= recorded["budget_bytes"] == 5
        assert sum(field["bits"] for field in recorded["fields"]) == 8 * recorded["frame_bytes"]
    assert sum(rewards) >= 38
    latest = rig.controller.get(f"{path}/rounds/latest").json()
    assert 0 <= latest.pop("age_seconds") < 60
    assert latest == {"round": 25, "actions": actions}
    assert rig.show(path)["rewards_counted"] == 1000
    wire = rig.show(f"{path}/wire")
    assert (
        wire["payload_bytes"]
        == wire["to_controller"]["indices"] + wire["to_controller"]["codebook"]
    )
    assert wire["to_controller"]["header"] == 7 + 24 * 5 + 1  # One frame begins the fleet.
    assert wire["as_raw_actions"]["bytes"] - 25 * 10 == wire["as_json"]["bytes"] - 25 * (40 * 4 + 1)


def test_the_policy_is_paged(rig):
    path = rig.create()
    for _ in range(20):
        rig.round(path, 40)
    page = rig.show(f"{path}/policy?offset=1&limit=2")
    assert (page["total_contexts"], page["next_offset"]) == (4, 3)
    for context, best in zip(page["contexts"], "ba", strict=True):
        assert sum(context["counts"]) == 200
        assert context["probabilities"][page["actions"].index(best)] > 0.95
        assert page["clusters"][context["cluster"]] == {best: 1}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": ["7", 7]}, "'7' more than once"),
        ({"actions": [1.5]}, "actions[0]"),
        ({"actions": [True]}, "not a name"),
        ({"actions": []}, "actions"),
        ({"bits_per_agent": 0}, "bits_per_agent"),
        ({"bits_per_agent": True}, "bits_per_agent"),
        ({"scheme": "perfect"}, "needs 2 bits"),
        ({"scheme": "comm"}, "simulation only"),
        ({"name": "a/b"}, "name"),
        ({"name": ".."}, "name"),
        ({"colour": 1}, "colour: unknown field"),
    ],
)
def test_bad_settings_make_no_bandit(rig, change, cause):
    body = {"name": "never", "actions": [1, 2, 3], "bits_per_agent": 1, "learner": "thompson"}
    assert_problem(rig.decision_maker.post("/v1/bandits", json=body | change), 422, cause)
    assert_problem(rig.decision_maker.get("/v1/bandits/never"), 404, "never")


def test_a_taken_name_and_a_missing_content_type(rig):
    name = rig.create().rpartition("/")[2]
    body = {"name": name, "actions": [1], "bits_per_agent": 1}
    assert_problem(rig.decision_maker.post("/v1/bandits", json=body), 409, name)
    assert_problem(rig.decision_maker.post("/v1/bandits", content=b"{}"), 422, "Content-Type")
    assert_problem(rig.decision_maker.get("/nowhere"), 404, "Not Found")


@pytest.mark.parametrize("end", ["controller", "decision_maker"])
def test_bad_rewards_change_nothing(rig, end):
    path = rig.create()
    rig.decide(path, ["x", "y"])

    def post(text, number=1):
        url, headers = f"{path}/rounds/{number}/rewards", {"Content-Type": "application/json"}
        return getattr(rig, end).post(url, content=text, headers=headers)

    assert_problem(post('{"rewards": [1]}'), 422, "1 rewards, but the round has 2")
    assert_problem(post('{"rewards": [1, NaN]}'), 422, "rewards[1] is NaN")
    assert_problem(post('{"rewards": [1, 29.99]}'), 422, "reward_model")
    assert_problem(post('{"rewards": [1, "1"]}'), 422, "rewards[1]")
    assert_problem(post('{"rewards": [1, 1], "agents": [0, 0]}'), 422, "more than once")
    assert_problem(post('{"rewards": [1], "agents": [2]}'), 422, "from 0 to 1")
    assert_problem(post('{"rewards": [1'), 422, "Invalid JSON")
    assert_problem(post('{"rewards": [1, 1]}', 99), 404, "round 99")
    assert rig.show(path)["rewards_counted"] == 0

    assert post('{"rewards": [1], "agents": [1]}').status_code == 200
    assert post('{"rewards": [null, 1]}').status_code == 200
    assert_problem(post('{"rewards": [1, 0]}'), 409, "agent 1")
    assert post('{"rewards": [0.25, null]}').status_code == 200
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (2, 1.25)


def test_the_first_reward_at_the_decision_maker_wins(rig):
    path = rig.create()
    rig.decide(path, ["x", "y"])
    rig.decision_maker.post(f"{path}/rounds/1/rewards", json={"rewards": [1, None]})
    for _ in range(2):
        assert_problem(rig.reward(path, 1, [0, 1]), 409, "agent 0")
    assert rig.show(path)["rewards_counted"] == 1
    assert rig.reward(path, 1, [1, 0]).status_code == 200
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (2, 1)


def test_repeated_altered_truncated_and_stale_frames(rig):
    path = rig.create(name="reborn")
    _, actions, _ = rig.round(path, 40)
    frame = bytes.fromhex(rig.show(f"{path}/rounds/1")["frame_hex"])

    def post(data):
        return rig.controller.post("/v1/frames", content=data)

    assert post(frame).status_code == 204
    assert_problem(post(frame[:-1] + bytes([frame[-1] ^ 1])), 422, "damaged")
    assert post(frame[:-1]).status_code in (409, 422)
    assert_problem(post(frame[:3]), 422, "truncated")
    assert_problem(post(b"\xff" * 9), 422, "format version")
    assert rig.actions(path, "latest") == actions

    assert rig.decision_maker.delete(path).status_code == 204
    assert_problem(rig.controller.get(f"{path}/rounds/1"), 404, "reborn")
    rig.create(name="reborn")
    assert_problem(post(frame), 410, "stale")
    assert_problem(rig.controller.get(f"{path}/rounds/1"), 404, "round 1")
    assert (rig.show(path)["rounds"], rig.show(path)["rewards_counted"]) == (0, 0)


def test_an_idempotency_key_gives_the_same_reply(rig):
    path, key = rig.create(), {"headers": {"Idempotency-Key": "k"}}
    assert rig.decide(path, [1, 2], **key) == rig.decide(path, [1, 2], **key)
    assert "another body" in rig.decide(path, [2, 1], 422, **key)["detail"]
    assert rig.show(path)["rounds"] == 1


@pytest.mark.parametrize(
    ("end", "method", "tail", "headers", "cause"),
    [
        ("decision_maker", "POST", "?with_frame=perhaps", {}, "with_frame: "),
        ("decision_maker", "POST", "", {"Idempotency-Key": "k" * 300}, "idempotency-key: "),
        ("decision_maker", "POST", "/one/rewards", {}, "number: "),
        ("controller", "GET", "/first", {}, "number: "),
        ("controller", "GET", "/1?wait=-1", {}, "wait: "),
        ("controller", "POST", f"/{2**70}/rewards", {}, "number: "),
    ],
)
def test_a_bad_parameter_of_a_rounds_call_is_named(rig, end, method, tail, headers, cause):
    url, body = f"{rig.create()}/rounds{tail}", {"contexts": ["a"]}
    assert_problem(getattr(rig, end).request(method, url, headers=headers, json=body), 422, cause)


def test_what_a_reply_calls_delivered_is_never_shown_as_queued(rig):
    path = rig.create()
    for number in range(1, 40):
        assert rig.decide(path, ["a"] * 20)["delivered"]
        if number % 2:
            assert rig.show(f"{path}/rounds/{number}")["delivered"]
        else:
            assert [site["queued"] for site in rig.show("/v1/sites")] == [0]
        assert rig.reward(path, number, [1] * 20).status_code == 200
        assert rig.controller.get("/v1/link").json()["peers"]["decision-maker"]["queued"] == 0
