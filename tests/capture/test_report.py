"""`doctor --report` on sound hardware, beside a neighbour, and on hardware that is broken in each way."""

import json
import re
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest

from support.board import Board
from support.programs import TOP, Backtrail, build

pytestmark = pytest.mark.long

CHECKS = ["counts", "wrap", "snapshots", "crash", "migration", "idle", "kernel"]
FAULTS = {"atoms": "counts", "wrap": "wrap", "restart": "snapshots", "exceptions": "crash", "context": "migration",
          "idle": "idle", "kernel": "kernel"}
NEIGHBOUR_ADDRESS = 0x5a5a000000
SECRETS = {
    "name": b"quiet-tenant", "path": b"acme-payroll", "symbol": b"price_of_the_merger", "cgroup": b"tenant-4711",
    "code": struct.pack("<3I", 0xd28bd849, 0xf2bcf809, 0xf2dbc849), "host": b"db7.example.org",
    "doctor's cgroup": b"user-alice",
}

PRELUDE = """
report() { name=$1; shift; step $name backtrail doctor --config doctor.yaml --report $results/$name.bundle "$@"; }
allow_scopes() { echo +pids >/sys/fs/cgroup/cgroup.subtree_control; }
echo 'capture: {memory: 8M}' >doctor.yaml
"""

SOUND = PRELUDE + """
state() {
    find /tmp /run /var /sys/fs/cgroup ! -path '/tmp/results/*' | sort
    cat /sys/fs/cgroup/cgroup.subtree_control /proc/sys/kernel/core_pattern /proc/sys/kernel/perf_event_paranoid
    grep -hE 'backtrail|doctor' /proc/[0-9]*/comm || true
}
is_as_before() { state | cmp -s - $results/before.out; }
ulimit -c unlimited
step fresh state
report unscoped --json --check counts
step after-unscoped state

allow_scopes
hostname db7.example.org
mkdir /sys/fs/cgroup/user-alice /sys/fs/cgroup/tenant-4711 acme-payroll
echo $$ >/sys/fs/cgroup/user-alice/cgroup.procs
mv quiet-tenant acme-payroll
tenant() { exec sh -c 'echo $$ >/sys/fs/cgroup/tenant-4711/cgroup.procs && exec "$@"' - "$@"; }
tenant acme-payroll/quiet-tenant &
quiet=$!
step before state
report whole
step after state
kill $quiet

backtrail doctor --config doctor.yaml --report killed.bundle >/dev/null &
await sh -c 'grep -q . /sys/fs/cgroup/user-alice/backtrail-*/cgroup.procs'
kill -9 $!
await is_as_before
step unprivileged /usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups \\
    backtrail doctor --json --report $results/unprivileged.bundle

tenant taskset 2 acme-payroll/quiet-tenant busy &
busy=$!
start_daemon '{capture: {mode: trace, kernel: false, memory: 256K}, history: {max_image_size: 1M}}'
report held --json
step still backtrail status --json
backtrail trigger
await test -e $BACKTRAIL_STORE/1.raw
backtrail pause
report crowded --json --check crash --check idle
kill $busy
"""

BROKEN = PRELUDE + "allow_scopes\n" + "".join(
    f"echo {fault} >/board/host/broken\nreport {fault} --json --check {check}\n" for fault, check in FAULTS.items())

OTHER_SINKS = PRELUDE + """
allow_scopes
report writable --json --check counts --check wrap --check snapshots --check crash --check idle
echo 'capture: {memory: 8M, sink: etr}' >doctor.yaml
report etr --json
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("sound"))
    board.compile("quiet-tenant", TOP / "tests/workloads/daemon/neighbour.c", "-static", "-g0",
                  f"-Wl,-Ttext-segment={NEIGHBOUR_ADDRESS:#x}")
    board.run(SOUND, "--silicon")
    return board


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("broken"))
    board.run(BROKEN)
    return board


@pytest.fixture(scope="module")
def other_sinks(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("sinks"))
    board.run(OTHER_SINKS, "--n2", "--kernel", "newest", "--timestamps", "driver")
    return board


@pytest.fixture
def reader(tmp_path):
    return Backtrail(build("native"), tmp_path / "store")


def results(report):
    return {row["check"]: row["result"] for row in report["checks"]}


def details(report):
    return {row["check"]: row["detail"] for row in report["checks"]}


def stored_report(board, name):
    with closing(sqlite3.connect(board.results / f"{name}.bundle")) as db:
        return json.loads(db.execute("SELECT json FROM report").fetchone()[0])


def unpacked(path):
    """The file's own bytes, free pages included, and those of every zstd frame in any table."""
    with closing(sqlite3.connect(path)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        values = [value for table in tables for row in db.execute(f"SELECT * FROM {table}") for value in row]
    frames = b"".join(value for value in values if isinstance(value, bytes) and value.startswith(b"\x28\xb5\x2f\xfd"))
    texts = "\n".join(value for value in values if isinstance(value, str)).encode()
    return path.read_bytes() + texts + subprocess.run(["zstd", "-d"], input=frames, capture_output=True,
                                                      check=True).stdout


def secrets_in(reader, path):
    contents = unpacked(path)
    found = {name for name, secret in SECRETS.items() if secret in contents}
    if f"{NEIGHBOUR_ADDRESS >> 24:X}" in " ".join(re.findall(r"Addr=0x0*(\w+)", reader.run("packets", path).stdout)):
        found.add("trace")
    return found


def test_every_check_holds_on_sound_hardware(sound):
    text, report = sound.output("whole"), stored_report(sound, "whole")
    assert results(report) == dict.fromkeys(CHECKS, "held")
    assert re.findall(r"^held +(\w+):", text, re.MULTILINE) == CHECKS and "7 held, 0 failed" in text
    assert not sound.kernel_complaints


def test_the_figures_are_those_of_the_model(sound):
    """Before Linux 7.0 it has a timestamp after each branch. Its registers are in tests/board/model."""
    trace = stored_report(sound, "whole")["trace"]
    flow, (unit,) = trace["flow"], trace["units"]
    assert unit["cpus"] == [0, 1] and trace["capture"]["ring_bytes"] == 2 << 20
    assert {"trcidr0": "0x28000c21", "trcdevarch": "0x47705a13", "trbe_align": "0x40"}.items() <= \
        unit["registers"].items()
    assert flow["timestamps_per_branch"] == pytest.approx(1, abs=0.05) and flow["engine"] == "fast"
    assert flow["ring_covers_ns"] * flow["bytes_per_second"] / 1e9 == pytest.approx(2 << 20, rel=0.01)
    assert "means nothing" in trace["overhead"]["meaningless"] and "means nothing" in sound.output("whole")


def test_import_opens_the_file(sound, reader):
    session = reader.import_(sound.results / "whole.bundle")
    assert reader.value(session, "SELECT sum(calls) FROM functions WHERE name GLOB 'leaf?'") == 4000
    assert reader.sql(session, "SELECT comm FROM threads") == [{"comm": "doctor-workload"}]
    assert "7 held" in reader.run("show", session).stdout


def test_the_file_gives_nobody_away(sound, reader, tmp_path):
    sound.backtrail.run("export", 1, "--format", "bundle", "-o", tmp_path / "ordinary.bundle")
    assert secrets_in(reader, tmp_path / "ordinary.bundle") == {*SECRETS, "trace"}
    for name in "whole", "crowded":
        assert stored_report(sound, name)["file"]["trace_of"]
        assert secrets_in(reader, sound.results / f"{name}.bundle") == set()
        with closing(sqlite3.connect(sound.results / f"{name}.bundle")) as db:
            assert db.execute("SELECT kind, path FROM images").fetchall() == [("file", "doctor-workload")]
            assert db.execute("SELECT host, boot_id FROM session").fetchall() == [(None, None)]
            assert db.execute("SELECT count(DISTINCT next_tid) FROM switches").fetchone() == (1,)


def test_without_a_scope_the_file_has_no_trace(sound):
    report = sound.json("unscoped")
    assert results(report) == {"counts": "held"} and "subtree_control" in report["file"]["why_no_trace"]
    with closing(sqlite3.connect(sound.results / "unscoped.bundle")) as db:
        assert not db.execute("SELECT * FROM chunks").fetchall()


def test_nothing_is_left_or_changed(sound):
    """The script has also waited for that after a SIGKILL."""
    assert sound.output("after-unscoped") == sound.output("fresh") and sound.output("after") == sound.output("before")
    assert [path.name for path in sound.backtrail.store.glob("*.raw")] == ["1.raw"]


@pytest.mark.parametrize("step, words", [("held", "backtrail pause"), ("unprivileged", "ermission")])
def test_it_says_why_it_cannot_run(sound, step, words):
    report = sound.json(step, 1)
    assert results(report) == dict.fromkeys(CHECKS, "not checked") and words in details(report)["counts"]
    assert sound.json("still")["recording"]


def test_a_cpu_that_never_idles_is_not_checked(sound):
    report = sound.json("crowded", 1)
    assert results(report) == {"crash": "held", "idle": "not checked"} and "other programs" in details(report)["idle"]


@pytest.mark.parametrize("fault", FAULTS)
def test_each_check_fails_on_its_fault(broken, fault):
    assert results(broken.json(fault, 1)) == {FAULTS[fault]: "failed"}


def test_the_file_has_the_trace_that_failed(broken, reader):
    assert broken.json("wrap", 1)["file"]["trace_of"] == "wrap"
    session = reader.import_(broken.results / "wrap.bundle")
    assert reader.value(session, "SELECT count(*) FROM gaps WHERE reason IN ('damaged', 'mismatch')")


@pytest.mark.parametrize("step, strategy", [("writable", "trbe-writable"), ("etr", "etr")])
def test_the_other_sinks_hold_too(other_sinks, step, strategy):
    report = other_sinks.json(step)
    assert report["trace"]["capture"]["strategy"] == strategy and set(results(report).values()) == {"held"}


def test_sparse_timestamps_are_seen_to_be_so(other_sinks):
    """One in 1,024 instructions, and a step has 26.5 of those to 4.5 branches."""
    flow = other_sinks.json("etr")["trace"]["flow"]
    assert flow["timestamps_per_branch"] == pytest.approx(26.5 / 4.5 / 1024, rel=0.3)
