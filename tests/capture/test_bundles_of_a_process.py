"""Bundles of one process, from sessions in which it shared a CPU with its parent."""

import sqlite3
from contextlib import closing

import pytest

from support.board import Board
from support.daemon_fixtures import WORKLOADS
from support.extracts import SECRET, answer, extract, unpacked

pytestmark = pytest.mark.long

TRBE, USER_ONLY, ETR, NO_TIMESTAMPS = SESSIONS = range(1, 5)
SCRIPT = """
remove_worker
session=0
for capture in 'sink: trbe' 'sink: trbe, kernel: false' 'sink: etr' 'sink: trbe, kernel: false, timestamps: off'; do
    start_daemon "capture: {memory: 32M, frequency: 499, $capture}"
    await status_has '"images_pending":0'
    backtrail pause
    backtrail resume
    ./confidant ./asker
    await test -e "$BACKTRAIL_STORE/$((session += 1)).raw"
    stop_daemon
done
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("process-bundles"))
    for name in "confidant", "asker":
        board.compile(name, WORKLOADS / f"{name}.c")
    board.run(SCRIPT, "--sink", "both")
    for session in SESSIONS:
        board.backtrail.run("decode", session)
    return board.backtrail


def own_calls(client, session, pid, columns, where="1"):
    """Those within asker's own functions, and so none from before its exec."""
    since = client.value(session, "SELECT min(start_ns) FROM calls WHERE function = 'ponder'")
    return answer(client, session, pid, columns, "calls", f"start_ns >= {since} AND {where}")


@pytest.mark.parametrize("session", SESSIONS)
@pytest.mark.parametrize("engine", ["fast", "opencsd"])
def test_the_calls_are_the_same_and_the_parent_is_nowhere(client, session, engine):
    pid = client.value(session, "SELECT pid FROM triggers LIMIT 1")
    alone, with_kernel = extract(client, session, pid), extract(client, session, pid, "--kernel")
    for bundle in alone, with_kernel:
        client.run("decode", bundle, "--engine", engine)
        assert client.value(bundle, "SELECT calls FROM functions WHERE name = 'ponder'") == 40
        assert {row["reason"] for row in client.sql(bundle, "SELECT reason FROM gaps WHERE tid")} <= {"withheld"}
        assert SECRET.encode() not in unpacked(bundle)
    times = "" if session == NO_TIMESTAMPS else ", start_ns, duration_ns"
    columns = "function, depth, flags, instructions" + (times and times + ", on_cpu_ns")
    assert own_calls(client, with_kernel, pid, columns) == own_calls(client, session, pid, columns)
    columns, named = "function, depth" + times, "function IN ('ponder', 'ask', 'read', 'write', 'usleep')"
    assert own_calls(client, alone, pid, columns, named) == own_calls(client, session, pid, columns, named)
    assert b"__schedule" not in unpacked(alone)
    assert "0xffff" not in client.run("packets", alone).stdout.lower()


def test_the_parent_is_another_process(client):
    bundle = extract(client, USER_ONLY, client.value(USER_ONLY, "SELECT pid FROM triggers LIMIT 1"))
    assert "another process ran for" in client.run("latency", bundle, "read", "--explain").stdout


def test_threads_that_only_switch_records_tell_apart(client, tmp_path):
    """The units are said to trace no thread ids, so the decoder passes over those that they did."""
    client.run("export", USER_ONLY, "--format", "bundle", "-o", tmp_path / "whole")
    with closing(sqlite3.connect(tmp_path / "whole")) as db, db:
        db.execute("UPDATE units SET configr = configr & ~(1 << 15)")
    session = client.import_(tmp_path / "whole")
    pid = client.value(session, "SELECT pid FROM triggers LIMIT 1")
    bundle = extract(client, session, pid)
    calls = own_calls(client, bundle, pid, "function, depth, instructions", "flags & 256 = 0")

    assert calls == own_calls(client, session, pid, "function, depth, instructions", "flags & 256 = 0")
    assert sum(call["function"] == "ponder" for call in calls) == 40
    assert {row["pid"] for row in client.sql(bundle, "SELECT pid FROM threads")} == {pid}
