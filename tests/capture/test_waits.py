"""Samples and waits beside trace on the board, across a CPU that goes and comes back."""

import pytest

from support.board import Board
from support.waits import SLEEPY, SleepyRun

pytestmark = pytest.mark.long

SCRIPT = """
remove_worker
start_daemon '{capture: {memory: 1M}, triggers: []}'
taskset 1 ./sleepy >$results/roles &
await grep -q parked $results/roles
echo 0 >/sys/devices/system/cpu/cpu1/online
await status_has '"state":"offline"'
starts=$(log_lines 'sampling 2 CPUs')
echo 1 >/sys/devices/system/cpu/cpu1/online
await log_has_more 'sampling 2 CPUs' $starts
step snapshot backtrail trigger
"""


@pytest.fixture(scope="module", params=["6.12", "6.1"])
def run(request, tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("waits"))
    board.compile("sleepy", SLEEPY, "-fomit-frame-pointer")
    board.run(SCRIPT, "--kernel", request.param)
    assert not board.kernel_complaints and "CRITICAL" not in board.daemon_log
    board.backtrail.run("decode", 1)
    return SleepyRun(board.backtrail, 1, board.read("roles"))


def test_waits_on_arm(run):
    run.check_timers_have_no_waker()
    run.check_a_lock_names_its_waker()
    run.check_one_long_sleep_among_short_ones()
    run.check_a_sleep_that_goes_on()


def test_a_cpu_that_comes_back_erases_no_samples(run):
    rows = run.client.sql(1, "SELECT kind, cpu FROM sources ORDER BY cpu")
    assert [row["cpu"] for row in rows if row["kind"] == "samples"] == [0, 1, 1]
    assert {"trace", "waits"} <= {row["kind"] for row in rows}
    before = run.client.sql(1, "SELECT DISTINCT cpu FROM samples WHERE at_ns <"
                               " (SELECT max(from_ns) FROM sources WHERE kind = 'samples') ORDER BY cpu")
    assert [row["cpu"] for row in before] == [0, 1]
