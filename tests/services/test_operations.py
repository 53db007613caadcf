import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.logs import command
from tests.rig import assert_problem, kill, restart


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (each.name, *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }


def test_metrics_on_both_services(own_rig):
    rig, path = own_rig, own_rig.create(name="m")
    rewards = sum(sum(rig.round(path)[2]) for _ in range(3))
    maker, controller = scrape(rig.decision_maker), scrape(rig.controller)
    assert (maker["bitbandit_rounds_total", "m"], maker["bitbandit_reward_earned", "m"]) == (
        3,
        rewards,
    )
    assert (
        maker["bitbandit_link_bytes_total", "m", "default", "to_controller", "header"] == 7 + 6 + 5
    )
    assert maker["bitbandit_request_seconds_count", "POST", "/v1/bandits/{name}/rounds", "201"] == 3
    assert (
        maker["bitbandit_socket_bytes_total", "sent"]
        == controller["bitbandit_socket_bytes_total", "received"]
        == rig.relayed()[0]
    )
    kill(rig.controller_process)
    rig.decide(path, [1], 202)
    maker = scrape(rig.decision_maker)
    assert (
        maker["bitbandit_queued_messages", "default"],
        maker["bitbandit_link_up", "default"],
    ) == (1, 0)


@pytest.mark.parametrize("wiped", [False, True])
def test_backup_and_restore_while_serving(own_rig, tmp_path, wiped):
    rig, file = own_rig, tmp_path / "saved"
    url, path = f"--url={rig.decision_maker_process.url}", rig.create(learner="pooled")
    for _ in range(10):
        rig.round(path)
    rig.decide(path, [0, 1])
    saved = rig.show(path), rig.show(f"{path}/policy")["contexts"], rig.show(f"{path}/rounds/3")
    command("backup", file, url)
    later = rig.create()
    for _ in range(5):
        rig.round(path)

    if wiped:
        kill(rig.decision_maker_process, wipe=True)
        restart(rig.decision_maker_process)
    else:
        assert_problem(
            rig.decision_maker.post("/v1/restore", content=file.read_bytes()), 409, "replace"
        )
        for damaged in (b"", b"junk" * 999, file.read_bytes()[:20_000]):
            assert_problem(
                rig.decision_maker.post("/v1/restore?replace=true", content=damaged), 422, "backup"
            )
        assert rig.show(path)["rounds"] == 16
    command("restore", file, url, "--replace")

    assert (rig.show(path), rig.show(f"{path}/rounds/3")) == (saved[0], saved[2])
    assert [each["means"] for each in rig.show(f"{path}/policy")["contexts"]] == [
        each["means"] for each in saved[1]
    ]
    assert rig.decision_maker.get(later).status_code == (404 if wiped else 200)
    assert_problem(rig.controller.get(f"{path}/rounds/12"), 404, "round 12")
    assert (
        rig.decision_maker.post(f"{path}/rounds/11/rewards", json={"rewards": [1, 1]}).status_code
        == 200
    )
    number, actions, _ = rig.round(path)
    assert (number, actions) == (17, rig.show(f"{path}/rounds/17")["actions"])
    assert rig.show(path)["rewards_counted"] == 222
