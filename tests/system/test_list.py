"""Finding sessions."""

from datetime import datetime, timedelta, timezone

import pytest

from support import scene
from support.scene import BATCH, SERVER

OLD, RECENT, IMPORTED, UNDECODED = 1, 2, 3, 4


@pytest.fixture(scope="module")
def client(module_backtrail):
    """The server triggered the first two. The others were imported just now, without their code."""
    client = module_backtrail
    hours_ago = datetime.now(timezone.utc) - timedelta(hours=2)
    for rule, time in (("crash", "2020-03-01T12:00:00Z"), ("slow-request", hours_ago.isoformat())):
        session = scene.load_both(client)
        scene.add_trigger(client, session, 100, rule)
        scene.amend(client, session, "UPDATE session SET wall_time = ?", time)
    scene.amend(client, RECENT, "UPDATE threads SET unit = comm || '.service'")
    for _ in (IMPORTED, UNDECODED):
        client.import_(scene.run_of(SERVER).perf_data)
    (client.store / f"{UNDECODED}.db").unlink()
    client.environment["TZ"] = "EET-2"
    return client


@pytest.mark.parametrize("options, expected", [
    ([], [OLD, RECENT, IMPORTED, UNDECODED]),
    (["--since", "1h"], [IMPORTED, UNDECODED]), (["--since", "3h ago", "--until", "-1h"], [RECENT]),
    (["--until", "Yesterday"], [OLD]), (["--since", "2020-03-01", "--until", "2020-03-02"], [OLD]),
    (["--until", "2020-03-01 13:59"], []), (["--until", "2020-03-01T14:00"], [OLD]),
    (["--until", "2020-03-01T12:00:00Z"], [OLD]),
    (["-n", 2], [IMPORTED, UNDECODED]), (["-n", 9, "--rule", "crash"], [OLD]),
    (["-n", 1, "--comm", "server"], [RECENT]),
    (["--rule", "crash"], [OLD]), (["--rule", "slow*"], [RECENT]), (["--rule", "slow"], []),
    (["--rule", "import"], [IMPORTED, UNDECODED]),
    (["--comm", "server"], [OLD, RECENT]), (["--process", "batch"], []), (["--pid", BATCH], []),
    (["--pid", SERVER], [OLD, RECENT, IMPORTED]),
    (["--unit", "server"], [RECENT]), (["--unit", "server.service"], [RECENT]), (["--unit", "batch"], []),
    (["--function", "rehash"], [OLD, RECENT]), (["--function", "reh*"], [OLD, RECENT]), (["--function", "reh"], []),
    (["--function", "rehash", "--rule", "crash"], [OLD])], ids=str)
def test_filters(client, options, expected):
    assert [row["id"] for row in client.json("list", *options)] == expected


def test_states_and_the_table(client):
    assert [row["state"] for row in client.json("list")] == ["decoded"] * 3 + ["saved"]
    assert client.run("list").stdout.splitlines()[OLD].split()[:3] == ["1", "2020-03-01T12:00:00Z", "decoded"]


def test_a_search_says_which_sessions_it_could_not_look_into(client):
    done = client.run("list", "--function", "absent")
    assert not done.stdout and "1 session is not decoded" in done.stderr and "No session matches" in done.stderr


@pytest.mark.parametrize("options, cause", [
    (["--since", "soon"], "not a time"), (["--since", "1h", "--until", "2h"], "later than"), (["--pid", "x"], "--pid"),
    (["--pid", "-4"], "--pid"), (["1"], "unexpected")], ids=str)
def test_mistakes_are_named(client, options, cause):
    assert cause in client.run("list", *options, status=2).stderr


def test_a_store_that_was_named_and_does_not_exist(backtrail):
    for command in ["list"], ["list", "--json"], ["sql", "all", "SELECT * FROM session"]:
        assert backtrail.run(*command).stderr == f"backtrail: warning: the store {backtrail.store} does not exist\n"
    backtrail.store.mkdir()
    assert backtrail.run("list").stderr.startswith("No sessions yet.")
