"""Crashes under trace, with rings that a handler soon overwrites."""

import pytest

from support.board import Board
from support.crashes import in_order, stack
from support.programs import TOP

pytestmark = pytest.mark.long

# The worker would fill the rings with its own trace.
SCRIPT = """
remove_worker
for name in other third; do cp faults $name; done
start_daemon '{capture: {memory: 2M, kernel: false}, limits: {overall: none}, triggers: {name: crash, limit: none,
    signal: [segv, abrt, trap], process: [faults, other, third]}}'
await status_has '"images_pending":0'
sessions=0
saved() { await test -e $BACKTRAIL_STORE/$((sessions += $1)).failed; }
crash() { "$@" || true; saved 1; }

crash ./faults trap
crash unshare -pf ./faults abort
crash ./faults linger 1500 nodefer handle raise fault
crash ./faults linger 1500 altstack handle exit harmless 1 sleep 2000 fault
crash ./faults linger 1500 nodefer handle fault fault
crash ./faults nodefer handle raise harmless 1 sleep 2000 unhandle deep-fault

# Saving waits for the store's lock.
exec 9>>$BACKTRAIL_STORE/last-id
flock 9
./faults trap || true
./other fault || true
./third abort || true
await status_has '"events":9'
exec 9>&-
saved 3

: >/share/truth
./faults handle raise storm 3000 1000
cp /share/truth $results/storm
step status backtrail status --json
"""

SAMPLED_SCRIPT = """
printf '#!/bin/sh\\nexec %s without-bpf %s "$@"\\n' $PWD/faults $(which backtraild) >/tmp/backtraild
chmod +x /tmp/backtraild
stop_daemon
PATH=/tmp:$PATH start_daemon '{capture: {mode: sampled}}'
await status_has '"images_pending":0'
crash ./faults nodefer handle raise fault
"""


@pytest.fixture(scope="module", params=["etr", "trbe"])
def boot(request, tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("crashes"))
    board.compile("faults", TOP / "tests/workloads/daemon/faults.c", "-static")
    board.run(SCRIPT + SAMPLED_SCRIPT, "--sink", request.param, "--truth", board.truth, "--truth-tail", 1)
    return board


def decoded(boot, session):
    boot.backtrail.run("decode", session)
    (trigger,) = boot.backtrail.sql(session, "SELECT * FROM triggers")
    return trigger["reason"], stack(boot.backtrail, session)


@pytest.mark.parametrize("session, beginning, end, function", [
    (1, "SIGTRAP in faults", ")", "give_up"),
    (2, "SIGABRT in faults", "died of SIGTRAP", "give_up"),
    (3, "SIGSEGV in faults", "died of SIGSEGV", "culprit"),
    (4, "SIGSEGV in faults", "exited with status 2", "culprit"),
    (5, "SIGSEGV in faults", "died of SIGSEGV", "culprit"),
    (6, "SIGSEGV in faults", ")", "culprit"),
    (7, "SIGTRAP in faults", ")", "give_up"),
    (8, "SIGSEGV in other", ")", "culprit"),
    (9, "SIGABRT in third", ")", "give_up"),
    (10, "SIGSEGV in faults", ")", "culprit"),
], ids=["trap", "container", "raised-again", "exit", "fault-in-handler", "cured-before", "being-saved", "second",
        "third", "sampled-without-bpf"])
def test_the_fault_is_shown_under_its_callers(boot, session, beginning, end, function):
    reason, names = decoded(boot, session)
    assert reason.startswith(beginning) and reason.endswith(end)
    assert in_order(names, function, "serve", "main"), names
    assert session == 10 or "handler" not in names


def test_a_program_that_faults_all_the_time_stops_the_trace_a_few_times_at_most(boot):
    assert 1 <= boot.read("storm").count("0 off") <= 3
    assert boot.json("status")["totals"]["sessions"] == 9
