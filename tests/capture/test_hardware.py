"""Sharing the trace hardware, CPUs that come and go, and rings that cannot be had."""

import pytest

from support.board import Board
from support.programs import TOP
from support.truth import read_runs

pytestmark = pytest.mark.long

MIB = 1 << 20
SCRIPT = """
remove_worker
# Each start of the client writes half a megabyte of trace, which must not push the workload's out.
small='memory: 64M, kernel: false'
all_recording() { status_has '"state":"recording","reason":null,"mode":"trace"'; }
offline() { echo 0 >/sys/devices/system/cpu/cpu$1/online; }
online() { echo 1 >/sys/devices/system/cpu/cpu$1/online; }
record() { perf record -q -N --no-bpf-event -o /tmp/perf.data -e cs_etm//u "$@"; }
snapshot() { step wander-$1 ./wander 300; step $1 backtrail trigger; }
# The socket overflows with notices of another device, and so loses those that the command causes.
lose_notices() {
    kill -STOP $daemon
    for _ in $(seq 600); do echo change >/sys/class/mem/null/uevent; done
    eval "$1"
    kill -CONT $daemon
    sleep 1
}

offline 1
mkdir /tmp/short
SHORTAGES=/tmp/short LD_PRELOAD=$PWD/shortage.so start_daemon "capture: {$small}"
step one-offline backtrail status --json
step wander-before-burst ./wander 300
lose_notices true
step sockets cat /proc/net/netlink
step after-burst backtrail trigger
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
touch /tmp/short/memory
reload_daemon "capture: {memory: 8M}"
rm /tmp/short/memory
step no-memory backtrail status --json
step after-reload backtrail trigger

step wander-before-offline ./wander 300
offline 1
await status_has '"state":"offline"'
step while-offline backtrail trigger
online 1
await all_recording
snapshot trbe-online

offline 1
touch /tmp/short/slow-memory
reload_daemon "capture: {$small, sink: etr}" &
await test -e /tmp/short/waiting
online 1
await all_recording
rm /tmp/short/slow-memory
wait $!
step online-during-reload await all_recording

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

sinks=/sys/bus/event_source/devices/cs_etm/sinks
mount -t tmpfs none $sinks
reload_daemon "capture: {$small}"
starts=$(log_lines 'sampling 2 CPUs')
lose_notices true
step sampling-restarted log_has_more 'sampling 2 CPUs' $starts
lose_notices 'offline 1; online 1'
step unnoticed-cpu await log_has_more 'sampling 2 CPUs' $starts
umount $sinks
echo add >$devices/trbe0/uevent
step driver-loaded await all_recording
step with-driver backtrail status --json
stop_daemon
step perf-after-stop record --per-thread true
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("hardware"))
    board.compile("wander", TOP / "tests/workloads/daemon/wander.c", "-static")
    board.compile("shortage.so", TOP / "tests/faults/shortage.c", "-shared", "-fPIC")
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


def test_a_cpu_that_comes_during_a_reload_is_traced(boot):
    assert boot.status("online-during-reload") == 0


def test_a_burst_of_other_notices_keeps_the_rings(boot):
    assert sum(int(line.split()[8]) for line in boot.output("sockets").splitlines()[1:]) > 0, "nothing was dropped"
    assert steps_by_cpu(boot, "after-burst", "before-burst") == {0: 300}


def test_sampling_starts_anew_only_if_a_lost_notice_mattered(boot):
    assert (boot.status("sampling-restarted"), boot.status("unnoticed-cpu")) == (1, 0)


def test_a_sink_that_appears_switches_from_samples_to_trace(boot):
    assert boot.json("with-driver")["mode"] == "trace"


def test_a_reload_without_memory_keeps_the_rings(boot):
    status = boot.json("no-memory")
    assert "Cannot allocate memory" in status["config"]["error"]
    assert [cpu["ring_bytes"] for cpu in status["cpus"]] == [16 * MIB, 16 * MIB]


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
