"""Pushes to a real ClickHouse of two shards, and the shipped queries."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from queue import Queue

import pytest

from support import fleet, scene
from support.clickhouse import PASSWORD, SERVER, USER, Cluster
from support.fleet import BUILDS, INCIDENTS, Relay, push

HOSTS, SESSIONS = 4, 40


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    if not SERVER.exists():
        pytest.skip("there is no ClickHouse: Debian 12 has it, and 13 does not")
    directory = tmp_path_factory.mktemp("clickhouse")
    with Cluster(directory) as cluster:
        yield cluster
    shutil.rmtree(directory)


@pytest.fixture
def cluster(servers):
    servers.reset()
    return servers


@pytest.fixture
def relay(cluster):
    with Relay(cluster.url) as relay:
        yield relay


@pytest.fixture(scope="module")
def builds(module_backtrail):
    fleet.load_builds(module_backtrail)
    return module_backtrail


@pytest.fixture
def client(programs, tmp_path):
    client = fleet.pusher(programs, tmp_path / "store")
    yield client
    shutil.rmtree(client.store)


@pytest.fixture
def login(tmp_path):
    (tmp_path / "login").write_text(f"{USER}:{PASSWORD}\n")
    (tmp_path / "login").chmod(0o600)
    return "--credentials", tmp_path / "login"


def check_queries(cluster, counts, builds):
    """server.c calls `lookup` three times for each of its 100 requests."""
    crashes, hosts, of_host = Counter(), {}, Counter()
    for (host, incident), count in counts.items():
        reason, stack = INCIDENTS[incident]
        of_host[host] += count
        if reason.startswith("SIG"):
            crashes[reason.split()[0], *stack] += count
            hosts.setdefault((reason.split()[0], *stack), set()).add(host)
    rows = cluster.ask("shared-stacks.sql")
    assert sorted(((row["signal"], *row["innermost"][:3]), row["crashes"], row["hosts"]) for row in rows) == sorted(
        (key, count, len(hosts[key])) for key, count in crashes.items())

    rows = cluster.ask("hosts-of-function.sql", handle_request="lookup")
    assert [(row["host"], row["build_id"], row["sessions"], row["calls"]) for row in rows] == sorted(
        (f"host{host}", BUILDS[host % 2], count, 300 * count) for host, count in of_host.items())
    assert cluster.ask("hosts-of-function.sql", handle_request="never_ran") == []

    (row,) = cluster.ask("slowdown.sql", handle_request="serve", OLD_BUILD_ID=BUILDS[0], NEW_BUILD_ID=BUILDS[1])
    for build, age in enumerate(("old", "new")):
        (calls,) = builds.sql(1 + build, """SELECT avg(duration_ns) AS mean, max(duration_ns) AS most FROM calls
                                            WHERE function = 'serve'""")
        assert row[f"{age}_calls"] == 100 * sum(count for host, count in of_host.items() if host % 2 == build)
        assert (row[f"{age}_mean_ns"], row[f"{age}_max_ns"]) == (pytest.approx(calls["mean"]), calls["most"])
    assert row["time_ratio"] == pytest.approx(row["new_mean_ns"] / row["old_mean_ns"]) and row["time_ratio"] > 1.2
    assert row["instruction_ratio"] == pytest.approx(row["time_ratio"], rel=0.02)  # the clock counts instructions


def push_through_an_outage(cluster, relay, builds, client, login, hosts, sessions, batch):
    counts = fleet.generate(builds, client, hosts, sessions)
    options = relay.url, *login, "--batch-sessions", batch

    def stop_a_shard_halfway(number, pass_on):
        if number > sessions // batch // 2:
            cluster.shards[1].kill()
        return pass_on()

    relay.answer = stop_a_shard_halfway
    result = push(client, *options, status=1)
    assert (result["pushed"], result["left"]) == (sessions // 2, sessions // 2) and "500" in result["error"]
    assert push(client, *options, status=1)["pushed"] == 0

    cluster.start()
    relay.answer = lambda _, pass_on: pass_on()
    assert cluster.count() >= sessions // 2
    result = push(client, *options)
    assert (result["pushed"], result["already_pushed"]) == (sessions // 2, sessions // 2)
    assert cluster.count() == sessions

    (record,) = Path(client.environment["XDG_STATE_HOME"]).glob("backtrail/*")
    record.write_text("".join(record.read_text().splitlines(keepends=True)[:-batch]))
    assert push(client, *options)["pushed"] == batch
    assert cluster.count("") >= sessions + batch and cluster.count() == sessions
    stored = [shard.rows("SELECT uniqExact(session) AS n FROM backtrail.sessions_local")[0]["n"]
              for shard in cluster.shards]
    assert sum(stored) == sessions and min(stored) > sessions / 5
    check_queries(cluster, counts, builds)
    assert push(client, *options)["batches"] == 0


def test_a_shard_stops_in_the_middle(cluster, relay, builds, client, login):
    push_through_an_outage(cluster, relay, builds, client, login, HOSTS, 120, 30)


@pytest.mark.long
def test_a_hundred_thousand_sessions(cluster, relay, builds, client, login):
    push_through_an_outage(cluster, relay, builds, client, login, 100, 100_000, 1000)


def test_a_server_without_asynchronous_inserts_stores_each_batch_once(cluster, relay, builds, client):
    fleet.generate(builds, client, HOSTS, SESSIONS)
    assert push(client, relay.url, "--batch-sessions", SESSIONS // 2)["batches"] == 2
    assert [each.get("wait_for_async_insert") for each in relay.settings] == ["1", None] * 2
    assert cluster.count("") == SESSIONS


def test_a_shard_that_takes_no_rows_fails_the_push(cluster, builds, client, login):
    fleet.generate(builds, client, HOSTS, SESSIONS)
    cluster.shards[1].run("DROP TABLE backtrail.sessions_local")
    result = push(client, cluster.url, *login, status=1)
    assert result["pushed"] == 0 and "sessions_local" in result["error"]


def test_a_lost_reply_a_kill_a_lost_record_and_pushes_at_once(cluster, relay, builds, client):
    counts = fleet.generate(builds, client, HOSTS, SESSIONS)
    options = relay.url, "--batch-sessions", 10
    command = client.command("push", "--url", *options)
    relay.answer = lambda number, pass_on: (pass_on(), None)[number == 2]
    assert push(client, *options, status=1)["pushed"] == 10 and cluster.count() == 20

    def kill_before_the_reply(number, pass_on):
        reply = pass_on()
        if number == 4:
            victims.get().kill()
        return reply

    relay.answer, victims = kill_before_the_reply, Queue()
    with subprocess.Popen(command, env=client.environment) as victim:
        victims.put(victim)
        assert victim.wait() == -9
    assert push(client, *options)["pushed"] == 20

    shutil.rmtree(client.environment["XDG_STATE_HOME"])
    rivals = [subprocess.Popen(command, env=client.environment, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [rival.wait() for rival in rivals] == [0, 0, 0]
    assert push(client, cluster.shards[1].url)["pushed"] == SESSIONS
    assert cluster.count("") >= 3 * SESSIONS and cluster.count() == SESSIONS
    check_queries(cluster, counts, builds)
    for shard in cluster.shards:
        shard.run("SYSTEM START MERGES")
        shard.run("OPTIMIZE TABLE backtrail.sessions_local FINAL")
    assert cluster.count("") == SESSIONS


def test_a_later_decoding_replaces_the_summary_even_if_the_clock_stepped_back(cluster, client):
    session = client.import_(scene.run_of(scene.SERVER).perf_data)
    push(client, cluster.url)
    assert cluster.rows("SELECT gaps.reason AS why FROM backtrail.sessions FINAL") == [{"why": ["missing-image"]}]
    client.run("decode", session, "--symfs", scene.program().parent)
    os.utime(client.store / f"{session}.db", (1000, 1000))
    assert push(client, cluster.url)["pushed"] == 1
    assert cluster.rows("SELECT gaps.reason AS why FROM backtrail.sessions FINAL") == [{"why": []}]
    assert [row["calls"] for row in cluster.ask("hosts-of-function.sql", handle_request="rehash")] == [2000]


def test_hostile_text_stays_text(cluster, client):
    scene.amend(client, scene.load_hostile(client), "UPDATE triggers SET reason = CAST(? AS TEXT)", b"a\t\xff'\0b")
    push(client, cluster.url)
    name = "</script><img src=x onerror=alert(1)>\"';DROP TABLE calls;--\\x1b[31m\\xc2\\x9b\\x0a%s%n\\"
    assert cluster.rows("SELECT host, rule, reason, comm, stack[1] AS top FROM backtrail.sessions") == [
        {"host": name, "rule": name, "reason": "a\\x09\\xff'", "comm": "</script>';\\x1b\\x0a\\xff\"", "top": name}]


def test_a_refusal_names_its_cause_and_no_credential(cluster, builds, client, login):
    fleet.generate(builds, client, 1, 1)
    for text in f"{USER}:hunter2", f"hunter2:{USER}":
        login[1].write_text(text)
        error = push(client, cluster.url, *login, status=1)["error"]
        assert "--credentials" in error and "hunter2" not in error and USER not in error
    assert "schema.sql" in push(client, f"{cluster.url}/?database=other", status=1)["error"]
    assert cluster.count() == 0
