"""Sharing the trace hardware, CPUs that come and go, and rings that cannot be had."""

import pytest

from support.board import Board
from support.programs import TOP
from support.truth import read_runs

MIB = 1 << 20
SCRIPT = """
remove_worker
# Each start of the client writes half a megabyte of trace, which must not push the workload's out.
small='memory: 64M, kernel: false'
all_recording() { status_has '"state":"recording","reason":null,"mode"'; }
offline() { echo 0 >/sys/devices/system/cpu/cpu$1/online; }
online() { echo 1 >/sys/devices/system/cpu/cpu$1/online; }
record() { perf record -q -N --no-bpf-event -o /tmp/perf.data -e cs_etm//u "$@"; }
snapshot() { step wander-$1 ./wander 300; step $1 backtrail trigger; }

offline 1
start_daemon "capture: {$small}"
step one-offline backtrail status --json
online 1
await all_recording
snapshot late-cpu

step perf-while-recording record --per-thread true
step pause backtrail pause
step paused backtrail status --json
step trigger-while-paused backtrail trigger
mkfifo /tmp/hold
step perf-while-paused record --per-thread sh -c 'touch /tmp/holding; read -r _ </tmp/hold' &
await test -e /tmp/holding
step resume backtrail resume
step busy backtrail status --json
echo >/tmp/hold
wait $!
await all_recording
snapshot after-perf
backtrail pause --for 500ms
await all_recording

step wander-before-reload ./wander 300
reload_daemon "{capture: {$small}, store: {max_age: 1d}}"
reload_daemon "{capture: {memory: 8M}, stor: 1}"
step refused backtrail status --json
step after-reload backtrail trigger

step wander-before-offline ./wander 300
offline 1
await status_has '"state":"offline"'
step while-offline backtrail trigger
online 1
await all_recording
snapshot trbe-online

reload_daemon "capture: {$small, sink: etr}"
offline 0
await status_has '"state":"offline"'
snapshot collector-offline
online 0
await all_recording
snapshot etr-online

backtrail pause
devices=/sys/bus/coresight/devices
echo 1 >$devices/tmc_etr0/enable_sink
echo 1 >$devices/ete1/enable_source
backtrail resume
step silent-failure backtrail status --json
echo 0 >$devices/ete1/enable_source
echo 0 >$devices/tmc_etr0/enable_sink
await all_recording

reload_daemon "capture: {kernel: false, sink: etr, memory: 400M}"
step large backtrail status --json
step large-register cat $devices/tmc_etr0/mgmt/rsz
reload_daemon "capture: {$small, cpus: 1}"
step one-cpu backtrail status --json
stop_daemon
step perf-after-stop record --per-thread true
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("hardware"))
    board.compile("wander", TOP / "tests/workloads/daemon/wander.c", "-static")
    board.run(SCRIPT)
    return board


def steps_by_cpu(boot, trigger, wander=None):
    """The calls of step() that the session has of one run of the workload."""
    tids = ",".join(boot.output(f"wander-{wander or trigger}").split())
    boot.backtrail.run("decode", boot.session(trigger))
    rows = boot.backtrail.sql(boot.session(trigger), "SELECT cpu, count(*) AS calls FROM calls"
                                                     f" WHERE function = 'step' AND tid IN ({tids}) GROUP BY cpu")
    return {row["cpu"]: row["calls"] for row in rows}


def states(status):
    return [cpu["state"] for cpu in status["cpus"]]


def test_pause_frees_the_hardware_for_perf(boot):
    assert boot.status("perf-while-recording") != 0
    assert boot.status("perf-while-paused") == 0
    assert boot.status("perf-after-stop") == 0
    assert states(boot.json("paused", status=1)) == ["paused", "paused"]
    assert boot.status("trigger-while-paused") == 1 and "paused" in boot.errors("trigger-while-paused")


def test_hardware_that_another_tool_holds_is_reported_and_taken_when_it_is_free(boot):
    busy = boot.json("busy", status=1)
    assert (busy["state"], states(busy)) == ("busy", ["busy", "busy"])
    assert "another tool" in busy["reason"] and "another tool" in boot.output("resume")
    assert steps_by_cpu(boot, "after-perf") == {0: 300, 1: 300}


def test_a_start_that_fails_silently_is_not_taken_for_recording(boot):
    status = boot.json("silent-failure", status=1)
    assert states(status) == ["failed", "failed"] and "did not start" in status["reason"]


def test_a_cpu_that_was_offline_at_the_start_is_traced_when_it_comes(boot):
    assert "CPU 1: the CPU is offline" in boot.json("one-offline")["reason"]
    assert steps_by_cpu(boot, "late-cpu") == {0: 300, 1: 300}


def test_a_trbe_gives_no_trace_while_offline_and_goes_on_after(boot):
    assert steps_by_cpu(boot, "while-offline", "before-offline") == {0: 300}
    assert boot.backtrail.value(boot.session("while-offline"),
                                "SELECT count(*) FROM gaps WHERE reason = 'damaged'") == 0
    assert "offline" in boot.errors("while-offline")
    assert steps_by_cpu(boot, "trbe-online") == {0: 300, 1: 300}


def test_a_thread_that_stays_on_a_traced_cpu_has_no_gap_for_what_another_cpu_lost(boot):
    for trigger in ("trbe-online", "etr-online"):
        boot.backtrail.run("decode", boot.session(trigger))
        tids = ",".join(boot.output(f"wander-{trigger}").split())
        assert boot.backtrail.sql(boot.session(trigger), f"SELECT * FROM gaps WHERE tid IN ({tids})") == []


def test_an_etr_outlives_the_cpu_that_collects_its_trace(boot):
    assert steps_by_cpu(boot, "collector-offline") == {1: 300}
    assert steps_by_cpu(boot, "etr-online") == {0: 300, 1: 300}
    assert {run.buffer for run in read_runs(boot.backtrail.store / f"{boot.session('etr-online')}.raw")} == {"tmc_etr0"}


def test_a_reload_that_leaves_capture_alone_or_is_refused_keeps_the_rings(boot):
    assert steps_by_cpu(boot, "after-reload", "before-reload") == {0: 300, 1: 300}
    refused = boot.json("refused")
    assert "did you mean 'store'" in refused["config"]["error"]
    assert [cpu["ring_bytes"] for cpu in refused["cpus"]] == [16 * MIB, 16 * MIB]


def test_a_large_etr_ring_is_as_large_as_status_says(boot):
    real = 4 * int(boot.output("large-register"), 16)
    assert real == 32 * MIB
    assert [cpu["ring_bytes"] for cpu in boot.json("large")["cpus"]] == [real, real]


def test_only_the_chosen_cpus_are_traced_and_they_share_the_memory(boot):
    assert [(cpu["cpu"], cpu["ring_bytes"]) for cpu in boot.json("one-cpu")["cpus"]] == [(1, 32 * MIB)]


def test_the_kernel_logs_no_warning(boot):
    assert boot.kernel_complaints == []
