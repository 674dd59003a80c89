"""The incidents of docs/tutorial.md, of which the board's rings hold under a tenth."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support import incidents
from support.board import Board
from support.programs import TOP

DEEP, LOCK, KEYS, SLEEP, LATE, SCOPED_SLEEP = range(1, 7)
RULES = incidents.rules(Path("/tmp/work/lock"), Path("/tmp/work/redis-server"))
CAPTURE = {"memory": "8M", "timestamps": "dense", "kernel": "TRACES_KERNEL"}
SCRIPT = f"""
ask() {{ redis-cli -s socket "$@" >/dev/null; }}
mkdir -p /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup 2>/dev/null || true
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/cache
# The kernel lowers this by itself where interrupts are slow, and then reports a pause before each sample.
echo 100 >/proc/sys/kernel/perf_event_max_sample_rate
cp /usr/bin/redis-check-rdb redis-server
taskset 1 ./lock &
waiter=$!
taskset 1 ./redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >/dev/null &
echo $! >/sys/fs/cgroup/cache/cgroup.procs
await test -S socket
ask debug populate 150 {incidents.KEY_PREFIX}
start_daemon '{json.dumps({"capture": CAPTURE, "triggers": RULES})}'
await status_has '"images_pending":0'
remove_worker

./deep 6000 || await_session {DEEP}
touch go
wait $waiter
await_session {LOCK}
ask keys '{incidents.KEY_PATTERN}'
await_session {KEYS}
sleep_beside_hog() {{
    taskset 1 ./hog &
    ask debug sleep 1.5
    kill $!
    await_session "$1"
}}
sleep_beside_hog {SLEEP}
step late ./late
await_session {LATE}
reload_daemon '{json.dumps({"capture": {**CAPTURE, "scope": {"cgroup": "/cache"}}, "triggers": RULES})}'
sleep_beside_hog {SCOPED_SLEEP}
"""


@pytest.fixture(scope="module", params=[pytest.param(traced, marks=pytest.mark.long) for traced in ("user", "kernel")])
def board(request, tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("long-incidents"))
    for source in "deep.c", "lock.cc", "hog.c", "late.c":
        board.compile(Path(source).stem, incidents.WORKLOADS / source, "-O2", "-fomit-frame-pointer",
                      f"-ffile-prefix-map={TOP}=.")
    board.run(SCRIPT.replace('"TRACES_KERNEL"', json.dumps(request.param == "kernel")), "--sink", "trbe",
              "--timestamps", 1, timeout=1200)
    for session in range(DEEP, SCOPED_SLEEP + 1):
        board.backtrail.run("decode", session)
    return board


def traced_ns(client, session):
    """How far back the ring of the trigger's CPU reaches."""
    return -client.value(session, "SELECT from_ns - freeze_ns FROM sources JOIN triggers USING (cpu)"
                                  " WHERE kind = 'trace'")


def test_a_crash_has_all_its_frames(board):
    client = board.backtrail
    incidents.check_deep(client, DEEP)
    rows = client.value(DEEP, "SELECT count(*) FROM calls WHERE function = 'l8_row'")

    assert 0 < rows < 6000 / 10
    for view in "tail", "tree":
        assert "main" in client.run(view, DEEP).stdout
    assert client.run("insns", DEEP).stdout.endswith("; faulted: write to unmapped memory\n")
    assert client.json("insns", DEEP)[-1]["text"].startswith("str w")


def test_a_waiter_and_the_owner_of_its_mutex(board):
    incidents.check_lock(board.backtrail, LOCK)


def test_redis_in_a_long_keys(board):
    client = board.backtrail
    incidents.check_keys(client, KEYS)
    parts = client.json("show", KEYS)["slow_call"]["parts"]

    assert "could not be sampled" not in client.value(KEYS, "SELECT reason FROM triggers")
    assert traced_ns(client, KEYS) < client.value(
        SLEEP, "SELECT max(at_ns) - min(at_ns) FROM samples WHERE stack LIKE '%;keysCommand%'") / 10
    # Most of the trace may lie before a wrap, where the recursion's callers are not known.
    assert [part["stack"][-1] for part in parts if part["rests_on"] == "trace"] in (["keysCommand"], ["..."])


def test_redis_asleep_beside_a_busy_neighbour(board):
    client = board.backtrail
    incidents.check_sleep(client, SLEEP)
    refusal = client.run("insns", SLEEP, status=1).stderr

    assert "triggering thread" in refusal and "is not in the trace" in refusal
    assert "hog" in client.run("tail", SLEEP, "--comm", "hog").stdout


def test_a_scope_keeps_the_trace_from_the_neighbour(board):
    client = board.backtrail
    incidents.check_sleep(client, SCOPED_SLEEP)

    assert "debugCommand" in client.run("tail", SCOPED_SLEEP).stdout
    assert not client.value(SCOPED_SLEEP, "SELECT count(*) FROM threads WHERE comm = 'hog' AND calls")


def test_stalls_that_had_ended_before_the_trigger(board):
    incidents.check_late(board.backtrail, LATE, board.output("late"))


def test_one_session_holds_every_source_and_loses_none(board):
    client = board.backtrail
    kinds = {row["kind"] for row in client.sql(KEYS, "SELECT kind FROM sources")}
    traced, sampled = (client.json("top", KEYS, "--function", "keysCommand", "--source", source)[0]
                       for source in ("trace", "samples"))

    assert kinds == {"trace", "samples", "waits", "stacks"}
    assert client.value(KEYS, "SELECT source FROM session") == "trace"
    assert traced["total_instructions"] > 0 and sampled["total_samples"] > 10
    assert traced["function_id"] == sampled["function_id"]
    assert client.value(KEYS, "SELECT count(*) FROM threads JOIN triggers USING (tid)") == 1
    assert client.json("top", KEYS, "--since", "-900ms")[0]["total_samples"]


def test_the_tutorials_commands_work(board):
    commands = re.findall(r"^    \$ backtrail (.*)", (TOP / "docs/tutorial.md").read_text(), re.M)
    printed = [board.backtrail.run(*shlex.split(command), cwd=TOP).stdout for command in commands]

    assert len(commands) > 5 and all(len(text.splitlines()) > 2 for text in printed)
