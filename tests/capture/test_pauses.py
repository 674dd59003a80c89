"""The newest kernel pauses a CPU's trace at the event itself, and never for long in vain."""

import pytest

from support.board import Board
from support.programs import TOP
from support.worker_trace import DECODE_THEN_SNAPSHOT, worker_instructions

pytestmark = pytest.mark.long

# The daemon is stopped while the workload laps the ring, so only the kernel can have kept the event.
SCRIPT = """
taskset -p -c 0 $$ >/dev/null
scope=/sys/fs/cgroup/shop
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir $scope
inside() { sh -c 'echo $$ >$0/cgroup.procs && exec "$@"' $scope "$@"; }
rules() {
    echo "triggers: [{signal: segv}, {function: {image: /tmp/work/overrun, name: mark}, max_overhead: none},
          {name: $1, tracepoint: {name: 'syscalls:sys_enter_getpgid', filter: pid == 4242424}, limit: 1/h}]"
}
number=0
saved() { number=$((number + 1)); await_session $number; step $1 echo $number; }
unattended() {
    kill -STOP $daemon
    step $1-tid inside ./overrun $2 1 1000000
    kill -CONT $daemon
}
incident() { unattended $1 $2; saved $1; }
suppressed() {
    unattended $1-suppressed syscall
    await status_has '"suppressed":1'
    # Under a scope the pause ends only when the scope next runs on that CPU.
    inside ./overrun call 0 0 >/dev/null
    step $1-later-tid inside ./overrun call 0 0
    backtrail trigger >/dev/null
    saved $1-later
}
small='kernel: false, memory: 2M'

start_daemon "{capture: {$small, sink: trbe}, $(rules first)}"
await status_has '"hits":0'
remove_worker
incident crash crash
incident call call
incident syscall syscall
suppressed trbe
inside ./overrun syscall 3000 0 >/dev/null
step storm backtrail status --json

reload_daemon "{capture: {$small, sink: etr}, $(rules second)}"
# The incident alone is shorter than a sync period, and the other CPU overwrites older trace.
taskset -c 1 ./overrun call 0 0 >/dev/null
incident etr syscall

reload_daemon "{capture: {$small, sink: trbe, scope: {cgroup: shop}}, $(rules third)}"
incident scoped syscall
inside ./overrun call 0 0 >/dev/null
suppressed scoped
""" + DECODE_THEN_SNAPSHOT
INCIDENTS = ["crash", "call", "syscall", "etr", "scoped"]


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("pauses"))
    board.compile("overrun", TOP / "tests/workloads/daemon/overrun.c", "-static")
    board.run(SCRIPT, "--kernel", "newest")
    for name in [*INCIDENTS, "trbe-later", "scoped-later", "after-decode"]:
        board.backtrail.run("decode", board.session(name))
    return board


def calls(boot, name, function, of=None):
    return boot.backtrail.value(boot.session(name), f"SELECT count(*) FROM calls WHERE function = '{function}'"
                                                    f" AND tid = {boot.output(f'{of or name}-tid')}")


@pytest.mark.parametrize("name", INCIDENTS)
def test_the_trace_ends_at_the_event(boot, name):
    assert (calls(boot, name, "before"), calls(boot, name, "after")) == (300, 0)
    assert boot.backtrail.sql(boot.session(name), "SELECT * FROM gaps WHERE reason = 'unseen'"
                                                  f" AND tid = {boot.output(f'{name}-tid')}") == []


@pytest.mark.parametrize("name", ["trbe-later", "scoped-later"])
def test_a_suppressed_event_does_not_leave_it_paused(boot, name):
    assert calls(boot, name, "before") == 300


def test_what_ran_during_a_pause_in_vain_is_a_gap(boot):
    assert calls(boot, "scoped-later", "after", of="scoped-suppressed") == 0
    assert boot.backtrail.value(boot.session("scoped-later"), "SELECT count(*) FROM gaps WHERE reason = 'unseen'"
                                                              f" AND tid = {boot.output('scoped-suppressed-tid')}")


def test_a_storm_of_suppressed_events_pauses_rarely(boot):
    status = boot.json("storm")
    assert status["triggers"][2]["suppressed"] > 1000
    assert 4 <= status["cpus"][1]["pauses"] < 15


def test_timestamps_are_sparse(boot):
    assert [cpu["timestamps"] for cpu in boot.json("storm")["cpus"]] == ["sparse", "sparse"]


def test_the_decoder_is_kept_out_of_the_ring(boot):
    assert worker_instructions(boot) < 50_000


def test_the_kernel_logs_no_warning(boot):
    assert boot.kernel_complaints == []
