"""Stores that are damaged, read-only, shared by many programs, or older than the clock says."""

import concurrent.futures
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from support import store_audit
from support.daemon import Daemon, eventually
from support.fault_rig import SETTINGS
from support.generated import random_trace
from support.injector import CHANGE, CLIENT, NEVER, OPEN, WORKER
from support.programs import Backtrail

PAGE = 4096
DAMAGE = {
    "empty": lambda data: b"",
    "cut in the header": lambda data: data[:50],
    "cut in half": lambda data: data[:len(data) // 2 // PAGE * PAGE],
    "cut by a byte": lambda data: data[:-1],
    "zeroed": lambda data: bytes(len(data)),
    "noise after the header": lambda data: data[:100] + random.Random(1).randbytes(len(data) - 100),
}
CALLS = "SELECT function, count(*) FROM calls GROUP BY 1"


def import_sessions(backtrail, count):
    trace = random_trace(1, 20)
    return [backtrail.import_(trace.perf_data, "--symfs", trace.symfs) for _ in range(count)]


@pytest.mark.parametrize("suffix", ["raw", "db"])
def test_a_damaged_file_is_reported_by_list_and_affects_no_other_session(backtrail, suffix):
    import_sessions(backtrail, 3)
    path, calls = backtrail.store / f"2.{suffix}", backtrail.sql(1, CALLS)
    whole = path.read_bytes()
    for name, damage in DAMAGE.items():
        path.write_bytes(damage(whole))
        rows = backtrail.json("list")
        assert [row["state"] for row in rows] == ["decoded", "damaged", "decoded"], name
        assert f"2.{suffix}" in rows[1]["problem"], name
        assert backtrail.sql(3, CALLS) == calls
        assert {1, 3} <= {row["session_id"] for row in backtrail.sql("all", "SELECT session_id FROM threads")}
    if suffix == "db":
        assert "backtrail decode" in backtrail.run("tail", 2, status=1).stderr
        backtrail.run("decode", 2, "--symfs", random_trace(1, 20).symfs)
        assert backtrail.sql(2, CALLS) == calls
    backtrail.run("delete", 2)
    assert store_audit.litter_in(backtrail.store) == []


@pytest.mark.parametrize("fault", ["changed", "missing"])
def test_list_check_finds_a_damaged_image(backtrail, fault):
    import_sessions(backtrail, 1)
    (image,) = (backtrail.store / "1.images").iterdir()
    data = image.read_bytes()
    image.unlink()
    if fault == "changed":
        image.write_bytes(data[:PAGE] + bytes(PAGE) + data[2 * PAGE:])
    (row,) = backtrail.json("list", "--check")
    assert row["state"] == "damaged" and image.name in row["problem"]


def test_a_damaged_image_does_not_spoil_the_next_import(backtrail):
    import_sessions(backtrail, 1)
    calls = backtrail.sql(1, CALLS)
    (image,) = (backtrail.store / "images").iterdir()
    os.truncate(image, PAGE)
    import_sessions(backtrail, 1)
    assert backtrail.sql(2, CALLS) == calls
    assert [row["state"] for row in backtrail.json("list", "--check")] == ["damaged", "decoded"]


def test_imports_in_parallel_beside_deletions_all_succeed(backtrail):
    trace = random_trace(1, 20)

    def import_and_maybe_delete(number):
        session = backtrail.import_(trace.perf_data, "--symfs", trace.symfs)
        store_audit.assert_whole(backtrail.store, session)
        if number < 20:
            backtrail.run("delete", session)
        return session

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        sessions = list(pool.map(import_and_maybe_delete, range(24)))
    assert sorted(sessions) == list(range(1, 25))
    assert store_audit.sessions_in(backtrail.store) == sorted(sessions[20:])
    for session in sessions[20:]:
        assert backtrail.value(session, "SELECT sum(instructions) FROM streams") == trace.instructions
    assert store_audit.litter_in(backtrail.store) == []


def test_files_of_others_in_the_stores_directory_stay(backtrail):
    others = [backtrail.store / name for name in ("2024.db", "1.txt", "images/cat.png", "staging/notes")]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    backtrail.run("delete", *import_sessions(backtrail, 1))
    assert all(path.exists() for path in others)


@pytest.mark.parametrize("reader", [["tail"], ["insns"], ["export", "--format", "ranges"],
                                    ["export", "--format", "folded"], ["export", "--format", "autofdo"]], ids=" ".join)
def test_a_session_deleted_while_it_is_read_gives_the_whole_answer_or_says_so(rig, reader):
    def read(session, held_at):
        rig.injector.arm(OPEN, CLIENT | WORKER, held_at, hold=True)
        client = rig.begin(reader[0], session, *reader[1:])
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            printed = pool.submit(client.communicate)
            eventually(lambda: rig.injector.hit_pid or printed.done())
            steps = rig.injector.plan.steps
            if rig.injector.hit_pid:
                rig.backtrail.run("delete", session)
            rig.injector.disarm()
            return client.wait(), *printed.result(), steps

    _, whole, _, steps = read(rig.kept, NEVER)
    outcomes = set()
    for step in range(steps):
        status, printed, complaint, _ = read(*import_sessions(rig.backtrail, 1), step)
        assert printed == whole if status == 0 else "deleted" in complaint or "no session" in complaint, complaint
        outcomes.add(status)
    assert 1 in outcomes and outcomes <= {0, 1}


def test_a_session_deleted_while_it_is_decoded_stays_deleted(rig):
    (session,) = import_sessions(rig.backtrail, 1)
    for step in range(0, 1000, 7):
        rig.injector.arm(CHANGE, WORKER, step, hold=True)
        decode = rig.begin("decode", session)
        eventually(lambda: rig.injector.hit_pid or decode.poll() is not None)
        if not rig.injector.hit_pid:
            break
        delete = rig.begin("delete", session)
        eventually(lambda: delete.poll() is not None)
        rig.injector.disarm()
        _, complaint = decode.communicate()
        assert decode.returncode == 0 or "deleted" in complaint
        assert delete.communicate() == ("", "")
        assert store_audit.sessions_in(rig.store) == [rig.kept] and store_audit.litter_in(rig.store) == []
        (session,) = import_sessions(rig.backtrail, 1)
    decode.communicate()
    assert step > 20


def test_a_read_only_store_can_be_read_and_saving_resumes_when_it_is_writable(daemon, programs):
    store = daemon.backtrail.store
    import_sessions(daemon.backtrail, 1)
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", f"mount --bind -r {store} {store} && echo && read -r _"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("cannot mount in a namespace")
        enter = ("nsenter", f"--target={holder.pid}", "--mount", "--root")
        inside = Daemon(daemon.backtrail, enter).start(capture=SETTINGS["capture"])
        try:
            client = Backtrail(programs, Path(f"/proc/{holder.pid}/root{store}"))
            assert "Read-only file system" in daemon.backtrail.run("trigger", status=1).stderr
            for arguments in (["delete", 1], ["keep", 1], ["decode", 1], ["import", random_trace(1, 20).perf_data]):
                assert "Read-only file system" in client.run(*arguments, status=1).stderr
            assert client.run("tail", 1).stdout and client.run("insns", 1).stdout and inside.status()["recording"]
            subprocess.run([*enter, "mount", "-o", "remount,bind,rw", store], check=True)
            assert inside.trigger() == 2
        finally:
            inside.stop()


def test_sessions_from_the_future_are_kept_and_use_up_no_allowance(daemon, service):
    store = daemon.backtrail.store
    for session in import_sessions(daemon.backtrail, 2):
        (store / f"{session}.rule").write_text("crash")
        os.utime(store / f"{session}.raw", (time.time() + 365 * 86400,) * 2)
    daemon.start(capture=SETTINGS["capture"], limits={"daily_bytes": "100K"},
                 triggers=[{"name": "crash", "signal": "segv", "process": service.name}])
    eventually(lambda: daemon.status()["store"]["sessions"] == 2)
    subprocess.run([service, "crash"])
    eventually(lambda: daemon.sessions() == [1, 2, 3], timeout=60)
