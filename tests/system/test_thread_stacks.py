"""The source `stacks`: every thread of the trigger's process, to its first frame."""

import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.crashes import WITH_IMAGES, Programs, sessions_of
from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP, Backtrail
from support.rules import function_rule, needs_uprobes, run, start
from support.thread_stacks import (FAULTS, FRAMES, KEPT_AT_A_CRASH, RESTLESS, SOURCE, TOO_DEEP, by_role, check_fault,
                                   check_frames, check_sleeping_redis, check_waits, line_of, printed_addresses,
                                   read_threads)

pytestmark = pytest.mark.long_when_sanitized

CONTAINER = ("unshare", "--pid", "--fork", "--mount-proc")
MS = 1_000_000


def compile_threads(program, *flags):
    subprocess.run(["gcc", "-O2", "-g", "-fomit-frame-pointer", "-pthread", f"-I{TOP}", SOURCE, "-o", program, *flags],
                   check=True)
    return program


@pytest.fixture(scope="module")
def built_threads(tmp_path_factory):
    return compile_threads(tmp_path_factory.mktemp("threads") / "threads")


@pytest.fixture(scope="module")
def host(programs, built_threads, module_open_path):
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    copies = Programs(built_threads, module_open_path)
    daemon = Daemon(Backtrail(programs, module_open_path / "store"))
    daemon.start(triggers=[copies.rule(), copies.rule(name="stopped", signal=["term", "kill"]),
                           {"application": True, "limit": "none"}], limits={"overall": "none"}, **WITH_IMAGES)
    yield SimpleNamespace(daemon=daemon, copies=copies, program=copies["a"])
    daemon.stop()


@contextmanager
def staged(daemon, *command):
    """The program, once its threads are in their places."""
    with start(daemon, *command) as process:
        process.addresses = printed_addresses("".join(iter(process.stdout.readline, "ready\n")))
        first = child_of(process) if command[0] == CONTAINER[0] else process.pid
        eventually(lambda: "pipe" in Path(f"/proc/{first}/wchan").read_text())
        yield process


def threads_of(daemon, session):
    daemon.triggers(session)
    return read_threads(daemon.backtrail, session)


def crashed(host, *command):
    finished = []
    (session,) = sessions_of(host.daemon, lambda: finished.append(run(host.daemon, *command)))
    return threads_of(host.daemon, session), printed_addresses(finished[0].output)


def child_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def switches_of(pid):
    """How often each thread that sleeps for good has left its CPU."""
    return {task.name: [line for line in (task / "status").read_text().splitlines() if "ctxt_switches" in line]
            for task in Path(f"/proc/{pid}/task").iterdir()
            if (task / "comm").read_text().strip() in set(FRAMES) - RESTLESS}


@pytest.fixture(scope="module")
def living(host):
    began = time.monotonic_ns()
    with staged(host.daemon, host.program, "stay") as process:
        time.sleep(0.2)
        before = switches_of(process.pid)
        session = host.daemon.trigger("--pid", str(process.pid))
        return SimpleNamespace(session=session, threads=by_role(threads_of(host.daemon, session)),
                               addresses=process.addresses, before=before, after=switches_of(process.pid),
                               age_ns=time.monotonic_ns() - began)


def test_every_thread_of_a_living_process_has_its_frames(living):
    check_frames(living.threads)
    assert living.threads["first"]["own"][-2:] == ["stay", "main"] and living.threads["first"]["cut"] is None


def test_a_waiter_is_given_its_mutex_and_the_owner_and_nobody_else_is(living):
    check_waits(living.threads, living.addresses)


def test_no_thread_is_woken(living):
    assert len(living.before) == len(FRAMES) - len(RESTLESS) and living.before == living.after


def test_a_sleeper_says_since_when(host, living):
    for name in "holder", "plain", "deep":
        assert -living.age_ns < living.threads[name]["since_ns"] <= -200 * MS < 0 <= living.threads[name]["at_ns"]
    assert living.threads["spinner"]["since_ns"] > living.threads["holder"]["since_ns"]
    times = [thread["at_ns"] for thread in living.threads.values()]
    assert host.daemon.backtrail.sql(living.session, "SELECT from_ns, until_ns FROM sources WHERE kind = 'stacks'") == \
        [{"from_ns": min(times), "until_ns": max(times)}]


def test_what_cannot_be_an_address_is_not_saved(host, living):
    path = host.daemon.backtrail.store / f"{living.session}.raw"
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as raw:
        tid = living.threads["confidant"]["tid"]
        (registers,) = raw.execute("SELECT registers FROM stack_threads WHERE tid = ?", (tid,)).fetchone()
        packed = b"".join(words for (words,) in raw.execute("SELECT words FROM stack_words WHERE tid = ?", (tid,)))
    words = subprocess.run(["zstd", "-d"], input=packed, stdout=subprocess.PIPE, check=True).stdout
    assert any(words) and any(registers) and b"MYSECR" not in words + registers


def test_the_owner_in_a_container_has_its_number_on_the_host(host):
    with staged(host.daemon, *CONTAINER, host.program, "stay") as process:
        threads = by_role(threads_of(host.daemon, host.daemon.trigger("--pid", str(child_of(process)))))
        assert Path(f"/proc/{threads['holder']['tid']}/comm").read_text() == "holder\n"
    check_waits(threads, process.addresses, [*KEPT_AT_A_CRASH, "inheriting"])
    assert threads["robust"]["owner_tid"] is None, "it could be held from another namespace"


def test_a_process_that_is_stopped(host):
    with staged(host.daemon, host.program, "stay") as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        threads = by_role(threads_of(host.daemon, host.daemon.trigger("--pid", str(process.pid))))
        process.send_signal(signal.SIGCONT)
    check_frames(threads)


@pytest.mark.parametrize("end", ["write", "handle"])
def test_a_crash_has_every_thread(host, end):
    threads, addresses = crashed(host, host.program, end)
    threads = by_role(threads)
    check_frames(threads)
    check_waits(threads, addresses, KEPT_AT_A_CRASH)
    first = threads["first"]
    assert (first["rows"][0]["line"], first["cut"]) == (line_of("writes here"), None)
    check_fault(threads, addresses, "write")


@pytest.mark.parametrize("how", FAULTS)
def test_a_fault_has_its_kind_and_address(host, how):
    threads, addresses = crashed(host, host.program, how)
    check_fault(by_role(threads), addresses, how)


def test_a_stack_that_overflowed_says_that_it_is_cut(host):
    first = by_role(crashed(host, host.program, "overflow")[0])["first"]
    assert set(first["own"]) == {"overflow"} and len(first["own"]) > 500 and first["cut"] == TOO_DEEP


@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_process_that_is_killed_is_shown_as_it_hung(host, number):
    with staged(host.daemon, host.program, "stay") as process:
        (session,) = sessions_of(host.daemon, lambda: (process.send_signal(number), process.wait()))
    threads = by_role(threads_of(host.daemon, session))
    check_frames(threads)
    check_waits(threads, process.addresses, KEPT_AT_A_CRASH)
    assert (threads["first"]["signal"], threads["first"]["syscall"], threads["first"]["fault_address"]) == \
        (number, "read", None)


def test_a_crash_among_a_thousand_threads(host):
    threads, _ = crashed(host, host.program, "write", 1000)
    assert [thread["own"] for thread in threads if thread["comm"] == "crowd"] == \
        [["rest", "descend", "descend", "descend", "begin"]] * 1000


def test_threads_beyond_the_bound_are_listed(host):
    with staged(host.daemon, host.program, "stay", 4200) as process:
        session = host.daemon.trigger("--pid", str(process.pid))
        count = len(os.listdir(f"/proc/{process.pid}/task"))
    host.daemon.triggers(session)
    assert host.daemon.backtrail.sql(session, "SELECT missing, count(*) AS n FROM thread_stacks GROUP BY 1") == \
        [{"missing": None, "n": 4096}, {"missing": "its process has more than 4096 threads", "n": count - 4096}]


def test_a_thread_that_asks_is_caught_in_its_call_and_those_that_ended_are_listed(host):
    def ask():
        host.daemon.process.send_signal(signal.SIGSTOP)
        run(host.daemon, host.program, "ask")
        host.daemon.process.send_signal(signal.SIGCONT)
    (session,) = sessions_of(host.daemon, ask)
    threads = by_role(threads_of(host.daemon, session))
    first = threads.pop("first")
    assert (first["own"], first["syscall"], first["cut"]) == (["backtrail_trigger", "ask", "main"], "sendto", None)
    assert {name: (thread["missing"], thread["rows"]) for name, thread in threads.items()} == \
        {name: ("it ended before its stack could be read", []) for name in [*FRAMES, "abyss"]}


def test_unwind_tables_in_a_separate_debug_file(host):
    program = compile_threads(host.copies.directory / "tableless", "-fno-asynchronous-unwind-tables")
    subprocess.run(f"objcopy --only-keep-debug {program} {program}.debug && "
                   f"objcopy --strip-all --add-gnu-debuglink={program}.debug {program}", shell=True, check=True)
    with staged(host.daemon, program, "stay") as process:
        check_frames(by_role(threads_of(host.daemon, host.daemon.trigger("--pid", str(process.pid)))))


def test_code_without_any_tables_is_never_called_whole(host):
    program = compile_threads(host.copies.directory / "bare", "-fno-asynchronous-unwind-tables", "-g0",
                              "-fno-omit-frame-pointer")
    with staged(host.daemon, program, "stay") as process:
        holder = by_role(threads_of(host.daemon, host.daemon.trigger("--pid", str(process.pid))))["holder"]
    assert (holder["own"], holder["cut"]) == (FRAMES["holder"], "unchecked: no unwind table")


def test_a_trigger_without_a_process_has_no_stacks(host):
    assert threads_of(host.daemon, host.daemon.trigger()) == []


def copy_with_change(host, living, backtrail, change):
    for directory in "staging", "images":
        (backtrail.store / directory).mkdir(parents=True, exist_ok=True)
    copy = shutil.copy(host.daemon.backtrail.store / f"{living.session}.raw", backtrail.store)
    with closing(sqlite3.connect(copy)) as raw, raw:
        raw.execute(change)


def test_a_thread_that_lost_its_id_costs_only_its_own_stack(host, living, backtrail):
    copy_with_change(host, living, backtrail,
                     "INSERT INTO stack_threads(pid, tid, at_ns, missing) VALUES (1, 0, 1, 'it ended')")
    images = f"{living.session}.images"
    shutil.copytree(host.daemon.backtrail.store / images, backtrail.store / images)
    backtrail.run("decode", living.session)
    query = "SELECT count(*) FROM thread_stacks"
    assert backtrail.value(living.session, query) == host.daemon.backtrail.value(living.session, query) > 0


@pytest.mark.parametrize("damage", [
    "UPDATE stack_words SET words = substr(words, 1, 20)", "UPDATE stack_threads SET registers = x'00'",
    "UPDATE stack_threads SET state = 9", "INSERT INTO stack_threads SELECT * FROM stack_threads"])
def test_damaged_stacks_are_refused(host, living, backtrail, damage):
    copy_with_change(host, living, backtrail, damage)
    assert "the stacks are damaged" in backtrail.run("decode", living.session, status=1).stderr


def test_a_session_with_no_other_source_holds_the_code_of_its_stacks(daemon, built_threads, open_path):
    daemon.start(capture={"mode": "trace"}, **WITH_IMAGES)
    program = Path(shutil.copy(built_threads, open_path))
    with staged(daemon, program, "stay") as process:
        session = daemon.trigger("--pid", str(process.pid))
    program.unlink()
    daemon.stop()
    daemon.backtrail.run("decode", session)
    assert daemon.backtrail.value(session, "SELECT count(*) FROM samples") == 0
    check_frames(by_role(read_threads(daemon.backtrail, session)))


def test_without_bpf_it_says_so_and_shows_nothing_wrong(daemon, built_threads, built_faults):
    daemon.wrapper = (str(built_faults), "without-bpf")
    daemon.start(**WITH_IMAGES)
    with staged(daemon, shutil.copy(built_threads, daemon.config.parent), "stay") as process:
        threads = by_role(threads_of(daemon, daemon.trigger("--pid", str(process.pid))))
    assert daemon.backtrail.value(1, "SELECT count(*) FROM notes WHERE text LIKE '%without BPF%'") == 1
    check_waits(threads, process.addresses)
    for name, frames in FRAMES.items():
        own = threads[name]["own"]
        assert own == frames[:len(own)] and (own == frames or threads[name]["cut"]), name
    assert threads["spinner"]["own"] == FRAMES["spinner"] and threads["holder"]["own"][0] == "rest"


@needs_uprobes
def test_a_slow_call_keeps_the_stack_of_its_deadline(daemon, built_threads, open_path):
    program = Path(shutil.copy(built_threads, open_path))
    daemon.start(triggers=function_rule(program, "stay", slower_than="100ms"), **WITH_IMAGES)
    with staged(daemon, program, "stay") as process:
        (trigger,) = daemon.triggers(1)
    threads = by_role(threads_of(daemon, 1))
    check_frames(threads)
    check_waits(threads, process.addresses)
    assert threads["first"]["own"][-2:] == ["stay", "main"] and threads["first"]["cut"] is None
    assert 0 <= threads["first"]["at_ns"] < trigger["freeze_ns"] < threads["holder"]["at_ns"]


@pytest.mark.skipif(not shutil.which("redis-check-rdb"), reason="there is no Redis")
def test_redis_asleep_in_a_command(host):
    directory = host.copies.directory
    server, socket = directory / "redis-server", directory / "redis"
    server.symlink_to(shutil.which("redis-check-rdb"))
    with start(host.daemon, server, "--port", 0, "--unixsocket", socket, "--dir", directory,
               "--enable-debug-command", "yes") as redis:
        eventually(socket.exists)
        with start(host.daemon, "redis-cli", "-s", socket, "debug", "sleep", 100):
            eventually(lambda: "nanosleep" in Path(f"/proc/{redis.pid}/wchan").read_text())
            threads = threads_of(host.daemon, host.daemon.trigger("--pid", str(redis.pid)))
            assert len(threads) == len(os.listdir(f"/proc/{redis.pid}/task")) > 1
            redis.kill()
    check_sleeping_redis(threads)
