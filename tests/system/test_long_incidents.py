"""Long incidents on a machine without trace, in programs that ran before the daemon."""

import shutil
import sqlite3
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import incidents
from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP, Backtrail

pytestmark = [pytest.mark.skipif(not may_trace(), reason="the daemon needs root and perf events"),
              pytest.mark.long_when_sanitized]


def build(source, directory):
    program = directory / Path(source).stem
    subprocess.run(["g++" if source.endswith(".cc") else "gcc", "-O2", "-g", "-fomit-frame-pointer", "-pthread",
                    f"-I{TOP}", incidents.WORKLOADS / source, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def recorded(programs, module_open_path):
    directory = module_open_path
    deep, lock, hog, late = (build(source, directory) for source in ("deep.c", "lock.cc", "hog.c", "late.c"))
    redis = Path(shutil.copy(shutil.which("redis-check-rdb"), directory / "redis-server"))
    daemon = Daemon(Backtrail(programs, directory / "store"))
    sessions = SimpleNamespace(client=daemon.backtrail)

    def ask(*command):
        subprocess.run(["redis-cli", "-s", directory / "socket", *command], check=True, stdout=subprocess.DEVNULL)

    def next_session():
        count = sessions.count = getattr(sessions, "count", 0) + 1
        daemon.triggers(count)
        return count

    with ExitStack() as stack:
        def start(*command):
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        waiter = start(lock)
        server = start("taskset", "1", redis, "--port", "0", "--unixsocket", "socket", "--save", "",
                       "--enable-debug-command", "yes")
        eventually((directory / "socket").exists)
        ask("debug", "populate", "50000", incidents.KEY_PREFIX)
        stack.callback(daemon.stop)
        daemon.start(triggers=incidents.rules(lock, redis), history={"max_jit_size": 0})
        eventually(lambda: all(rule["state"] == "armed" for rule in daemon.status()["triggers"]))

        subprocess.run([deep, "100000"])
        sessions.deep = next_session()
        (directory / "go").touch()
        sessions.lock = next_session()
        waiter.wait()
        ask("keys", incidents.KEY_PATTERN)
        sessions.keys = next_session()
        neighbour = start("taskset", "1", hog)
        ask("debug", "sleep", "1.5")
        sessions.sleep = next_session()
        neighbour.kill()
        sessions.stalls = subprocess.run([late], env=daemon.backtrail.environment, check=True, capture_output=True,
                                         text=True).stdout
        sessions.late = next_session()
        sessions.pid = server.pid
        sessions.named = daemon.trigger("--pid", str(server.pid))
        sessions.unknown_pid = daemon.backtrail.run("trigger", "--pid", 2 ** 31 - 1, status=1).stderr
    return sessions


def test_a_crash_has_all_its_frames(recorded):
    incidents.check_deep(recorded.client, recorded.deep)


def test_a_waiter_and_the_owner_of_its_mutex(recorded):
    incidents.check_lock(recorded.client, recorded.lock)


def test_redis_in_a_long_keys(recorded):
    incidents.check_keys(recorded.client, recorded.keys)


def test_redis_asleep_beside_a_busy_neighbour(recorded):
    incidents.check_sleep(recorded.client, recorded.sleep)

    assert "The slow call began at -1000.000000ms" in recorded.client.run("tail", recorded.sleep).stdout
    assert "It had been waiting since -9" in recorded.client.run("tree", recorded.sleep).stdout


def test_stalls_that_had_ended_before_the_trigger(recorded):
    incidents.check_late(recorded.client, recorded.late, recorded.stalls)


def test_a_trigger_names_its_subject(recorded):
    client = recorded.client
    report = client.json("show", recorded.named)

    assert (report["triggers"][0]["pid"], report["thread"]["pid"]) == (recorded.pid, recorded.pid)
    assert {row["pid"] for row in report["other_stacks"]} == {recorded.pid}
    assert [row["id"] for row in client.json("list", "--process", "redis-server")] == [
        recorded.keys, recorded.sleep, recorded.named]
    assert "there is no process" in recorded.unknown_pid


class Edited:
    """A copy of the session of the lock, changed into what no program brings about reliably."""

    def __init__(self, recorded, directory):
        self.client, self.id = Backtrail(recorded.client.programs, directory), recorded.lock
        self.db = sqlite3.connect(shutil.copyfile(recorded.client.store / f"{self.id}.db", directory / f"{self.id}.db"),
                                  isolation_level=None)
        shutil.copy(recorded.client.store / f"{self.id}.raw", directory)
        self.waiter, self.owner, self.bystander = (
            self.value("SELECT id FROM threads JOIN thread_stacks ON id = thread_id WHERE comm = ?", name)
            for name in ("lock", "checkpointer", "metrics"))
        self.period = 10 ** 9 // self.value("SELECT sample_hz FROM session")

    def value(self, query, *arguments):
        row = self.db.execute(query, arguments).fetchone()
        return row and row[0]

    def keep_only_threads(self):
        self.db.executescript("DELETE FROM sample_rows; DELETE FROM wait_rows; DELETE FROM switches;"
                              "DELETE FROM thread_stacks")

    def frame(self, path):
        frame = 0
        for name in path.split():
            function = (self.value("SELECT id FROM functions WHERE name = ?", name)
                        or self.db.execute("INSERT INTO functions(name) VALUES (?)", (name,)).lastrowid)
            frame = self.db.execute("INSERT INTO frames VALUES (NULL, ?, ?, 0)", (frame, function)).lastrowid
        return frame

    def sample(self, from_ms, count, path, periods_apart=1):
        """Samples of the waiter, whose path is given outermost first."""
        frame = self.frame(path)
        self.db.executemany("INSERT INTO sample_rows VALUES (?, ?, 0, ?, 0, NULL)", [
            (self.waiter, from_ms * 10 ** 6 + i * periods_apart * self.period, frame) for i in range(count)])

    def show(self):
        return self.client.json("show", self.id)


@pytest.fixture
def edited(recorded, tmp_path):
    session = Edited(recorded, tmp_path)
    yield session
    session.db.close()


def test_a_shared_callee_is_charged_to_each_of_its_callers(edited):
    edited.keep_only_threads()
    edited.sample(-990, 10, "main handle_request parse tokens copy")
    edited.sample(-880, 80, "main handle_request render copy")

    assert [(part["count"], part["stack"]) for part in edited.show()["slow_call"]["parts"] if part["count"]] == [
        (80, ["copy", "render"]), (10, ["copy", "tokens", "parse"])]


def test_stacks_that_are_cut_short_take_the_callers_on_which_the_others_agree(edited):
    edited.keep_only_threads()
    edited.sample(-990, 5, "main handle_request scan match match")
    edited.sample(-930, 85, "[cut] match match")

    assert edited.show()["slow_call"]["parts"][0]["stack"] == ["match", "match", "scan"]


def test_a_stretch_names_only_the_callers_that_its_samples_share(edited):
    edited.keep_only_threads()
    edited.db.execute("UPDATE triggers SET began_ns = NULL")
    edited.sample(-9000, 20, "main poll_lightly", periods_apart=8)
    edited.sample(-990, 40, "main parse copy")
    edited.sample(-570, 40, "main render copy")

    assert max(edited.show()["stretches"], key=lambda row: row["samples"])["stack"] == ["copy", "..."]
    text = incidents.shown(edited.client, edited.id)
    assert "on and off, for about 206 ms, running in poll_lightly" in text and text.count("on and off") == 1


def test_idle_threads_do_not_crowd_out_a_stall(edited):
    edited.keep_only_threads()
    edited.db.execute("UPDATE triggers SET began_ns = NULL, tid = NULL")
    edited.sample(-990, 40, "main stall")
    idle = edited.frame("idle")
    for tid in range(10):
        thread = edited.db.execute("INSERT INTO threads(tid, pid) SELECT ?, pid FROM triggers", (10 ** 7 + tid,))
        edited.db.execute("INSERT INTO wait_rows VALUES (?, -5e9, NULL, ?, NULL, NULL)", (thread.lastrowid, idle))

    assert [(row["function"], row["count"]) for row in edited.show()["stretches"]] == [("idle", 10), ("stall", 1)]


@pytest.mark.parametrize("mutexes", [1, 2])
def test_threads_that_take_turns_at_one_mutex_are_no_deadlock(edited, mutexes):
    edited.db.execute("UPDATE thread_stacks SET (mutex_address, owner_tid) = (SELECT mutex_address + ?, tid"
                      " FROM thread_stacks JOIN threads ON id = thread_id WHERE id = ?) WHERE thread_id = ?",
                      (64 * (mutexes - 1), edited.waiter, edited.owner))
    report = edited.show()

    assert report["deadlock"] == ("a deadlock" in report["slow_call"]["summary"]) == (mutexes == 2)


def test_an_owner_without_a_cpu_is_not_called_busy(edited):
    edited.db.execute("UPDATE thread_stacks SET state = 'runnable' WHERE thread_id = ?", (edited.owner,))

    assert "That thread is waiting for a CPU" in edited.show()["slow_call"]["summary"]


def test_a_thread_of_another_process_is_no_sibling(edited):
    edited.db.execute("UPDATE threads SET pid = pid + 1 WHERE id = ?", (edited.bystander,))

    assert edited.show()["other_stacks"] == []


def test_no_sample_from_later_or_from_before_the_call_stands_in(edited):
    edited.keep_only_threads()
    edited.db.execute("UPDATE threads SET from_ns = -9e9 WHERE id = ?", (edited.waiter,))
    edited.sample(-2000, 1, "earlier")

    assert [incidents.names(edited.client.json("stack", edited.id, f"--at={at}")) for at in ("-3s", "-1.5s", "-0.5s")
            ] == [[], ["earlier"], []]
