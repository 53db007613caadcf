import time

from tests.rig import assert_problem, eventually


def test_defaults_fall_due_with_no_traffic_and_only_for_fetched_rounds(rig):
    path = rig.create(reward_wait_seconds=0.6)
    for _ in range(3):
        rig.decide(path, ["x"] * 10)
    rig.actions(path, 1)
    rig.actions(path, 2)
    rig.reward(path, 2, [1], agents=[3])
    eventually(lambda: rig.show(path)["rewards_counted"] == 20)
    time.sleep(1)
    assert (rig.show(path)["rewards_counted"], rig.show(path)["waiting_rounds"]) == (20, 0)
    assert rig.reward(path, 1, [1], agents=[0]).status_code == 200
    assert (rig.show(path)["rewards_counted"], rig.show(path)["reward_sum"]) == (20, 2)
    assert sum(rig.show(f"{path}/policy")["contexts"][0]["counts"]) == 20


def test_prompt_rewards_need_no_word_of_the_fetch(rig):
    path = rig.create(reward_wait_seconds=2)
    rig.round(path)
    back = rig.show(f"{path}/wire")["from_controller"]
    time.sleep(1.6)
    assert rig.show(f"{path}/wire")["from_controller"] == back


def test_pruning_spares_what_was_learned_and_what_still_waits(rig):
    path = rig.create(keep_rounds=3)
    for _ in range(6):
        rig.round(path)
    rig.decide(path, ["x", "y"])
    rig.reward(path, 7, [1, None])
    for _ in range(6):
        rig.round(path)
    for end in (rig.decision_maker, rig.controller):
        assert_problem(end.get(f"{path}/rounds/6"), 410, "pruned")
        assert_problem(
            end.post(f"{path}/rounds/6/rewards", json={"rewards": [1] * 20}), 410, "pruned"
        )
    assert rig.reward(path, 7, [None, 1]).status_code == 200
    rig.round(path)
    assert_problem(rig.controller.get(f"{path}/rounds/7"), 410, "pruned")
    assert (
        sum(sum(each["counts"]) for each in rig.show(f"{path}/policy")["contexts"]) == 13 * 20 + 2
    )


def test_patch_reaches_the_controller_and_a_pending_round_keeps_its_names(rig):
    path = rig.create(actions=["b", "c"])
    rig.decide(path, ["x"] * 40)
    before = rig.actions(path, 1)
    changed = rig.decision_maker.patch(
        path, json={"actions": ["a", "c"], "scheme": "trellis", "bits_per_agent": 0.5}
    )
    assert changed.json()["actions"] == ["a", "c"]
    assert rig.decide(path, ["x"] * 40)["budget_bytes"] == 3
    assert (rig.actions(path, 1), set(rig.actions(path, 2))) == (before, {"a", "c"})
    rig.reward(path, 1, [1] * 40)
    assert rig.show(f"{path}/policy")["contexts"][0]["counts"] == [0, before.count("c")]
    assert_problem(rig.decision_maker.patch(path, json={"seed": 1}), 422, "seed cannot change")
    assert_problem(rig.decision_maker.patch(path, json={"colour": 1}), 422, "unknown field")


def test_features_and_revenue_through_rest(rig):
    path = rig.create(learner="linear", reward_model="gaussian", actions=["cheap", "dear"])
    contexts = [{"income": 1000.0 * n, "app": n % 2 == 0} for n in range(50)]
    for number in range(1, 16):
        rig.decide(path, contexts)
        revenue = [
            n * 3.99 if action == "dear" else 100.1
            for n, action in enumerate(rig.actions(path, number))
        ]
        assert rig.reward(path, number, revenue).status_code == 200
    assert rig.actions(path, 15)[:22] + rig.actions(path, 15)[29:] == ["cheap"] * 22 + ["dear"] * 21
