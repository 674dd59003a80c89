"""Bundles of one process. Whatever belongs to another has the word SECRET in it."""

import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from struct import pack

import pytest

from support import scene
from support.daemon import eventually
from support.daemon_fixtures import compile_workload
from support.extracts import ANOTHER_TID, SECRET, answer, extract, inflate, rows, unpacked
from support.generated import compile_static, generate, path_hash, random_trace, ranges_of
from support.perf_data import OVERWRITE, RAW, SYNC, TID, Recording, framed, unit
from support.programs import TOP
from support.spe import Operation, SpeRecording, random_operations

OTHER, OTHER_CODE = 2000, 0x7A5C0000
TRACE_ON, NO_PACKET = b"\x04", b"\x84"


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    directory = tmp_path_factory.mktemp("other")
    compile_static([TOP / "tests/workloads/views/server.c"], directory / "symfs/program", f"-Drehash={SECRET}",
                   f"-Wl,-Ttext-segment={OTHER_CODE:#x}")
    traced = generate(directory, 300, options=f"ts=50,sync=256,cid={OTHER}")
    (traced.symfs / SECRET).symlink_to("program")
    return traced


def take_turns(*traces):
    """As a unit that traces user space sees them on one CPU."""
    turns = zip_longest(*(trace.split(SYNC)[1:] for trace in traces))
    return b"".join(SYNC + part + TRACE_ON for parts in turns for part in parts if part)


def load(backtrail, own, other, trace, flags=RAW, configure=0):
    symfs = backtrail.store.parent / "symfs"
    symfs.mkdir(exist_ok=True)
    for name, traced in ("program", own), (SECRET, other):
        (symfs / name).write_bytes((traced.symfs / "program").read_bytes())
    recording, registers = Recording(), unit()
    registers[3] |= configure
    recording.info(registers)
    recording.program(symfs / "program")
    recording.program(symfs / SECRET, f"/{SECRET}", OTHER, comm=SECRET.encode())
    recording.run(trace if flags & RAW else framed(trace, 0x10), flags=flags)
    path = backtrail.store.parent / f"{SECRET}.data"
    path.write_bytes(recording.as_file())
    return backtrail.import_(path, "--symfs", symfs)


def amend_raw(backtrail, session, script):
    path = backtrail.store / f"{session}.raw"
    path.chmod(0o644)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize("flags, rounds", [(RAW, 6000), (0, 6000), pytest.param(0, 60000, marks=pytest.mark.long)],
                         ids=["trbe", "etr", "many-chunks"])
def test_the_path_is_the_generators_and_the_neighbour_is_nowhere(backtrail, other, flags, rounds):
    own = random_trace(1, rounds, options="ts=50,sync=1024")
    session = load(backtrail, own, other, take_turns(own.trace.read_bytes(), other.trace.read_bytes()), flags)
    amend_raw(backtrail, session, f"""
        INSERT INTO notes(text) VALUES ('{SECRET}'); INSERT INTO scope VALUES ('/{SECRET}', 0);
        INSERT INTO triggers(rule, reason, tid, pid, function) VALUES ('{SECRET}', '{SECRET}', 2000, 2000, '{SECRET}');
        INSERT INTO branch_lists(atoms) VALUES (CAST('{SECRET}' AS BLOB));
        INSERT INTO changes(kind, pid, text) VALUES (99, {TID}, '{SECRET}')""")
    whole, bundle = backtrail.store.parent / "whole", extract(backtrail, session, TID)
    backtrail.run("export", session, "--format", "bundle", "-o", whole)
    other_tid = pack("<I", OTHER)

    assert SECRET.encode() in unpacked(whole) and SECRET.encode() not in unpacked(bundle)
    for path, is_there in (whole, True), (bundle, False):
        assert (f"0x{OTHER_CODE:016x}"[:-4] in backtrail.run("packets", path).stdout.lower()) == is_there
        trace = inflate([data for (data,) in rows(path, "SELECT data FROM chunks")])
        assert not flags or (other_tid in trace) == is_there
    for engine in "fast", "opencsd":
        backtrail.run("decode", bundle, "--engine", engine)
        assert path_hash(ranges_of(backtrail, bundle)) == own.path_hash
    assert backtrail.sql(bundle, "SELECT tid, instructions FROM threads") == [
        {"tid": TID, "instructions": own.instructions}]
    assert path_hash(ranges_of(backtrail, extract(backtrail, session, OTHER))) == other.path_hash


@pytest.mark.parametrize("loss, reason", [(scene.OVERFLOW, "overflow"), (NO_PACKET, "damaged")])
@pytest.mark.parametrize("victim", [0, 1], ids=["own", "other"])
def test_a_loss_stays_a_gap_and_costs_no_more_of_the_path(backtrail, other, loss, reason, victim):
    own = scene.run_of(TID)
    traces = [own.trace.read_bytes(), other.trace.read_bytes()]
    parts = traces[victim].split(SYNC)
    traces[victim] = SYNC.join([*parts[:3], parts[3] + loss, *parts[5:]])
    session = load(backtrail, own, other, take_turns(*traces))
    bundle = extract(backtrail, session, TID)
    expected = [line for line in ranges_of(backtrail, session) if int(line.split()[0], 16) < OTHER_CODE]

    assert ranges_of(backtrail, bundle) == expected
    assert (path_hash(expected) == own.path_hash) == bool(victim)
    assert {"reason": reason} in backtrail.sql(bundle, "SELECT reason FROM gaps")
    gaps = [answer(backtrail, each, TID, "reason, at_instruction", "gaps") for each in (bundle, session)]
    assert gaps[0] == gaps[1]


def test_a_child_that_did_not_exec_has_its_parents_code_and_not_its_name(backtrail, tmp_path):
    own, recording = scene.run_of(TID), Recording()
    recording.info(unit())
    recording.program(scene.program(), tid=OTHER, comm=SECRET.encode())
    recording.event(7, pack("<4iQ", TID, OTHER, TID, OTHER, 0))
    recording.event(3, pack("<ii8s", TID, TID, b"child"))
    recording.run(own.trace.read_bytes())
    (tmp_path / "perf.data").write_bytes(recording.as_file())
    bundle = extract(backtrail, backtrail.import_(tmp_path / "perf.data", "--symfs", own.symfs), TID)

    assert path_hash(ranges_of(backtrail, bundle)) == own.path_hash
    assert backtrail.value(bundle, "SELECT comm FROM threads") == "child" and SECRET.encode() not in unpacked(bundle)


def test_a_parent_whose_fork_is_older_than_the_recording_stays_out(backtrail, traces):
    """perf's child waits in perf's own program until the recording has begun."""
    session = backtrail.import_(traces / "spe/board/branches.data")
    assert backtrail.value(session, "SELECT count(*) FROM mappings WHERE pid = 193 AND path = '/usr/bin/perf'")
    contents = unpacked(extract(backtrail, session, 193))
    assert b"/usr/bin/perf" not in contents and b"perf-exec" not in contents


@pytest.mark.parametrize("reason, kept", [
    (f"oom:mark_victim pid=4711 comm={SECRET}, in recorded (pid 230)", "oom:mark_victim [withheld]"),
    (f"deploy: SIGTERM sent to recorded (pid 230) while {SECRET} (pid 7) ran",
     "deploy: SIGTERM sent to recorded (pid 230) [withheld]")])
def test_the_reason_tells_of_no_other_process(backtrail, reason, kept):
    scene.load_recorded(backtrail)
    amend_raw(backtrail, 1, f"UPDATE triggers SET reason = '{reason}'")
    bundle = extract(backtrail, 1, backtrail.value(1, "SELECT pid FROM triggers"))
    assert backtrail.value(bundle, "SELECT reason FROM triggers") == kept
    assert rows(bundle, f"SELECT * FROM changes WHERE parent_pid > 0 AND parent_pid NOT IN (pid, {ANOTHER_TID})") == []


def test_of_two_processes_with_one_pid_only_the_later_goes_in(backtrail, tmp_path):
    recording = SpeRecording()
    recording.program(scene.program(), f"/{SECRET}", comm=SECRET.encode())
    recording.event(4, pack("<4iQ", TID, 1, TID, 1, 0))
    recording.event(7, pack("<4iQ", TID, 1, TID, 1, 0))
    recording.program(scene.program())
    recording.operations([Operation(0x400000, ticks=1500), Operation(0x400004, ticks=9000)])
    (tmp_path / "perf.data").write_bytes(recording.as_file())
    session = backtrail.import_(tmp_path / "perf.data")
    bundle = extract(backtrail, session, TID)

    assert len(backtrail.sql(session, "SELECT * FROM operations")) == 2
    assert len(backtrail.sql(bundle, "SELECT * FROM operations")) == 1
    assert SECRET.encode() not in unpacked(bundle)


@pytest.mark.parametrize("flags", [0, OVERWRITE])
def test_records_of_spe(backtrail, tmp_path, flags):
    kernel_pc, other_data = 1 << 62 | 0xFF_8000_5A5A_5A58, 0x5EC2_E75E_C2E7
    recording = SpeRecording()
    recording.program(scene.program())
    recording.program(scene.program(), f"/{SECRET}", OTHER, comm=SECRET.encode())
    recording.data_map(0x7000_0000, 4096, "/table")
    operations = [replace(operation, source=9, operand=0x7000_0000 + number) if number % 3 == 0
                  else replace(operation, tid=OTHER, kind="load", operand=other_data) if number % 3 == 1
                  else replace(operation, pc=kernel_pc)
                  for number, operation in enumerate(random_operations(1, 300, 0x400000))]
    recording.run(b"".join(operation.encode() for operation in operations), flags=flags)
    (tmp_path / "perf.data").write_bytes(recording.as_file())
    session = backtrail.import_(tmp_path / "perf.data")
    alone, with_kernel = extract(backtrail, session, TID), extract(backtrail, session, TID, "--kernel")
    columns = "address, kind, events, total_cycles, issue_cycles, data_address, target, data_source, weight"
    expected = answer(backtrail, session, TID, columns, "operations")

    assert len(expected) >= 198
    assert answer(backtrail, with_kernel, TID, columns, "operations") == expected
    assert answer(backtrail, alone, TID, columns, "operations") == [
        row for row in expected if 0 < int(str(row["address"]), 0) < 2**48]
    assert "/table" in backtrail.run("memory", alone, "--by", "data").stdout
    for planted in SECRET.encode(), pack("<Q", other_data):
        assert planted not in unpacked(with_kernel)
    assert pack("<Q", kernel_pc)[:7] in unpacked(with_kernel) and pack("<Q", kernel_pc)[:7] not in unpacked(alone)


def test_a_session_that_the_board_recorded(backtrail, tmp_path):
    scene.load_recorded(backtrail)
    pid = backtrail.value(1, "SELECT pid FROM triggers")
    bundle = extract(backtrail, 1, pid)
    columns = "function, depth, instructions, start_ns, duration_ns, on_cpu_ns"
    own_code = "function IN ('outer', 'leaf')"
    calls = answer(backtrail, bundle, pid, columns, "calls", own_code)

    assert len(calls) == 80 and calls == answer(backtrail, 1, pid, columns, "calls", own_code)
    assert backtrail.json("show", bundle)["triggers"] == backtrail.json("show", 1)["triggers"]
    for name in b"busybox", b"backtraild", b"kworker":
        assert name in unpacked(tmp_path / "traced") and name not in unpacked(bundle)


def test_samples_waits_and_stacks_of_a_child_of_the_neighbour(daemon, open_path):
    parent = compile_workload("confidant.c", open_path / SECRET, "-DWORK=1000000")
    child = compile_workload("asker.c", open_path / f"a{open_path.name[-8:]}", "-DWORK=1000000")
    daemon.start(capture={"mode": "sampled", "frequency": 997}, history={"max_image_size": "4M", "max_jit_size": 0},
                 triggers={"signal": "SIGSEGV", "process": child.name})
    subprocess.run([parent, child], check=True)
    client, pid = daemon.backtrail, daemon.triggers(eventually(daemon.sessions)[0])[0]["pid"]
    alone, with_kernel = extract(client, 1, pid), extract(client, 1, pid, "--kernel")
    own_program = "';' || stack || ';' LIKE '%;ask;%'"

    for relation, columns, where in (("samples", "at_ns, cpu, stack", own_program),
                                     ("waits", "from_ns, until_ns, stack", own_program),
                                     ("stacks", "depth, function, line", "1")):
        assert answer(client, with_kernel, pid, columns, relation, where) == answer(
            client, 1, pid, columns, relation, where)
    assert answer(client, alone, pid, "at_ns", "samples", "function = 'ponder'")
    assert answer(client, alone, pid, "at_ns", "samples") == answer(client, 1, pid, "at_ns", "samples")
    assert client.json("stack", alone)[0]["function"] == "give_up"
    assert {row["pid"] for row in client.sql(alone, "SELECT pid FROM threads")} == {pid}
    assert SECRET.encode() not in unpacked(with_kernel) and b"__schedule" not in unpacked(alone)
    tids = {row["tid"] for row in client.sql(1, f"SELECT tid FROM threads WHERE pid = {pid}")}
    seen = client.sql(alone, "SELECT prev_tid AS tid FROM switches UNION SELECT next_tid FROM switches"
                             " UNION SELECT waker_tid FROM waits")
    assert {row["tid"] for row in seen} - tids - {0, None} == {ANOTHER_TID}
    assert "without --kernel" in client.run("export", alone, "-f", "bundle", "--pid", pid, "--kernel",
                                            "-o", open_path / "again", status=1).stderr

    parent_pid = rows(client.store / "1.raw", f"SELECT parent_pid FROM changes WHERE kind = 1 AND tid = {pid}")[0][0]
    of_parent = extract(client, 1, parent_pid)
    assert child.name.encode() not in unpacked(of_parent) and b"give_up" not in unpacked(of_parent)
    assert "an event of another process" in client.run("show", of_parent).stdout


def test_each_process_of_the_public_recordings(backtrail, traces):
    compared = 0
    for path in sorted((traces / "public/perf").glob("**/*.data")):
        session = backtrail.import_(path)
        for row in backtrail.sql(session, "SELECT pid FROM threads WHERE pid > 0 GROUP BY pid"):
            bundle = extract(backtrail, session, row["pid"], "--kernel")
            for columns, relation in ("reason, address", "gaps"), ("function, depth, flags", "calls"):
                assert answer(backtrail, bundle, row["pid"], columns, relation) == answer(
                    backtrail, session, row["pid"], columns, relation), path
            compared += 1
    assert compared


def test_what_cannot_be_done_is_refused_with_its_cause(backtrail, other, tmp_path):
    own = scene.run_of(TID)
    session = load(backtrail, own, other, own.trace.read_bytes(), configure=1 << 12)
    for options, status, cause in ((["bundle", "--pid", TID], 1, "a return stack"),
                                   (["bundle", "--pid", 7], 1, "has no process 7"),
                                   (["bundle", "--pid", 0], 2, "at least 1"),
                                   (["bundle", "--kernel"], 2, "--kernel goes with"),
                                   (["lcov", "--pid", TID], 2, "does not take --pid")):
        assert cause in backtrail.run("export", session, "-o", tmp_path / "out", "-f", *options, status=status).stderr
    (backtrail.store / f"{session}.db").unlink()
    assert "not decoded" in backtrail.run("export", session, "-o", tmp_path / "out", "-f", "bundle", "--pid", TID,
                                          status=1).stderr
    assert not (tmp_path / "out").exists()
