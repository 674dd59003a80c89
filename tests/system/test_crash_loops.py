"""One program's crashes never cost another its session, its stack or its share of a limit."""

import fcntl
import signal

import pytest

from support.crashes import WITH_IMAGES, stack
from support.daemon import eventually
from support.rules import only_trigger, run

pytestmark = pytest.mark.long_when_sanitized

NOBODY, ANOTHER = 65534, 65533


def crash_as(daemon, uid, program, *steps):
    """Returns whether it got a session, once that has been written and charged."""
    before = daemon.rule("crash")
    run(daemon, "setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", program, *steps, "fault")
    after = eventually(lambda: (rule := daemon.rule("crash"))["events"] > before["events"] and rule)
    eventually(lambda: daemon.status()["store"]["decoded"] == after["sessions"])
    return after["sessions"] > before["sessions"]


def start_with_limit(daemon, crashers, limit):
    if limit == "rule":
        daemon.start(triggers=crashers.rule(limit="10/h"))
    elif limit == "overall":
        daemon.start(triggers=crashers.rule(), limits={"overall": "10/h"})
    else:
        daemon.start(triggers=crashers.rule())
        crash_as(daemon, 0, crashers["gauge"])
        spent = daemon.status()["limits"]["bytes_in_last_day"]
        daemon.reload(triggers=crashers.rule(), limits={"daily_bytes": f"{30 * spent}B"})


@pytest.mark.parametrize("limit", ["rule", "overall", "daily_bytes"])
def test_a_crash_loop_leaves_room_for_others_and_is_named(daemon, crashers, limit):
    start_with_limit(daemon, crashers, limit)
    looper = crashers["loop"]
    saved = []
    while saved.count(False) < 8:
        saved.append(crash_as(daemon, NOBODY, looper, "name", f"{looper.name}{len(saved)}"))
        assert saved[0] and len(saved) < 40
    assert crash_as(daemon, NOBODY, crashers["same"]) and crash_as(daemon, ANOTHER, looper)
    (program,) = daemon.rule("crash")["suppressed_programs"]
    assert program["name"].startswith(looper.name) and (program["uid"], program["events"]) == (NOBODY, 8)
    (line,) = (line for line in daemon.log.splitlines() if "suppressed a session" in line)
    assert f"{program['name']} (uid {NOBODY})" in line and limit in line
    assert f"{program['name']} (uid {NOBODY})" in daemon.backtrail.run("status").stdout


@pytest.mark.parametrize("limit", ["rule", "overall"])
def test_a_user_with_many_programs_leaves_room_for_other_users(daemon, crashers, limit):
    start_with_limit(daemon, crashers, limit)
    saved = [crash_as(daemon, NOBODY, crashers[letter]) for letter in "abcdefghijkl"]
    assert crash_as(daemon, ANOTHER, crashers["a"]) and crash_as(daemon, 0, crashers["a"])
    assert saved.count(True) + 2 <= 10


def test_a_rule_for_one_program_gives_it_the_whole_limit(daemon, crashers):
    daemon.start(triggers=crashers.rule(process=crashers["a"].name, limit="3/h"))
    assert [crash_as(daemon, NOBODY, crashers["a"]) for _ in range(4)] == [True, True, True, False]


def test_crashes_during_a_save_get_their_own_sessions(daemon, crashers):
    daemon.start(triggers=crashers.rule(), limits={"overall": "none"}, **WITH_IMAGES)
    with (daemon.backtrail.store / "last-id").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for _ in range(60):
            run(daemon, crashers["loop"], "trap")
        pids = [run(daemon, crashers[name], "sleep", 100, "fault").pid for name in "abc"]
        eventually(lambda: daemon.rule("crash")["events"] == 63)
    sessions = daemon.rule("crash")["sessions"]
    for session, pid in zip(range(sessions - 2, sessions + 1), pids):
        trigger = only_trigger(daemon, session)
        assert trigger["tid"] == pid and trigger["freeze_ns"] >= 0
        assert stack(daemon.backtrail, session)[:3] == ["culprit", "serve", "main"]


def test_crashes_that_outnumber_the_snapshots_keep_their_stacks(daemon, crashers):
    daemon.start(triggers=crashers.rule(), limits={"overall": "none"}, **WITH_IMAGES)
    with (daemon.backtrail.store / "last-id").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pids = [run(daemon, crashers[letter], "fault").pid for letter in "abcdefghijklmnopqrst"]
        eventually(lambda: daemon.rule("crash")["events"] == len(pids))
    assert [only_trigger(daemon, session + 1)["tid"] for session in range(len(pids))] == pids
    assert stack(daemon.backtrail, len(pids))[0] == "culprit"


def test_crashes_that_the_daemon_hears_of_together_each_get_a_session(daemon, crashers):
    daemon.start(triggers=crashers.rule(), limits={"overall": "none"})
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        pids = [run(daemon, crashers[name], "fault").pid for name in "abc"]
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert [only_trigger(daemon, session)["tid"] for session in (1, 2, 3)] == pids


def test_a_flood_of_crashes_is_counted_whole(daemon, crashers):
    daemon.start(triggers=crashers.rule(limit="0/h"))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        run(daemon, "sh", "-c", f"for i in $(seq 500); do {crashers['a']} trap; done 2>/dev/null")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: daemon.rule("crash")["suppressed"] >= 500)
