"""The daemon's copies of files: their bounds, who is charged for them, and what happens without one."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support import extracts, store_audit
from support.daemon import eventually, may_trace
from support.daemon_fixtures import compile_workload
from support.small_host import MIB, small_host

pytestmark = pytest.mark.long_when_sanitized

BUILD_ID = "-Wl,--build-id=0x" + "0123456789" * 4
# The daemon's own files are large, and larger under the sanitizers.
HISTORY = {"max_image_size": "12M", "max_jit_size": 0}
# That memory is too little for waits, with which a session would need the files of sleeping programs too.
SETTINGS = {"capture": {"mode": "sampled", "kernel": False, "memory": "3M"}, "history": HISTORY,
            "store": {"max_size": "none", "keep_free": 0}}


@pytest.fixture
def host(programs, open_path):
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    with small_host(programs, open_path, 256 * MIB) as host:
        yield host


@pytest.fixture(scope="module")
def residents(tmp_path_factory):
    """Two programs with one build id, by the name of the function that they work in."""
    directory = tmp_path_factory.mktemp("residents")
    return {name: compile_workload("resident.c", directory / name, f"-DWORK={name}", BUILD_ID)
            for name in ("charge", "search")}


def settings(**sections):
    return {**SETTINGS, **{name: {**SETTINGS.get(name, {}), **keys} for name, keys in sections.items()}}


def crash_rule(host):
    return {"name": "crash", "signal": "segv", "process": host.directory.name[-8:]}


def tell(process, order=b"."):
    process.stdin.write(order)
    process.stdin.flush()
    process.stdout.read(1)


def begin(host, *command):
    process = host.begin(*command)
    assert process.stdout.read(1)
    host.settle()
    return process


def begin_in_container(host, program, mode="755"):
    """At a path where the host has no such file."""
    (host.directory / "app").mkdir(exist_ok=True)
    path = host.directory / "app" / crash_rule(host)["process"]
    return begin(host, "unshare", "--mount", "sh", "-c",
                 f"mount -t tmpfs none {path.parent} && install -m {mode} {program} {path} && exec {path}")


def functions(host, session):
    eventually(lambda: f"session {session} is decoded" in host.log)
    return {row["function"] for row in host.backtrail.sql(session, "SELECT function FROM samples")}


def run_builds(host, sizes):
    for size in sizes:
        program = host.distinct(f"build{len(host.started)}", size)
        host.run(program)
        program.unlink()


class Peak(threading.Thread):
    """The most of the disk that was in use at any look."""

    def __init__(self, host):
        super().__init__()
        self.host, self.used, self.done = host, 0, threading.Event()

    def run(self):
        while not self.done.wait(0.001):
            self.used = max(self.used, self.host.disk.used)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.join()


@pytest.mark.parametrize("bound", [{"max_size": "20M"}, {"keep_free": "236M"}], ids=str)
def test_copies_keep_to_the_bounds_from_the_start(host, residents, bound):
    for number in range(3):
        process = host.begin(host.distinct(f"early{number}", 9 * MIB, residents["charge"]))
        assert process.stdout.read(1)
    with Peak(host) as peak:
        host.start(**settings(store=bound))
        run_builds(host, [9 * MIB, 3 * MIB, 3 * MIB, MIB, MIB, MIB // 8])
    assert 10 * MIB < peak.used <= 20 * MIB


def test_copies_give_way_to_a_lower_bound_and_to_other_programs(host):
    host.start(**SETTINGS)
    first = host.trigger()
    run_builds(host, [10 * MIB] * 6)
    assert host.disk.used > 60 * MIB
    host.reload(**settings(store={"max_size": "50M", "keep_free": "10M"}))
    eventually(lambda: host.disk.used <= 50 * MIB, timeout=20)
    assert host.sessions() == [first]
    host.fill(leaving=11 * MIB)
    with Peak(host) as peak:
        run_builds(host, [5 * MIB, 9 * MIB])
    assert host.disk.total - peak.used >= 10 * MIB


def test_a_session_is_saved_without_the_copies_that_do_not_fit(host, residents):
    host.start(**settings(capture={"kernel": True}, store={"keep_free": "300M"}))
    tell(begin(host, shutil.copy(residents["charge"], host.directory)))
    session = host.trigger()
    assert "charge" in functions(host, session)
    assert not list((host.store / "images").iterdir())
    assert "did not fit within store.keep_free" in host.backtrail.run("show", session).stdout


def bytes_written(host):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{host.pid}/io").read_text())[1])


def test_one_content_is_written_once_and_holes_not_at_all(host, residents):
    program = host.distinct("program", 10 * MIB, residents["charge"])
    sparse = host.distinct("sparse", 1)
    os.truncate(sparse, 11 * MIB)
    host.start(**SETTINGS)
    begin(host, program)
    host.run("sh", "-c", "true")
    before, used = bytes_written(host), host.disk.used
    os.link(program, host.directory / "link")
    for other in host.directory / "link", shutil.copy(program, host.directory / "copy"), sparse:
        host.run(other)
    assert host.has_copy(sparse) and bytes_written(host) - before < MIB and host.disk.used - used < MIB
    copy = host.store / "images" / store_audit.name_of(program.read_bytes())
    inode = copy.stat().st_ino
    host.stop()
    host.start(**SETTINGS)
    assert copy.stat().st_ino == inode and bytes_written(host) < 10 * MIB


def test_a_session_holds_only_what_ran_and_list_adds_up(host, residents):
    host.start(**SETTINGS)
    library = host.distinct("library", 5 * MIB)
    idle, busy = (host.distinct(name, 5 * MIB, residents[name]) for name in ("charge", "search"))
    begin(host, idle)
    worker = begin(host, busy, library)
    host.reload(**settings(capture={"frequency": 199}))  # the samples of their starts are gone
    tell(worker)
    session = host.trigger()
    assert [host.has_copy(file) for file in (busy, idle, library)] == [True] * 3
    assert [host.has_copy(file, session) for file in (busy, idle, library)] == [True, False, False]
    assert [row["state"] for row in host.backtrail.json("list", "--check")] == ["decoded"]
    host.trigger()
    host.stop()
    bundle = host.directory / "bundle"
    host.backtrail.run("export", session, "--format", "bundle", "-o", bundle)
    host.backtrail.run("decode", session)
    for name in session, bundle:
        assert "search" in host.backtrail.run("top", name).stdout
        assert host.backtrail.sql(name, "SELECT path FROM images WHERE problem LIKE '%left out%'") == []
    packed = {path for (path,) in extracts.rows(bundle, "SELECT path FROM images WHERE content NOT NULL")}
    assert [str(file) in packed for file in (busy, idle, library)] == [True, False, False]
    rows = host.backtrail.json("list")
    assert all(row["image_bytes"] > 2 * MIB for row in rows)
    assert sum(row["bytes"] for row in rows) == pytest.approx(host.disk.used, abs=32 * 1024)


@pytest.mark.parametrize("bound", ["max_size", "keep_free"])
def test_images_that_the_history_has_too_go_with_their_sessions(host, residents, bound):
    rule = {**crash_rule(host), "limit": "none"}
    seldom = {"frequency": 1}  # so that no session has a sample of an earlier one's program
    host.start(**settings(capture=seldom), triggers=rule)
    assert host.trigger() == 1
    for session in 2, 3, 4, 5:
        program = host.distinct(rule["process"], 11 * MIB, residents["charge"])
        tell(begin(host, program), b"!")
        eventually(lambda: f"session {session} is decoded" in host.log)
        program.unlink()
    # More than all the copies that no session has, and less than the four programs besides.
    spare = sum(path.stat().st_size for path in (host.store / "images").iterdir() if path.stat().st_nlink == 1)
    size = host.disk.used - spare - 16 * MIB
    limit = {bound: size if bound == "max_size" else host.disk.total - size}
    host.reload(**settings(capture=seldom, store=limit), triggers=rule)
    eventually(lambda: host.disk.used <= size + 4096, timeout=20)  # no bound counts last-id
    assert host.sessions() in ([1, 4, 5], [1, 5])


def test_an_old_session_makes_room_for_what_a_new_one_needs(host, residents):
    """The history's other copies are not enough, and one of them is about to be the new session's."""
    large = {"history": {"max_image_size": "50M"}}
    host.start(**settings(**large, capture={"frequency": 1}), triggers=crash_rule(host))
    tell(begin(host, host.distinct(crash_rule(host)["process"], 40 * MIB, residents["charge"])), b"!")
    eventually(lambda: "session 1 is decoded" in host.log)
    host.reload(**settings(**large))  # any sample of the crashed program is gone
    assert host.trigger() == 2
    copied = host.distinct("copied", 40 * MIB, residents["charge"])
    late = host.distinct("late", 45 * MIB, residents["search"])
    first = begin(host, copied)
    host.reload(**settings(**large, store={"max_size": host.disk.used + 10 * MIB}))
    tell(begin(host, late))
    tell(first)
    assert host.has_copy(copied) and not host.has_copy(late)
    host.backtrail.run("keep", 1)
    host.backtrail.run("delete", host.trigger())  # a refusal must not outlast its session
    host.backtrail.run("keep", "--undo", 1)
    assert host.trigger() == 4 and host.has_copy(copied, 4) and host.has_copy(late, 4)


@pytest.mark.parametrize("shortage", ["quota", "disk"])
def test_a_file_that_did_not_fit_is_copied_when_there_is_room(host, residents, shortage):
    program = host.distinct("program", 10 * MIB, residents["charge"])
    plenty = {**settings(store={"keep_free": "10M"}), "triggers": crash_rule(host)}
    host.start(**{**plenty, "history": {**HISTORY, "image_quota": "9M" if shortage == "quota" else "2G"}})
    filler = host.fill(leaving=11 * MIB if shortage == "disk" else 200 * MIB)
    service = begin_in_container(host, program)
    assert not host.has_copy(program)
    filler.unlink()
    if shortage == "quota":
        host.reload(**plenty)
    eventually(lambda: host.has_copy(program), timeout=30)
    tell(service, b"!")
    assert "charge" in functions(host, 1)


def test_a_snapshot_copies_what_is_still_mapped_beside_a_full_quota(host, residents):
    program = host.distinct("program", 10 * MIB, residents["charge"])
    host.start(**settings(history={"image_quota": "1M"}))
    tell(begin_in_container(host, program))
    assert not host.has_copy(program)
    assert host.has_copy(program, host.trigger()) and host.status()["history"]["image_bytes"] <= MIB


def test_a_file_too_large_to_copy_gives_names_only_while_it_is_in_place(host, residents):
    program = host.distinct(crash_rule(host)["process"], 13 * MIB, residents["charge"])
    host.start(**SETTINGS, triggers=crash_rule(host))
    tell(begin(host, program), b"!")
    assert "charge" in functions(host, 1)
    host.backtrail.run("decode", 1)
    assert "charge" in functions(host, 1) and not host.has_copy(program)
    host.distinct(program.name, 13 * MIB, residents["search"])
    assert "too large" in host.backtrail.run("decode", 1).stderr
    assert not {"charge", "search"} & functions(host, 1)


def test_so_does_one_that_the_worker_can_neither_reach_nor_open(host, residents):
    program = host.distinct("program", 13 * MIB, residents["charge"])
    host.start(**SETTINGS)
    tell(begin_in_container(host, program, mode="700"))
    assert "charge" in functions(host, host.trigger()) and not host.has_copy(program)


def test_two_files_with_one_build_id_and_path_are_told_apart(host, residents):
    host.start(**SETTINGS, triggers={**crash_rule(host), "limit": "none"})
    begin_in_container(host, residents["charge"])
    tell(begin_in_container(host, residents["search"]), b"!")
    assert {"charge", "search"} & functions(host, 1) == {"search"}


def test_one_of_them_that_is_gone_before_it_is_opened_is_unknown(host, residents):
    path = host.directory / "app" / crash_rule(host)["process"]
    host.start(**SETTINGS)
    begin_in_container(host, residents["charge"])
    shutil.copy(residents["charge"], path)
    os.kill(host.pid, signal.SIGSTOP)
    try:
        host.begin("unshare", "--mount", "sh", "-c", f"mount -t tmpfs none {path.parent} && "
                   f"cp {residents['search']} {path} && exec {path}").communicate(b".")
    finally:
        os.kill(host.process.pid, signal.SIGCONT)  # nsenter stops with its child, and passes this on
        os.kill(host.pid, signal.SIGCONT)
    session = host.trigger()
    assert not {"charge", "search"} & functions(host, session)
    assert "gone, or had changed" in json.dumps(host.backtrail.sql(session, "SELECT problem FROM images"))


@pytest.mark.parametrize("files", ["*", "images/*"])
def test_after_the_store_is_emptied_running_programs_are_copied_again(host, residents, files):
    program = host.distinct("program", MIB, residents["charge"])
    host.start(**SETTINGS, triggers=crash_rule(host))
    service = begin_in_container(host, program)
    assert host.trigger() == 1
    for _ in range(2):  # the second time, no earlier change has asked the daemon to look
        subprocess.run(f"rm -rf {host.store}/{files}", shell=True, check=True)
        eventually(lambda: host.has_copy(program), timeout=20)
        host.settle()
    tell(service, b"!")
    assert "charge" in functions(host, 2)
