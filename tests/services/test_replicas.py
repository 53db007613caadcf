"""Two decision makers on one PostgreSQL database, serving the same bandits to one controller."""

import itertools
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import httpx
import psycopg
import pytest
import sqlalchemy as sa

from bitbandit.processes import ServiceProcess, free_ports, local_url
from bitbandit.relay import Relay
from bitbandit_decision_maker.request.round_request import RoundRequest
from bitbandit_decision_maker.store.endpoint import DecisionMaker
from bitbandit_decision_maker.store.migrations import SCHEMA
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.tags import LinkKey
from bitbandit_protocol.rest.imports import packed_cells
from bitbandit_protocol.rest.settings import Settings
from bitbandit_serving.storage import prepared
from bitbandit_serving.storage.database import Database
from tests.postgres import on_server, throwaway_database
from tests.rig import Rig, assert_problem, eventually, kill, restart

CONTEXTS = [agent % 4 for agent in range(20)]
CLIENTS = 6


@pytest.fixture(scope="module", params=["http", "websocket"])
def replicas(request, tmp_path_factory):
    """A rig for each replica. They share the controller, whose own URL names the first."""
    folder, (*ports, controller_port) = tmp_path_factory.mktemp("replicas"), free_ports(3)
    with ExitStack() as running:
        url = running.enter_context(throwaway_database())
        relays = [running.enter_context(Relay(port)) for port in (ports[0], controller_port)]
        back, out = (local_url(relay.port) for relay in relays)

        def start(command, port, *options):
            service = ServiceProcess(command, port, folder / str(port), options)
            running.callback(service.stop)
            return service

        controller = start("controller", controller_port, f"--decision-maker-url={back}")
        # A frame that a dead replica had claimed waits for the claim to lapse.
        options = [f"--controller-url={out}", f"--link={request.param}", "--delivery-wait=30"]
        both = [start("decision-maker", port, f"--database-url={url}", *options) for port in ports]
        rigs = [Rig((replica, controller), relays) for replica in both]
        for rig in rigs:
            rig.database_url = url
            running.enter_context(rig.decision_maker)
            running.enter_context(rig.controller)
            rig.decision_maker_process.wait_until_ready()
        controller.wait_until_ready()
        yield rigs


def arrival_order(rig, path):
    file = rig.controller_process.data_dir / "controller.sqlite"
    query = "SELECT number FROM rounds JOIN bandits USING (handle) WHERE name = ? ORDER BY "
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
        rows = database.execute(query + "rounds.rowid", [path.rpartition("/")[2]])
        return [number for (number,) in rows]


def rewards_for(actions):
    return [int(action == "ab"[ctx % 2]) for ctx, action in zip(CONTEXTS, actions, strict=True)]


def assert_exact(rigs, path, played):
    """`played` has a number and the controller's actions for each round that was asked for."""
    count = len(played)
    assert sorted(number for number, _ in played) == list(range(1, count + 1))
    assert arrival_order(rigs[0], path) == list(range(1, count + 1))
    total = sum(sum(rewards_for(actions)) for _, actions in played)
    for rig in rigs:
        shown = rig.show(path)
        assert (shown["rounds"], shown["rewards_counted"]) == (count, count * len(CONTEXTS))
        assert (shown["reward_sum"], shown["waiting_rounds"]) == (total, 0)
        learned = rig.show(f"{path}/policy")["contexts"]
        assert [sum(each["counts"]) for each in learned] == [count * len(CONTEXTS) / 4] * 4
        assert rig.show("/v1/link")["refused"] == []
    for (number, actions), rig in zip(played, itertools.cycle(rigs)):
        assert rig.show(f"{path}/rounds/{number}")["actions"] == actions


def test_concurrent_rounds_retries_and_rewards_count_once(replicas):
    first, second = replicas
    path = first.create()
    setup_bytes = first.show(f"{path}/wire")["to_controller"]["setup"]

    def play(turn):
        key = {"Idempotency-Key": f"turn-{turn}"}
        one, other = twins.map(lambda rig: rig.decide(path, CONTEXTS, headers=key), replicas)
        assert one == other
        actions = first.actions(path, number := one["round"])
        doors = first.controller, first.decision_maker, second.decision_maker
        url, body = f"{path}/rounds/{number}/rewards", {"rewards": rewards_for(actions)}
        assert [*twins.map(lambda door: door.post(url, json=body).status_code, doors)] == [200] * 3
        return number, actions

    with ThreadPoolExecutor(3 * CLIENTS) as twins, ThreadPoolExecutor(CLIENTS) as clients:
        played = list(clients.map(play, range(30)))
    assert_exact(replicas, path, played)
    assert first.show(f"{path}/policy") == second.show(f"{path}/policy")
    wire = second.show(f"{path}/wire")
    assert wire == first.show(f"{path}/wire")
    # Neither replica sent a frame that the other was sending, or one that needed a repair.
    assert wire["to_controller"]["resent"] == 0
    # The replica that did not make the bandit sends one resume frame, before its first own round.
    # The other may have won every race so far.
    second.round(path)
    assert 20 < first.show(f"{path}/wire")["to_controller"]["setup"] - setup_bytes < 40


def test_either_replica_gives_the_sum_of_both_socket_meters(replicas):
    first, second = replicas
    path, before = first.create(), first.relayed()
    for rig in replicas * 2:
        rig.round(path)
    assert all(now > then for now, then in zip(first.relayed(), before, strict=True))
    eventually(lambda: first.metered() == second.metered() == first.relayed(), seconds=5)


def test_a_change_an_import_and_a_deletion_on_one_replica_are_seen_by_the_other(replicas):
    first, second = replicas
    path = first.create()
    second.round(path)

    changes = {"actions": ["x", "y"], "bits_per_agent": 2}
    assert first.decision_maker.patch(path, json=changes).status_code == 200
    assert second.decide(path, CONTEXTS)["budget_bytes"] == 5
    assert set(second.actions(path, 2)) <= {"x", "y"}

    cells = {"contexts": [0], "actions": [0], "counts": [10], "sums": [9], "squares": [9]}
    log = {"digest": "0" * 64, "contexts": ["old"], "actions": ["y"], "cells": packed_cells(cells)}
    replies = [rig.decision_maker.post(f"{path}/imports", json=log).json() for rig in replicas]
    assert replies == [{"rows": 10, "counted": True}, {"rows": 10, "counted": False}]
    learned = {each["context"]: each for each in second.show(f"{path}/policy")["contexts"]}
    assert learned["old"]["counts"] == [0, 10]
    assert second.show(path)["rewards_counted"] == 30

    assert first.decision_maker.delete(path).status_code == 204
    assert_problem(second.decision_maker.get(path), 404, "no bandit")
    first.create(name=path.rpartition("/")[2], actions=["z"])
    assert second.decide(path, CONTEXTS)["round"] == 1
    assert second.actions(path, 1) == ["z"] * 20

    # This time the second replica is not asked in between, and still holds the old bandit.
    assert first.decision_maker.delete(path).status_code == 204
    first.create(name=path.rpartition("/")[2], actions=["w"])
    assert second.decide(path, CONTEXTS)["round"] == 1
    assert second.actions(path, 1) == ["w"] * 20


def test_a_new_entry_is_claimed_only_if_it_is_first_and_then_by_nobody_else(tmp_path):
    with throwaway_database() as url:
        end = DecisionMaker(tmp_path, ["default"], LinkKey(b""), url)
        end.create("x", Settings.checked({"actions": [0, 1], "bits_per_agent": 1}), 0)
        request = RoundRequest.checked([0] * 20)
        behind_the_setup = end.decide("x", request, None, 100).entry
        while entry := end.next_entry(lane := behind_the_setup.lane):
            end.next_entry(lane, entry)
        first, second = (end.decide("x", request, None, 100).entry for _ in range(2))
        assert [each.is_claimed for each in (behind_the_setup, first, second)] == [
            False,
            True,
            False,
        ]
        assert not end.next_entry(lane, claim_at=102).is_claimed
        assert end.next_entry(lane, claim_at=104) == first
        assert end.next_entry(lane, first, claim_at=104) == replace(second, is_claimed=True)
        end.database.close()


def test_replicas_go_on_after_the_database_drops_their_connections(replicas):
    first, second = replicas
    path = first.create()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda rig: rig.round(path), replicas * CLIENTS))
    on_server(
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = %s",
        sa.make_url(first.database_url).database,
    )
    for rig in replicas:
        statuses = [rig.decision_maker.get(path).status_code for _ in range(3)]
        assert statuses in ([200, 200, 200], [503, 200, 200])
    assert second.round(path)[0] == 2 * CLIENTS + 1


def test_counts_stay_exact_when_a_replica_is_killed_under_load(replicas):
    survivor, doomed = replicas
    path, failed_over = survivor.create(), []

    def post(turn, url, body, **options):
        try:
            reply = replicas[turn % 2].decision_maker.post(url, json=body, **options)
        except httpx.TransportError:
            failed_over.append(turn)
            reply = survivor.decision_maker.post(url, json=body, **options)
        return reply.raise_for_status().json()

    def play(turn):
        if turn == 20:
            kill(doomed.decision_maker_process)
        key = {"Idempotency-Key": f"turn-{turn}"}
        number = post(turn, f"{path}/rounds", {"contexts": CONTEXTS}, headers=key)["round"]
        actions = survivor.actions(path, number)
        if turn % 3:
            assert survivor.reward(path, number, rewards_for(actions)).status_code in (200, 202)
        else:
            post(turn, f"{path}/rounds/{number}/rewards", {"rewards": rewards_for(actions)})
        return number, actions

    with ThreadPoolExecutor(CLIENTS) as clients:
        played = list(clients.map(play, range(40)))
    assert set(range(27, 40, 2)) <= set(failed_over)
    link = survivor.controller.get
    eventually(lambda: link("/v1/link").json()["peers"]["decision-maker"]["queued"] == 0)
    assert_exact([survivor], path, played)


def test_a_postgresql_database_of_a_newer_schema_is_refused(tmp_path):
    with throwaway_database() as url:
        Database(replace(SCHEMA, migrations=[*SCHEMA.migrations, print]), tmp_path, url).close()
        with pytest.raises(Invalid, match="upgrade bitbandit"):
            Database(SCHEMA, tmp_path, url)
        with psycopg.connect(url) as connection:
            stamps = connection.execute("SELECT service, version FROM schema_stamp").fetchall()
    assert stamps == [(SCHEMA.service, SCHEMA.version + 1)]


def test_a_backup_moves_between_postgresql_and_sqlite(replicas, own_rig):
    first, second = replicas
    if second.decision_maker_process.process.poll() is not None:
        restart(second.decision_maker_process)
    path = first.create()
    for _ in range(3):
        first.round(path)

    def move(source, target):
        saved = source.decision_maker.get("/v1/backup").raise_for_status().content
        target.decision_maker.post("/v1/restore?replace=true", content=saved).raise_for_status()

    move(first, own_rig)
    assert own_rig.round(path)[0] == 4
    move(own_rig, first)
    assert second.round(path)[0] == 5
    assert first.show(path)["rewards_counted"] == 100


def test_a_direct_connection_prepares_statements_and_still_starts_transactions_clean(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(prepared, "_PLAN_SECONDS", 0)
    with throwaway_database() as url:
        database = Database(SCHEMA, tmp_path, url)
        for _ in range(10):
            with database.transaction() as transaction:
                # As a backup does. It must be a transaction's first statement.
                transaction.write(sa.text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
                statements = transaction.rows(
                    sa.text("SELECT statement FROM pg_prepared_statements")
                )
        database.close()
    assert ("SELECT statement FROM pg_prepared_statements",) in statements
