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
# Not in the guest's root, where it would take the cores of every other test.
FETCH = """
. "$0"/debian/releases.sh
cd "$1" && use_apt "$1" "${BOARD_RELEASE:-$pinned_release}" arm64 && apt_get download systemd-coredump
unpack systemd-coredump_*.deb "$2"
"""
SCRIPT = """
remove_worker
cp -a coredump/lib/systemd/* /lib/systemd
cp coredump/usr/lib/sysusers.d/* /usr/lib/sysusers.d
systemd-sysusers
mkdir -p /var/lib/systemd/coredump
systemctl daemon-reload
systemctl start systemd-journald systemd-coredump.socket
sed -n 's/^kernel.core_pattern=//p' coredump/usr/lib/sysctl.d/* >/proc/sys/kernel/core_pattern
echo 16 >/proc/sys/kernel/core_pipe_limit
rules='limits: {overall: none}, triggers: {name: crash, limit: none, signal: segv, process: ledger}'
crash() {
    session=$1
    shift
    await status_has '"images_pending":0'
    ./ledger "$@" || true
    await test -e $BACKTRAIL_STORE/$session.failed
}
start_daemon "{capture: {memory: 4M, kernel: false}, $rules}"
: >/share/truth
crash 1
cp /share/truth $results/truth
crash 2 3000000
stop_daemon
start_daemon "{capture: {memory: 16M, kernel: true}, $rules}"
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
    board.run(SCRIPT, "--systemd", "--silicon", "--sink", "etr", "--truth", board.truth, "--truth-tail", 200_000)
    return board


@pytest.fixture(scope="module")
def backtrail(boot):
    backtrail = boot.backtrail
    backtrail.environment["BACKTRAIL_CORES"] = str(boot.results / "cores")
    for session in WHOLE, CUT, KERNEL:
        backtrail.run("decode", session)
    return backtrail


def test_x(backtrail):
    pass
