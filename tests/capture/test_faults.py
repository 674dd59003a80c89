"""Power cuts, a clock that steps back, and many CPUs."""

import subprocess
import time

import pytest

from support import store_audit
from support.board import Board
from support.daemon import eventually
from support.programs import TOP

pytestmark = pytest.mark.long
STEPS = 300
CUTS = 5
ON_DISK = """
export BACKTRAIL_STORE=/disk/store
[ ! -d $BACKTRAIL_STORE ] || save_store found
# Only the workload is traced, which keeps the sessions small and the worker quick.
taskset -p 2 $$ >/dev/null
start_daemon 'capture: {memory: 4M, kernel: false, cpus: 0}'
"""
TRIGGER_FOREVER = """
while :; do
    tids=$(taskset 1 ./wander 300)
    echo >>/share/begun
    session=$(backtrail trigger)
    echo $session $tids >>/share/reported
done
"""
RECOVER = """
for raw in $BACKTRAIL_STORE/*.raw; do await_session "$(basename "$raw" .raw)"; done
step last backtrail trigger --wait
"""


def new_board(directory):
    board = Board(directory)
    board.compile("wander", TOP / "tests/workloads/daemon/wander.c", "-static")
    return board


def steps_by_cpu(backtrail, session, tids):
    rows = backtrail.sql(session, "SELECT cpu, count(*) AS calls FROM calls"
                                  f" WHERE function = 'step' AND tid IN ({','.join(tids)}) GROUP BY cpu")
    return {row["cpu"]: row["calls"] for row in rows}


def cut_the_power(board, disk, progress):
    """Just after the first trigger returns, or this far into the second. Returns each saved session's thread ids."""
    reported = board.share / "reported"

    def await_lines(path, count):
        eventually(lambda: path.exists() and path.read_text().count("\n") >= count or running.poll() is not None, 3000)
        assert running.poll() is None
        return time.monotonic()

    with subprocess.Popen(board.command(ON_DISK + TRIGGER_FOREVER, "--disk", disk)) as running:
        try:
            begun = await_lines(board.share / "begun", 1)
            duration = await_lines(reported, 1) - begun
            if progress:
                await_lines(board.share / "begun", 2)
                time.sleep(progress * duration)
        finally:
            running.terminate()
    board.unpack_stores()
    return {int(session): tids for session, *tids in map(str.split, reported.read_text().splitlines()) if tids}


def test_a_power_cut_loses_no_session_that_was_reported_as_saved(tmp_path):
    disk, saved = tmp_path / "disk", {}
    subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", disk, "512M"], check=True, stdout=subprocess.DEVNULL)

    def assert_all_found(board):
        found = board.store("found")
        assert set(saved) <= set(store_audit.sessions_in(found.store))
        store_audit.assert_all_whole(found.store)

    for cut in range(CUTS):
        board = new_board(tmp_path / str(cut))
        reported = cut_the_power(board, disk, cut / CUTS)
        if saved:
            assert_all_found(board)
            assert min(reported) > max(saved)
        saved.update(reported)
    board = new_board(tmp_path / "recovery")
    board.run(ON_DISK + RECOVER, "--disk", disk)
    assert_all_found(board)
    assert board.session("last") > max(saved) and store_audit.undecoded_in(board.backtrail.store) == []
    assert [name for name in store_audit.litter_in(board.backtrail.store) if not name.startswith("images/")
            or "draft" in name] == []
    for session, tids in saved.items():
        assert steps_by_cpu(board.backtrail, session, tids) == {0: STEPS}
    print(f"{CUTS} cuts, {len(saved)} sessions")


def test_a_clock_that_steps_back_changes_only_the_dates(tmp_path):
    board = new_board(tmp_path)
    board.run("""
        remove_worker
        settings='{capture: {memory: 64M, kernel: false}, store: {max_age: 1h}}'
        date -s '2031-06-01 12:00:00'
        cp wander fresh
        start_daemon "$settings"
        step wander-before ./wander 300
        step before backtrail trigger
        step wander-across ./wander 300
        date -s '2030-06-01 12:00:00'
        step wander-after ./fresh 300
        step after backtrail trigger
        stop_daemon
        start_daemon "$settings"
        step wander-restarted ./wander 300 asked
        await_session 3
        step list backtrail list --json
    """)
    assert [(row["id"], row["time"][:4]) for row in board.json("list")] == [(1, "2031"), (2, "2030"), (3, "2030")]
    for session, run in [(1, "before"), (2, "across"), (2, "after"), (3, "restarted")]:
        board.backtrail.run("decode", session)
        assert steps_by_cpu(board.backtrail, session, board.output(f"wander-{run}").split()) == {0: STEPS, 1: STEPS}
        assert board.backtrail.sql(session, "SELECT id FROM calls WHERE duration_ns NOT BETWEEN 0 AND 600e9") == []
    assert board.backtrail.value("last", "SELECT reason FROM triggers") == "asked"


def test_sixteen_cpus(tmp_path):
    board = new_board(tmp_path)
    board.run("""
        remove_worker
        dmesg -c >/dev/null # on a host with fewer cores, booting stalls
        start_daemon
        for sink in trbe etr; do
            reload_daemon "capture: {memory: 256M, kernel: false, sink: $sink}"
            step status-$sink backtrail status --json
            step wander-$sink ./wander 300
            step $sink backtrail trigger
        done
    """, "--cpus", 16, "--append", "nosoftlockup", timeout=1500)
    for sink in ("trbe", "etr"):
        assert [cpu["state"] for cpu in board.json(f"status-{sink}")["cpus"]] == ["recording"] * 16
        board.backtrail.run("decode", board.session(sink))
        assert steps_by_cpu(board.backtrail, board.session(sink), board.output(f"wander-{sink}").split()) == \
            dict.fromkeys(range(16), STEPS)
    assert board.kernel_complaints == []
