"""SPE through the real driver, against the board's truth log of it."""

import collections
import re

import pytest

from support.board import Board
from support.spe import WORKLOAD, line_of

KINDS = {"L": "load", "S": "store", "B": "branch", "O": "other"}
ADDRESS_BITS = (1 << 56) - 1


def new_board(directory, script, *options):
    board = Board(directory)
    board.compile("spe", WORKLOAD)
    board.run(f"remove_worker\n{script}", "--spe-truth", board.truth, *options)
    assert board.kernel_complaints == []
    return board


def decoded(board, session):
    board.backtrail.run("decode", session)
    return session


def read_truth(board):
    """For each CPU, in order."""
    truth = collections.defaultdict(list)
    for line in board.truth.read_text().splitlines():
        cpu, tid, pc, kind, operand, events, cycles, source, _ = line.split()
        truth[int(cpu)].append((int(tid), int(pc, 16) & ADDRESS_BITS, KINDS[kind], int(operand, 16) & ADDRESS_BITS,
                                int(events, 16), int(cycles), int(source)))
    return truth


def check_against_truth(board, session, where="true"):
    """Each CPU's operations must be a stretch of its log, without a hole. Returns how many each has."""
    found = collections.defaultdict(list)
    for row in board.backtrail.sql(session, f"""
            SELECT cpu, tid, address & {ADDRESS_BITS}, kind, coalesce(data_address, target, 0) & {ADDRESS_BITS}, events,
                total_cycles, coalesce(data_source, -1) FROM operations WHERE {where}"""):
        found[row["cpu"]].append(tuple(row.values())[1:])
    truth = read_truth(board)
    for cpu, rows in found.items():
        assert any(truth[cpu][at:at + len(rows)] == rows for at, row in enumerate(truth[cpu])
                   if row == rows[0] and truth[cpu][at:at + min(len(rows), 50)] == rows[:50]), f"CPU {cpu}"
    return {cpu: len(rows) for cpu, rows in found.items()}


def spe_status(board, step):
    return next(source for source in board.json(step)["sources"] if source["kind"] == "spe")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    board = new_board(tmp_path_factory.mktemp("planted"), """
        start_daemon 'capture: {kernel: false, memory: 1M, spe: {period: 1024, memory: 32M}}'
        cp spe sharer
        ./spe chase 2000000
        ./spe file 300000
        ./sharer share 300
        ./spe guess 500000
        step all backtrail trigger
        await test -e $BACKTRAIL_STORE/1.raw
        step status backtrail status --json
        backtrail pause
        step paused perf record -q -N --no-bpf-event -o /dev/null -e arm_spe// -C 0 true
        reload_daemon 'capture: {mode: sampled, spe: {period: 256, memory: 256K}}'
        backtrail resume
        taskset 1 ./spe heap 300000 ask
        await test -e $BACKTRAIL_STORE/2.raw
        step wrapped backtrail status --json
        step text backtrail status
    """, "--sink", "trbe", "--v2")
    decoded(board, 1)
    decoded(board, 2)
    return board


def test_every_operation_is_in_the_truth_log(planted):
    assert sum(check_against_truth(planted, 1).values()) > 10000
    assert planted.backtrail.value(1, "SELECT count(*) FROM gaps WHERE source = 'spe'") == 0


def test_trace_samples_and_spe_share_a_session(planted):
    assert {"trace", "samples", "spe"} <= {row["kind"] for row in planted.backtrail.sql(1, "SELECT kind FROM sources")}


def test_a_wrapped_ring_is_kept_whole(planted):
    longest_record = 49
    assert check_against_truth(planted, 2)[0] >= spe_status(planted, "wrapped")["ring_bytes"] // longest_record


def test_the_chase_is_named(planted):
    first = planted.backtrail.json("memory", 1, "--comm", "spe")[0]
    assert (first["function"], first["line"], first["from"][0]["name"]) == ("chase", line_of("the chase"), "DRAM")
    assert [(row["variable"], row["mapping"]) for row in first["data"]] == [
        ("nodes", "/tmp/work/spe"), (None, "/tmp/work/nodes.table")]


def test_the_false_sharing_is_named(planted):
    line = planted.backtrail.json("memory", 1, "--comm", "sharer", "--by", "line")[0]
    stores = {(row["offset"], row["tid"], row["line"]) for row in line["accesses"] if row["kind"] == "store"}
    assert line["variable"] == "tallies" and len({tid for _, tid, _ in stores}) == 2
    assert {(offset, number) for offset, _, number in stores} == {(0, line_of("the count")), (8, line_of("the count"))}


def test_the_random_branch_is_named(planted):
    first = planted.backtrail.json("branches", 1, "--comm", "spe")[0]
    assert (first["function"], first["line"]) == ("guess", line_of("the guess"))
    assert 0.35 < first["taken_share"] < 0.65 and 0.35 < first["mispredicted_share"] < 0.65
    assert first["count"] == pytest.approx(500000, rel=0.3)


def test_status_and_pause(planted):
    calm, hurried = spe_status(planted, "status"), spe_status(planted, "wrapped")
    assert (calm["period"], calm["max_bytes"], calm["collisions"], calm["losses"]) == (1024, 32 << 20, 0, 0)
    assert hurried["collisions"] > 0 and re.search(r"SPE +1 in 256 .* [1-9]\d* collisions", planted.output("text"))
    assert planted.status("paused") == 0


@pytest.mark.long
def test_without_a_trace_unit(tmp_path):
    """A program from Debian that was running first, then filters, hotplug, losses, a scope, and doctor."""
    board = new_board(tmp_path, """
        snapshot() { await test -e "$BACKTRAIL_STORE/$(backtrail trigger "$@").raw"; }
        sqlite3 :memory: 'CREATE TABLE t AS SELECT randomblob(200) AS b FROM generate_series(1, 20000);
            SELECT count(*) FROM t AS x, t AS y WHERE x.b = y.b || x.b' &
        old=$!
        sleep 2
        start_daemon 'capture: {spe: {period: 4096, memory: 1M}}'
        sleep 3
        snapshot --pid $old
        kill $old
        reload_daemon 'capture: {spe: {period: 512, load_filter: true, min_latency: 100, physical_addresses: true}}'
        echo 0 >/sys/devices/system/cpu/cpu1/online
        echo 1 >/sys/devices/system/cpu/cpu1/online
        await status_has '"recording_cpus":2'
        sleep 3  # until the records of that CPU's data mappings begin
        taskset 2 ./spe heap 500000
        snapshot
        echo spe-loss >/board/host/broken
        reload_daemon 'capture: {kernel: false, spe: {period: 1024}}'
        taskset 1 ./spe guess 1000000
        snapshot
        step lossy backtrail status --json
        echo >/board/host/broken
        mkdir -p /tmp/cgroup && mount -t cgroup2 none /sys/fs/cgroup 2>/dev/null || true
        echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
        mkdir /sys/fs/cgroup/held
        reload_daemon 'capture: {scope: {cgroup: /held}, spe: {period: 1024}}'
        ./spe guess 200000
        sh -c 'echo $$ >/sys/fs/cgroup/held/cgroup.procs; exec ./spe chase 500000'
        snapshot
        reload_daemon ''
        step default backtrail status --json
        stop_daemon
        restore_worker
        step held backtrail doctor --json --report held.bundle --check spe-operations
        echo spe-target >/board/host/broken
        step broken backtrail doctor --json --report broken.bundle --check spe-operations
        rmmod arm_spe_pmu
        step absent backtrail doctor --json --root /
    """, "--sink", "none", "--el1")
    backtrail = board.backtrail
    for session in 1, 2, 4:
        assert sum(check_against_truth(board, decoded(board, session)).values()) > 100
    assert {"[heap]", "[stack]"} <= {row["mapping"] for row in backtrail.json("memory", 1, "--by", "data")}
    assert backtrail.sql(2, "SELECT DISTINCT kind, total_cycles >= 100 AS slow FROM operations") == [
        {"kind": "load", "slow": 1}]
    assert backtrail.value(2, "SELECT count(*) FROM operations WHERE function = 'chase' AND mapping NOT NULL") > 500
    for session, has_physical in (1, False), (2, True):
        lines = backtrail.run("export", session, "--format", "spe-records").stdout.splitlines()
        assert any(line.split()[8] != "-" for line in lines) == has_physical
    assert spe_status(board, "lossy")["losses"] > 1
    edges = [row["until_ns"] for row in backtrail.sql(decoded(board, 3), """
        SELECT until_ns FROM gaps WHERE source = 'spe' AND reason = 'truncated' ORDER BY 1""")]
    assert edges and sum(sum(check_against_truth(board, 3, f"at_ns >= {start} AND at_ns < {end}").values())
                         for start, end in zip([-2**62, *edges], [*edges, 2**62])) > 500
    assert "lost records" in backtrail.run("show", 3).stdout
    names = {row["function"] for row in backtrail.sql(4, "SELECT DISTINCT function FROM operations")}
    assert "chase" in names and "guess" not in names
    default = spe_status(board, "default")
    assert 9 < default["ring_bytes"] / 64 * default["period"] / 4e9 < 11
    assert [board.json(step, status)["checks"][0]["result"] for step, status in (("held", 0), ("broken", 1))] == [
        "held", "failed"]
    assert any(row["check"] == "spe" and row["verdict"] == "warning" for row in board.json("absent", 1)["findings"])
