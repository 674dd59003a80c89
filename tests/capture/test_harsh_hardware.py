"""What the board's gentle hardware never does: deep idle, a refused pointer, FIFO overflow and signed returns."""

import pytest

from support.board import Board
from support.programs import TOP
from support.thread_stacks import SOURCE, by_role, check_frames, read_threads
from support.truth import match_backwards, read_truth, user_ranges

pytestmark = pytest.mark.long

FEW, MANY = 300, 30_000
# Only MANY steps write so much in one go.
OVERFLOW_BYTES = 400_000

# Linux 6.12 does not restore a TRBE. Only CPU 1 is traced, and the script keeps off it.
SCRIPT = f"""
remove_worker
taskset -p -c 0 $$ >/dev/null
capture='cpus: 1, memory: 8M, kernel: false'
sessions=0
saved() {{ await test -e $BACKTRAIL_STORE/$((sessions += 1)).failed; echo $sessions >$results/$1.session; }}
wander() {{ step $1 taskset -c 1 ./wander $2 $1; saved $1; }}
after_a_nap() {{
    naps=/sys/devices/system/cpu/cpu1/cpuidle/state1/usage
    step $1-status backtrail status --json
    before=$(cat $naps)
    for _ in 1 2 3 4 5; do taskset -c 1 sleep 0.1; done
    echo $(($(cat $naps) - before)) >$results/$1.naps
    wander $1 {FEW}
}}

start_daemon "capture: {{$capture}}"
after_a_nap awake
wander overflow {MANY}
mkfifo silence
./threads read >/dev/null <>silence || true
saved crash
echo alignment >/board/host/broken
wander before-refusal {FEW}
wander refused {FEW}
echo >/board/host/broken
stop_daemon

start_daemon "capture: {{$capture, keep_awake: false}}"
sleep 1
after_a_nap asleep
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("harsh"))
    signed = "-mbranch-protection=pac-ret+leaf"
    board.compile("wander", TOP / "tests/workloads/daemon/wander.c", signed, "-static", "-Wl,-Ttext-segment=0x10000000")
    board.compile("threads", SOURCE, signed, "-O2", "-fomit-frame-pointer")
    board.run(SCRIPT, "--kernel", "6.12", "--silicon", "--sink", "trbe", "--overflow", OVERFLOW_BYTES,
              "--truth", board.truth)
    return board


def decoded(boot, name):
    session = int(boot.read(f"{name}.session"))
    boot.backtrail.run("decode", session)
    return session


def steps(boot, session, name):
    return boot.backtrail.value(session, "SELECT count(*) FROM calls WHERE function = 'step'"
                                         f" AND tid = {int(boot.output(name))}")


def gaps(boot, session, name):
    rows = boot.backtrail.sql(session, f"SELECT reason FROM gaps WHERE tid = {int(boot.output(name))}")
    return [row["reason"] for row in rows]


def test_by_default_the_trace_is_whole_after_an_idle_time(boot):
    session = decoded(boot, "awake")
    assert boot.json("awake-status")["keeps_awake"] and int(boot.read("awake.naps")) == 0
    assert steps(boot, session, "awake") == FEW


def test_a_trbe_that_was_lost_in_deep_idle_is_not_taken_for_an_idle_cpu(boot):
    session, status = decoded(boot, "asleep"), boot.json("asleep-status")
    assert not status["keeps_awake"] and status["warnings"] and int(boot.read("asleep.naps")) > 0
    assert steps(boot, session, "asleep") == 0
    assert "CPU 1 ran threads and gave no trace" in boot.backtrail.run("show", session).stdout


def test_a_trbe_that_refuses_to_restart_where_it_stopped_loses_nothing_in_silence(boot):
    session = decoded(boot, "refused")
    assert steps(boot, session, "refused") == FEW or gaps(boot, session, "refused") or \
        "no trace: tracing stopped as soon as it was started" in boot.backtrail.run("show", session).stdout


def test_an_overflow_is_a_gap_between_ranges_that_ran(boot):
    session, tid = decoded(boot, "overflow"), int(boot.output("overflow"))
    truth = [line for spell in read_truth(boot.truth)[1] for line in spell.text.splitlines(True)
             if line.startswith(f"{tid} ")]
    own = [line for line in user_ranges(boot.backtrail, session)[1] if line.startswith(f"{tid} ")]
    _, *breaks = match_backwards(own, "\n" + "".join(truth))
    assert 0 < len(breaks) <= gaps(boot, session, "overflow").count("overflow")
    assert 0.9 * MANY < steps(boot, session, "overflow") < MANY


def test_stacks_are_unwound_through_signed_return_addresses(boot):
    check_frames(by_role(read_threads(boot.backtrail, decoded(boot, "crash"))))


def test_the_kernel_logs_no_warning(boot):
    assert boot.kernel_complaints == []
