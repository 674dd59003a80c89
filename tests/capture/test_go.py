"""Goroutines in the trace of a stripped program that was running before the daemon."""

import pytest

from support.board import Board
from support.go import GOROUTINES, STRIPPED, build_go, needs_go

pytestmark = [needs_go, pytest.mark.long]

TURNS, DEPTH = 40, 100
SCRIPT = f"""
mkfifo /tmp/in /tmp/out
GOMAXPROCS=2 ./goroutines </tmp/in >/tmp/out &
echo $! >$results/pid
exec 7>/tmp/in 8</tmp/out
serve() {{ for command; do echo "$command" >&7; read -r _ <&8; done; }}
serve 'sleep 1'
remove_worker
start_daemon '{{capture: {{memory: 128M, kernel: false, mode: trace}}, triggers: []}}'
serve 'colours {TURNS}' 'sleep 1 8' 'deep {DEPTH}' 'panic 0' 'exit 0' 'spin 100'
step trace backtrail trigger
await test -e $BACKTRAIL_STORE/1.raw
stop_daemon

restore_worker
start_daemon '{{capture: {{memory: 1M, kernel: false}}, triggers: [{{name: f, max_overhead: none,
    function: {{image: /tmp/work/goroutines, name: main.handle, slower_than: 2s}}}}]}}'
remove_worker
serve 'sleep 1 8' 'panic 0' 'exit 0' 'grow 4000'
await test -e $BACKTRAIL_STORE/2.raw
step status backtrail status --json
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("go"))
    build_go(GOROUTINES, board.files / "goroutines", STRIPPED, GOARCH="arm64")
    board.run(SCRIPT)
    for session in 1, 2:
        board.backtrail.run("decode", session)
    return board


@pytest.fixture(scope="module")
def calls(boot):
    """Each with the names of its callers."""
    rows = boot.backtrail.sql(1, "SELECT id, parent_id, function, flags FROM calls WHERE thread_id IN"
                                 f" (SELECT id FROM threads WHERE pid = {boot.read('pid')}) ORDER BY id")
    by_id = {row["id"]: row for row in rows}
    for row in rows:
        parent = by_id.get(row["parent_id"])
        row["callers"] = parent["callers"] | {parent["function"]} if parent else frozenset()
    return rows


def entered(calls, function):
    return [call for call in calls if call["function"] == function and not call["flags"] & (2 | 128)]


def test_sound_trace_has_no_gap_in_the_program(boot):
    assert boot.backtrail.sql(1, "SELECT DISTINCT reason FROM gaps WHERE thread_id IN"
                                 f" (SELECT id FROM threads WHERE pid = {boot.read('pid')})") == []


def test_no_call_is_under_another_goroutines(calls):
    for own, leaf in ("main.red", "main.onlyRed"), ("main.blue", "main.onlyBlue"):
        assert len(entered(calls, leaf)) == TURNS
        assert all(own in call["callers"] for call in entered(calls, leaf))
    roots = {"main.red", "main.blue", "main.serve", "main.main", "runtime.schedule"}
    assert [call for call in calls if len(roots & (call["callers"] | {call["function"]})) > 1] == []


def test_a_stack_that_grows_is_no_second_call(calls):
    assert any(call["function"] == "runtime.newstack" and "main.recurse" in call["callers"] for call in calls)
    assert len(entered(calls, "main.recurse")) == DEPTH + 1


def test_preemption_invents_no_call(calls):
    assert any(call["function"] == "runtime.asyncPreempt" and "main.spin" in call["callers"] for call in calls)
    assert len(entered(calls, "main.spin")) == 1


def test_a_recovered_panic_unwinds_to_the_function_that_deferred(calls):
    assert [("main.handle" in call["callers"]) for call in entered(calls, "runtime.sigpanic")] == [True]
    (recovery,) = (index for index, call in enumerate(calls) if call["function"] == "runtime.recovery")
    after = next(call for call in calls[recovery:] if call["function"] == "runtime.deferreturn")
    assert "main.serve" in after["callers"] and "main.handle" not in after["callers"]
    assert len(entered(calls, "main.serve")) == 12


def test_latency_counts_each_call_once_and_leaves_out_the_pieces(boot):
    latency = boot.backtrail.json("latency", 1, "main.handle", "--pid", boot.read("pid").strip())
    assert latency["calls"] + latency["partial_calls"] == 12
    assert latency["parked_calls"] >= 8 and latency["resumed_pieces"] >= 8
    assert len(latency["slowest"]) == 12 - latency["parked_calls"]


def test_a_rule_fires_for_the_slow_goroutine_alone(boot):
    assert boot.json("status")["triggers"][0]["events"] == 1
    shown = " ".join(boot.backtrail.run("show", 2).stdout.split())
    assert "waiting in runtime.gopark < time.Sleep < main.backend." in shown and "unsure" not in shown
