"""gdb on crashes that the daemon recorded and systemd-coredump kept, against the board's truth log."""

import re
import subprocess

import pytest

from support.board import Board
from support.gdb import debug, functions, line_of, value, walk
from support.programs import TOP

pytestmark = pytest.mark.long

SOURCE = TOP / "tests/workloads/gdb/ledger.c"
WHOLE, CUT, KERNEL = 1, 2, 3
STEPS = 4000
PPOLL = 73  # the system call of pause()
# Not in the guest's root, where it would take the cores of every other test.
FETCH = """
. "$0"/debian/releases.sh
cd "$1" && use_apt "$1" "${BOARD_RELEASE:-$pinned_release}" arm64 && apt_get download systemd-coredump
unpack systemd-coredump_*.deb "$2"
"""
SCRIPT = """
remove_worker
# Each deep sleep would write the truth log.
for state in /sys/devices/system/cpu/cpu*/cpuidle/state1; do echo 1 >$state/disable; done
cp -a coredump/lib/systemd/* /lib/systemd
cp coredump/usr/lib/sysusers.d/* /usr/lib/sysusers.d
systemd-sysusers
mkdir -p /var/lib/systemd/coredump
systemctl daemon-reload
systemctl start systemd-journald systemd-coredump.socket
sed -n 's/^kernel.core_pattern=//p' coredump/usr/lib/sysctl.d/* >/proc/sys/kernel/core_pattern
echo 16 >/proc/sys/kernel/core_pipe_limit
mkdir /sys/fs/cgroup/ledger
scope='scope: {cgroup: /ledger}'
rules='limits: {overall: none}, triggers: {name: crash, limit: none, signal: segv, process: ledger}'
crash() {
    session=$1
    shift
    await status_has '"images_pending":0'
    await status_has '"scope_cgroup":"'
    sh -c 'echo $$ >/sys/fs/cgroup/ledger/cgroup.procs && exec ./ledger "$@"' sh "$@" || true
    await test -e $BACKTRAIL_STORE/$session.failed
}
start_daemon "{capture: {$scope, memory: 16M, kernel: false}, $rules}"
: >/share/truth
crash 1
cp /share/truth $results/truth
crash 2 3000000
stop_daemon
start_daemon "{capture: {$scope, memory: 64M, kernel: true}, $rules}"
crash 3
await sh -c '[ "$(ls /var/lib/systemd/coredump/*.zst | wc -l)" = 3 ]'
cp -r /var/lib/systemd/coredump $results/cores
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("gdb"))
    (board.files / "coredump").mkdir()
    subprocess.run(["bash", "-ec", FETCH, TOP, tmp_path_factory.mktemp("apt"), board.files / "coredump"], check=True)
    board.compile("ledger", SOURCE, "-O0", "-mbranch-protection=standard")
    for name in "liba", "libb":
        board.compile(f"{name}.so", TOP / f"tests/board/workloads/{name}.c", "-shared", "-fPIC")
    board.run(SCRIPT, "--systemd", "--silicon", "--timestamps", 64, "--sink", "trbe", "--truth", board.truth,
              "--truth-tail", 200_000)
    board.truth.unlink()
    return board


@pytest.fixture(scope="module")
def backtrail(boot):
    backtrail = boot.backtrail
    backtrail.environment["BACKTRAIL_CORES"] = str(boot.results / "cores")
    for session in WHOLE, CUT, KERNEL:
        backtrail.run("decode", session)
    return backtrail


def test_each_step_back_from_the_crash_is_in_the_truth_log(boot, backtrail):
    tid = backtrail.value(WHOLE, "SELECT tid FROM triggers")
    rows = [line.split() for line in boot.read("truth").replace("\0", "").splitlines()]
    ranges = sorted((row for row in rows if len(row) == 7 and row[1:3] == ["0", str(tid)]), key=lambda row: int(row[6]))
    truth = [address for row in ranges for address in range(int(row[3], 16), int(row[4], 16), 4)]
    fault, *stops = walk(backtrail, WHOLE, command="reverse-stepi", limit=STEPS + 1)

    assert [stack[0] for stack in stops][::-1] == truth[-STEPS:] and fault[0] == truth[-1] + 4
    assert {tuple(stack[-3:]) for stack in stops} == {tuple(stops[0][-3:])}  # always out to _start


def test_the_crash_has_the_values_of_its_core(boot, backtrail):
    start, stack, pointer, _, amount, registers, _, gone = debug(
        backtrail, WHOLE, "backtrace", "print account", "up", "print amount", "thread apply all print $x8",
        "reverse-stepi", "print account")
    pid = backtrail.value(WHOLE, "SELECT pid FROM triggers")

    assert f".{pid}." in backtrail.json("show", WHOLE)["core"] in start
    assert f"ledger.c:{line_of(SOURCE, 'faults')}" in start and "read of unmapped memory" in start
    assert functions(stack) == ["deposit", "serve", "main"] and "deposit (amount=4242)" in stack
    assert (value(pointer), value(amount)) == ("(int * volatile) 0x0", "4242")
    assert registers.count(f"= {PPOLL}\n") + registers.endswith(f"= {PPOLL}") == 2
    assert gone.startswith("Cannot access memory")


def test_stepping_back_from_the_core_stays_in_the_frame(backtrail):
    *_, stack = debug(backtrail, WHOLE, "up", "reverse-finish", "backtrace")
    assert functions(stack) == ["main"]
    _, *stops = debug(backtrail, WHOLE, "reverse-finish", *["reverse-next"] * 6)
    lines = [int(stop.splitlines()[-1].split()[0]) for stop in stops]
    assert {line_of(SOURCE, "added") - back for back in range(3)} <= set(lines)  # over two calls that bind lazily
    assert lines == sorted(lines, reverse=True) and not any(" from " in stop for stop in stops)


def test_a_breakpoint_finds_the_thread_that_closed_the_account(backtrail):
    *_, hit, stacks = debug(backtrail, WHOLE, "break close_account", "reverse-continue", "thread apply all backtrace")
    threads = [functions(part) for part in re.split(r"(?m)^Thread \d+ ", stacks)[1:]]

    assert "hit Breakpoint 1, close_account" in hit and len(threads) == 3
    assert "corrupt" not in stacks
    assert sum(names[:2] == ["close_account", "closer"] for names in threads) == 1
    assert sum(names[-2:] == ["serve", "main"] and "deposit" not in names for names in threads) == 1


def test_two_libraries_at_one_address_each_have_their_names(backtrail):
    *_, second, _, first, _, again, _, returned = debug(
        backtrail, WHOLE, "set breakpoint pending on", "break a_step", "break b_step",
        *["reverse-continue", "backtrace"] * 2, "continue", "backtrace", "finish", "backtrace")

    assert functions(first) == ["a_step", "use_library", "main"]
    assert functions(second) == functions(again) == ["b_step", "use_library", "main"]
    assert functions(returned) == ["use_library", "main"]


def test_the_program_before_the_exec_is_there_only_until_then(backtrail):
    *_, after, _, before = debug(backtrail, WHOLE, "reverse-stepi", "x/s 0x400000", "reverse-continue", "x/s 0x400000")
    assert "Cannot access memory" in after and "ELF" in before


def test_a_plt_entry_has_a_frame_and_next_passes_over_it(backtrail):
    *_, stack, _, _, line = debug(backtrail, WHOLE, "break 'usleep@plt'", "reverse-continue", "backtrace", "delete",
                                  "reverse-finish", "next")
    assert functions(stack) == ["usleep@plt", "serve", "main"] and line.startswith(f"{line_of(SOURCE, 'added')}\t")


def test_a_handler_stands_on_the_code_that_it_interrupted(backtrail):
    *_, stack = debug(backtrail, WHOLE, "break on_signal", "reverse-continue", "backtrace")
    assert functions(stack)[0] == "on_signal" and functions(stack)[-2:] == ["raise", "main"]


def test_callers_older_than_the_ring_come_from_the_stack(backtrail):
    _, _, _, stack, _, *edges = debug(backtrail, CUT, "break spin", "reverse-continue", "backtrace", "delete",
                                      *["reverse-continue"] * 8)

    assert functions(stack) == ["spin", "serve", "main"]
    assert "older trace was overwritten" in edges[-1]


def test_the_kernel_has_names_and_stands_on_the_program(backtrail):
    *_, stack = debug(backtrail, KERNEL, "break __arm64_sys_clock_nanosleep", "reverse-continue", "backtrace",
                      options=["--kernel"])
    names = functions(stack)

    assert names[0] == "__arm64_sys_clock_nanosleep" and names[-3:] == ["usleep", "serve", "main"]
    assert all(stack[0] < 1 << 48 for stack in walk(backtrail, KERNEL, command="reverse-stepi", limit=200))
