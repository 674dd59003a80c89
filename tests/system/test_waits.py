"""Waits, and how far samples reach, with the real daemon on this machine. sleepy.c knows its own sleeps."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP, Backtrail
from support.waits import MS, SLEEPY, SleepyRun

HISTORY = {"max_image_size": "4M", "max_jit_size": 0}
SAMPLED = {"mode": "sampled"}
MIB = 1 << 20


@pytest.fixture(scope="module")
def sleepy(tmp_path_factory):
    program = tmp_path_factory.mktemp("sleepy") / "sleepy"
    subprocess.run(["gcc", "-O2", "-pthread", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", SLEEPY,
                    "-o", program], check=True)
    return program


@contextmanager
def parked(program):
    """Gives what it printed, once it has been asleep in parked() for long enough to count."""
    with subprocess.Popen([program], stdout=subprocess.PIPE, text=True) as process:
        try:
            output = "".join(process.stdout.readline() for _ in range(5))
            eventually(lambda: Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "S")
            time.sleep(0.05)
            yield output
        finally:
            process.kill()


def record(daemon, program):
    with parked(program) as output:
        return SleepyRun(daemon.backtrail, daemon.trigger(), output)


def source(daemon, kind):
    return next(row for row in daemon.status()["sources"] if row["kind"] == kind)


@pytest.fixture(scope="module")
def run(programs, sleepy):
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    with tempfile.TemporaryDirectory(prefix="backtrail-") as name:
        os.chmod(name, 0o755)
        daemon = Daemon(Backtrail(programs, Path(name) / "store")).start(capture=SAMPLED, history=HISTORY)
        try:
            recorded = record(daemon, sleepy)
        finally:
            daemon.stop()
        yield recorded


def test_a_timer_is_no_waker_whoever_it_interrupts(run):
    run.check_timers_have_no_waker()


def test_a_lock_names_its_waker(run):
    run.check_a_lock_names_its_waker()


def test_one_long_sleep_is_found_among_short_ones(run):
    run.check_one_long_sleep_among_short_ones()


def test_a_sleep_that_goes_on_has_no_end(run):
    run.check_a_sleep_that_goes_on()


def test_waiting_for_a_cpu_is_no_sleep(run):
    """It shared its CPU with another busy thread, in turns of several milliseconds."""
    assert run.client.value(run.session, f"SELECT count(*) FROM samples WHERE tid = {run.tids['spinner']}")
    assert run.waits("*spin", "spinner") == run.waits("*spin;asm_*", "spinner") == []


def test_the_window_covers_the_run(run):
    (window,) = run.client.sql(run.session, "SELECT * FROM sources WHERE kind = 'waits'")
    assert window["cpu"] is None and window["from_ns"] < run.waits("*")[0]["from_ns"] < 0 <= window["until_ns"]


def test_text_on_a_stack_is_not_saved(run):
    with closing(sqlite3.connect(f"file:{run.client.store}/{run.session}.raw?immutable=1", uri=True)) as raw:
        packed = b"".join(data for (data,) in raw.execute("SELECT data FROM wait_chunks"))
    saved = subprocess.check_output(["unzstd"], input=packed)
    assert b"clock_nanosleep" in saved and b"hunt" not in saved


def test_waits_travel_with_their_images(run, backtrail, tmp_path):
    run.client.run("export", run.session, "--format", "bundle", "-o", tmp_path / "bundle")
    query = f"SELECT from_ns, until_ns, stack, waker_tid FROM waits WHERE tid = {run.tids['parked']} ORDER BY 1"
    assert backtrail.sql(backtrail.import_(tmp_path / "bundle"), query) == run.client.sql(run.session, query)


@pytest.mark.parametrize("damage", ["UPDATE wait_chunks SET data = substr(data, 1, 40)",
                                    "UPDATE wait_tiers SET until_ns = NULL"])
def test_damaged_waits_are_refused(run, backtrail, damage):
    shutil.copytree(run.client.store, backtrail.store, ignore=shutil.ignore_patterns("images"))
    with closing(sqlite3.connect(backtrail.store / "1.raw")) as raw, raw:
        raw.execute(damage)
    assert "the waits are damaged" in backtrail.run("decode", 1, status=1).stderr


def test_a_program_that_only_slept_has_its_image(daemon, sleepy):
    """No CPU that it runs on is sampled."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("it needs two CPUs")
    daemon.start(capture={**SAMPLED, "cpus": first, "kernel": False}, history=HISTORY)
    os.sched_setaffinity(0, others)
    try:
        recorded = record(daemon, sleepy)
    finally:
        os.sched_setaffinity(0, [first, *others])
    assert len(recorded.waits("main;naps;nap;*;[[]syscall clock_nanosleep]")) == 10


def test_a_flood_of_short_waits_leaves_the_long_ones(daemon, sleepy):
    daemon.start(capture={**SAMPLED, "memory": "4M"}, history=HISTORY)
    with parked(sleepy) as output:
        subprocess.run([sleepy, "chatter", "400", "1500"], check=True)
        recorded = SleepyRun(daemon.backtrail, daemon.trigger(), output)
    recorded.check_a_lock_names_its_waker()
    complete_ns = daemon.backtrail.value(recorded.session, "SELECT from_ns FROM sources WHERE kind = 'waits'")
    assert complete_ns > recorded.waits("*parked*")[0]["from_ns"]
    assert daemon.backtrail.value(recorded.session, "SELECT count(*) FROM waits WHERE stack LIKE '%stack not kept%'")
    assert source(daemon, "waits")["max_bytes"] + source(daemon, "samples")["max_bytes"] <= 4 * MIB


def test_threads_that_end_make_room_for_others(daemon, sleepy):
    """The tables hold about 900 threads, and the stacks of an eighth of them."""
    daemon.start(capture={**SAMPLED, "memory": "4M"}, history=HISTORY)
    for _ in range(5):
        subprocess.run([sleepy, "chatter", "400", "5"], check=True)
    record(daemon, sleepy).check_a_lock_names_its_waker()


def test_a_pause_forgets_and_a_resume_starts_again(daemon, sleepy):
    daemon.start(capture=SAMPLED, history=HISTORY)
    assert "Waits    sleeps of 10 ms or more, back" in daemon.backtrail.run("status").stdout
    with parked(sleepy) as output:
        daemon.backtrail.run("pause")
        assert source(daemon, "waits")["state"] == "paused"
    daemon.backtrail.run("resume")
    eventually(lambda: source(daemon, "waits")["covers_ns"])
    recorded = record(daemon, sleepy)
    recorded.check_a_sleep_that_goes_on()
    assert SleepyRun(daemon.backtrail, recorded.session, output).waits("*") == []


def test_too_little_memory_is_said(daemon):
    daemon.start(capture={**SAMPLED, "memory": "1M", "cpus": min(os.sched_getaffinity(0))})
    assert "Waits    not recorded: they need a capture.memory" in daemon.backtrail.run("status").stdout
    assert daemon.status()["recording"] and source(daemon, "samples")["max_bytes"] <= MIB
    assert "has no waits" in daemon.backtrail.run("show", daemon.trigger()).stdout


def test_without_bpf_samples_go_on_and_the_reason_is_said(daemon, built_faults):
    daemon.wrapper = (str(built_faults), "without-bpf")
    daemon.start(capture=SAMPLED)
    reason = "cannot load a BPF program"
    assert source(daemon, "samples")["recording"] and reason in source(daemon, "waits")["reason"]
    assert f"has no waits: {reason}" in daemon.backtrail.run("show", daemon.trigger()).stdout
    assert f"not recording waits: {reason}" in daemon.log


def test_each_source_has_metrics(daemon):
    daemon.start(capture={**SAMPLED, "memory": "1M"})
    metrics = daemon.socket.with_name("backtrail.prom")
    lines = eventually(lambda: metrics.exists() and metrics.read_text()).splitlines()
    assert 'backtrail_source_recording{source="samples"} 1' in lines
    assert 'backtrail_source_recording{source="waits"} 0' in lines
    assert any(line.startswith('backtrail_source_covers_seconds{source="samples"}') for line in lines)


def test_ids_are_those_of_the_daemons_namespace(backtrail, sleepy, tmp_path):
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    daemon = Daemon(backtrail)
    daemon.write_config(capture=SAMPLED, history=HISTORY)
    script = f"""{' '.join(daemon.command())} & daemon=$!
        until [ -S {daemon.socket} ]; do sleep 0.05; kill -0 $daemon; done
        {sleepy} >{tmp_path}/roles &
        until grep -q parked {tmp_path}/roles; do sleep 0.1; done
        {backtrail.programs}/backtrail trigger; kill $daemon; wait $daemon"""
    subprocess.run(["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script], env=backtrail.environment,
                   check=True, timeout=120)
    backtrail.run("decode", 1)
    SleepyRun(backtrail, 1, (tmp_path / "roles").read_text()).check_a_lock_names_its_waker()


def test_samples_in_redis_reach_main(daemon, tmp_path):
    """Debian's programs for x86-64 have no frame pointers. redis-check-rdb is the server under another name."""
    (tmp_path / "redis-server").symlink_to(shutil.which("redis-check-rdb"))
    cli = ["redis-cli", "-s", str(tmp_path / "socket")]
    daemon.start(capture={**SAMPLED, "frequency": 499}, history=HISTORY)
    with subprocess.Popen([tmp_path / "redis-server", "--port", "0", "--unixsocket", cli[-1], "--save", "",
                           "--enable-debug-command", "yes"], stdout=subprocess.DEVNULL) as server:
        try:
            eventually((tmp_path / "socket").exists)
            for command in "debug populate 200000", "-r 10 keys *x*y*", "debug sleep 0.2":
                subprocess.run([*cli, *command.split()], check=True, stdout=subprocess.DEVNULL)
            session = daemon.trigger()
        finally:
            server.kill()
    stacks = [row["stack"] for row in daemon.backtrail.sql(
        session, f"SELECT stack FROM samples WHERE tid = {server.pid} AND stack GLOB '*keysCommand;*'")]
    assert stacks and all(stack.startswith("main;aeMain;") and ";call;keysCommand;" in stack for stack in stacks)
    (sleep,) = daemon.backtrail.sql(
        session, "SELECT until_ns - from_ns AS ns FROM waits WHERE stack GLOB 'main;*;call;debugCommand;*'")
    assert sleep["ns"] > 150 * MS


@pytest.mark.parametrize("seconds", [pytest.param(65, marks=pytest.mark.long), 3])
def test_samples_reach_further_than_their_ring(daemon, tmp_path, seconds):
    """In the short form the ring holds about a second."""
    cpu = min(os.sched_getaffinity(0))
    subprocess.run(["gcc", "-O2", "-pthread", TOP / "tests/workloads/sampled/busy.c", "-o", tmp_path / "busy"],
                   check=True)
    daemon.start(capture={**SAMPLED, "cpus": cpu, **({} if seconds > 60 else {"memory": "512K"})})
    subprocess.run(["timeout", str(seconds), "taskset", "-c", str(cpu), tmp_path / "busy", "work", "1000000"])
    session, kept = daemon.trigger(), min(seconds, 60)
    from_ns = daemon.backtrail.value(session, "SELECT min(from_ns) FROM sources WHERE kind = 'samples'")
    assert -70e9 < from_ns < -kept * 1e9
    assert daemon.backtrail.value(session, "SELECT count(*) FROM samples") > 0.7 * 97 * kept
