"""Long incidents on a machine without trace, in programs that ran before the daemon."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import incidents
from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP, Backtrail

pytestmark = pytest.mark.skipif(not may_trace(), reason="the daemon needs root and perf events")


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
