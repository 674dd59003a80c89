"""Every crash makes a session that shows its fault, whatever the program does about it."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from support.crashes import WITH_IMAGES, Programs, in_order, seconds_later, sessions_of, stack
from support.daemon import Daemon, eventually, may_trace
from support.daemon_fixtures import WORKLOADS
from support.go import build_go, needs_go
from support.programs import Backtrail
from support.rules import only_trigger, run, start

pytestmark = pytest.mark.long_when_sanitized

CONTAINER = ("unshare", "--pid", "--fork")


@pytest.fixture(scope="module")
def watched(programs, built_faults, module_open_path):
    """One daemon for the tests that only crash programs beside it."""
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    crashers = Programs(built_faults, module_open_path)
    daemon = Daemon(Backtrail(programs, module_open_path / "store"))
    daemon.start(triggers=crashers.rule(), limits={"overall": "none"}, **WITH_IMAGES)
    yield daemon, crashers
    daemon.stop()


def crash(watched, steps, *wrapper):
    """The reason and the stack of each session that the steps make."""
    daemon, crashers = watched
    name = os.urandom(4).hex()
    sessions = sessions_of(daemon, lambda: run(daemon, *wrapper, crashers[name], *steps.split()))
    return [(only_trigger(daemon, session)["reason"], stack(daemon.backtrail, session)) for session in sessions]


@pytest.mark.parametrize("step, name", [("trap", "SIGTRAP"), ("forbidden", "SIGSYS"), ("abort", "SIGABRT")])
def test_the_default_rule_takes_every_kind_of_crash(daemon, crashers, step, name):
    daemon.write_config = lambda: daemon.config.write_text("{store: {keep_free: 0}, history: {image_quota: 0}}")
    # In a PID namespace of its own, the daemon sees no other test's crashes.
    daemon.wrapper = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child=TERM")
    daemon.start()
    (inner,) = Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}/children").read_text().split()
    run(daemon, crashers["outside"], step)
    run(daemon, "nsenter", "--target", inner, "--pid", crashers["a"], step)
    assert only_trigger(daemon, 1)["reason"].startswith(f"{name} in {crashers['a'].name} ")
    os.kill(int(inner), signal.SIGTERM)
    assert daemon.process.wait() == 0


@pytest.mark.parametrize("steps, end", [
    ("handle raise fault", "died of SIGSEGV"),
    ("nodefer handle raise fault", "died of SIGSEGV"),
    ("altstack nodefer handle raise fault", "died of SIGSEGV"),
    ("nodefer handle raise thread-fault", "died of SIGSEGV"),
    ("handle return fault", "died of SIGSEGV"),
    ("handle abort fault", "died of SIGABRT"),
    ("altstack handle abort fault", "died of SIGABRT"),
    ("handle probe harmless 5 fault", "died of SIGABRT"),
    ("handle exit fault", "exited with status 2"),
    ("handle exit thread-fault", "exited with status 2"),
    ("handle fault fault", "died of SIGSEGV"),
    ("nodefer handle fault fault", "died of SIGSEGV"),
    ("handle jump fault exit 1", "exited with status 1"),
    ("handle jump thread-fault sleep 200 exit 1", "exited with status 1"),
    ("handle exit harmless 5 fault", "exited with status 2"),
    ("handle abort harmless 20000 fault", "died of SIGABRT"),
])
def test_a_handled_fault_is_shown_under_its_callers(watched, steps, end):
    ((reason, names),) = crash(watched, f"linger 200 {steps}")
    assert reason.startswith("SIGSEGV in ") and reason.endswith(end)
    assert names[:2] == ["culprit", "serve"] and ("thread" in steps or names[2] == "main")
    assert ("jump" in steps and "sleep" not in steps) or 0.2 <= seconds_later(reason) < 30


def test_the_samples_end_at_the_fault_and_not_in_its_handler(watched):
    daemon, crashers = watched
    (session,) = sessions_of(daemon, lambda: run(daemon, crashers["a"], *"linger 2000 handle raise fault".split()))
    assert only_trigger(daemon, session)["freeze_ns"] < 1e9
    assert daemon.backtrail.value(session, "SELECT max(at_ns) FROM samples") < 1e9


def test_an_overflow_of_the_stack_is_shown(watched):
    ((reason, names),) = crash(watched, "altstack handle abort overflow")
    assert reason.startswith("SIGSEGV") and names[:10] == ["recurse"] * 10


@pytest.mark.parametrize("step, wrapper", [("abort", ()), ("thread-abort", ()), ("abort", CONTAINER)])
def test_a_handled_abort_is_shown_under_its_callers(watched, step, wrapper):
    ((reason, names),) = crash(watched, f"nodefer handle raise {step}", *wrapper)
    assert reason.startswith("SIGABRT in") and "later died" in reason
    assert "serve" in names and "handler" not in names


def test_a_handler_that_hangs_until_a_watchdog_comes(watched):
    daemon, crashers = watched

    def hang():
        with start(daemon, crashers["a"], "handle", "hang", "thread-fault") as process:
            process.stdout.readline()
            process.send_signal(signal.SIGABRT)
    assert stack(daemon.backtrail, sessions_of(daemon, hang)[0])[:2] == ["culprit", "serve"]


@pytest.mark.parametrize("flags", ["", "nodefer"])
def test_a_loop_of_cured_faults_does_not_hide_an_abort_below_it(watched, flags):
    reason, names = crash(watched, f"{flags} handle hang guarded-loop")[-1]
    assert reason.startswith("SIGABRT") and in_order(names, "work", "guarded_loop", "main")


@pytest.mark.parametrize("step", ["fault", "deep-fault"])
def test_a_fault_that_was_cured_does_not_stand_in_for_a_later_crash(watched, step):
    ((reason, names),) = crash(watched, f"nodefer handle raise harmless 1 unhandle {step}")
    assert "handler" not in reason and names[0] == "culprit"


def test_an_abort_after_a_handled_fault_gives_a_session_for_each(watched):
    (fault, at_fault), (abort, at_abort) = crash(watched, "handle jump fault unhandle abort")
    assert fault.startswith("SIGSEGV") and fault.endswith("died of SIGABRT") and at_fault[0] == "culprit"
    assert abort.startswith("SIGABRT") and "handler" not in abort and "culprit" not in at_abort


@pytest.mark.parametrize("steps", ["harmless 1", "harmless 50000", "harmless 1 exit 143",
                                   "harmless 1 exec /bin/false"])
def test_a_program_that_cures_its_faults_and_ends_well_makes_no_session(watched, steps):
    assert crash(watched, f"handle raise {steps}") == []


@pytest.mark.long
def test_a_fault_is_forgotten_after_half_a_minute(watched):
    assert crash(watched, "handle raise harmless 1 sleep 30500 exit 1") == []
    ((reason, names),) = crash(watched, "linger 30500 nodefer handle raise fault")
    assert "handler" not in reason and in_order(names, "kill", "culprit", "serve", "main")


def test_a_runtime_that_faults_all_the_time_hides_no_other_crash(watched):
    daemon, crashers = watched
    with start(daemon, crashers["vm"], *"handle raise say harmless 2000000000".split()) as runtime:
        runtime.stdout.readline()
        ((reason, names),) = crash(watched, "linger 300 handle raise fault")
        runtime.kill()
    assert names[:3] == ["culprit", "serve", "main"]


def test_abort_in_the_first_process_of_a_container(watched):
    ((reason, names),) = crash(watched, "abort", *CONTAINER)
    assert reason.startswith("SIGABRT in") and "first process" in reason and in_order(names, "serve", "main")


def test_a_handled_fault_in_the_first_process_of_a_container(watched):
    ((reason, names),) = crash(watched, "nodefer handle raise fault", *CONTAINER)
    assert reason.startswith("SIGSEGV in") and names[0] == "culprit"


@needs_go
@pytest.mark.parametrize("recoveries, traceback", [(0, "single"), (5000, "single"), (0, "crash")])
def test_a_go_program_that_panics(watched, recoveries, traceback):
    daemon, crashers = watched
    program = crashers.directory / f"{crashers.prefix}go"
    build_go(WORKLOADS / "panic.go", program)
    sessions = sessions_of(daemon, lambda: run(daemon, "env", f"GOTRACEBACK={traceback}", program, recoveries))
    reason = only_trigger(daemon, sessions[0])["reason"]
    assert reason.endswith("exited with status 2" if traceback == "single" else "died of SIGABRT")
    assert stack(daemon.backtrail, sessions[0])[0] == "main.culprit"
    assert len(sessions) == (1 if traceback == "single" else 2)


@pytest.mark.skipif(not shutil.which("redis-check-rdb"), reason="there is no Redis")
def test_redis_that_ran_before_the_daemon(daemon, open_path):
    server, socket = open_path / f"redis-server{open_path.name[-3:]}", open_path / "redis"
    server.symlink_to(shutil.which("redis-check-rdb"))
    with start(daemon, server, "--port", 0, "--unixsocket", socket, "--dir", open_path,
               "--enable-debug-command", "yes") as redis:
        eventually(socket.exists)
        daemon.start(triggers={"signal": "segv", "process": server.name}, **WITH_IMAGES)
        run(daemon, "redis-cli", "-s", socket, "debug", "segfault")
        assert "REDIS BUG REPORT END" in redis.communicate()[0]
    assert only_trigger(daemon, 1)["reason"].endswith("later died of SIGSEGV")
    assert in_order(stack(daemon.backtrail, 1), "debugCommand", "call", "processCommand", "aeMain", "main")


def test_each_rule_goes_by_its_own_signals(daemon, crashers):
    daemon.start(triggers=[crashers.rule(name=name, signal=name) for name in ("segv", "abrt", "bus")]
                 + [crashers.rule(name="unit", cgroup="/"), crashers.rule(name="elsewhere", cgroup="/no/such")])
    (session,) = sessions_of(daemon, lambda: (run(daemon, crashers["a"], *"handle abort fault".split()),
                                              eventually(lambda: daemon.rule("unit")["events"])))[:1]
    assert [rule["events"] for rule in daemon.status()["triggers"]] == [1, 1, 0, 1, 0]
    assert all(trigger["reason"].startswith("SIGSEGV") for trigger in daemon.triggers(session))


def test_a_rule_can_take_every_handled_fault_or_none(daemon, crashers):
    daemon.start(triggers=crashers.rule(handled="never"), **WITH_IMAGES)
    assert not sessions_of(daemon, lambda: run(daemon, crashers["a"], *"handle exit fault".split()))
    (session,) = sessions_of(daemon, lambda: run(daemon, crashers["a"], *"handle abort fault".split()))
    assert only_trigger(daemon, session)["reason"].startswith("SIGABRT")
    daemon.reload(triggers=crashers.rule(handled=True), **WITH_IMAGES)
    run(daemon, crashers["a"], *"handle raise harmless 1".split())
    assert only_trigger(daemon, session + 2) and stack(daemon.backtrail, session + 2)[0] == "touch_guard"


def test_a_delayed_rule_keeps_the_stack_of_the_fault(daemon, crashers):
    daemon.start(triggers=crashers.rule(delay="300ms"), **WITH_IMAGES)
    run(daemon, crashers["a"], *"handle exit fault".split())
    assert only_trigger(daemon, 1)["freeze_ns"] >= 3e8 and stack(daemon.backtrail, 1)[0] == "culprit"


def test_without_bpf_a_crash_is_still_seen_through_its_handler(daemon, crashers):
    daemon.wrapper = (str(crashers.built), "without-bpf")
    daemon.start(triggers=crashers.rule(), **WITH_IMAGES)
    assert daemon.rule("crash")["state"] == "armed" and "handles before it ends" in daemon.rule("crash")["reason"]
    run(daemon, crashers["a"], *"nodefer handle raise fault".split())
    assert only_trigger(daemon, 1)["reason"].startswith("SIGSEGV")
    assert in_order(stack(daemon.backtrail, 1), "culprit", "serve", "main")


@pytest.mark.parametrize("step, narrowing", [("ask", {}), ("ask-and-stay", {}), ("ask-and-stay", {"process": "asker"})])
def test_the_thread_that_asks_from_a_container_is_the_one_that_is_named(daemon, crashers, step, narrowing):
    daemon.start(triggers={"application": True, **narrowing})
    daemon.process.send_signal(signal.SIGSTOP)
    with start(daemon, *CONTAINER, crashers["a"], step) as container:
        tid = int(container.stdout.readline())
        if step == "ask":
            container.wait()
        daemon.process.send_signal(signal.SIGCONT)
        assert only_trigger(daemon, 1)["tid"] == tid


@pytest.mark.skipif(not Path("/proc/self/ns/time").exists(), reason="there are no time namespaces")
@pytest.mark.parametrize("offset", ["100000", "-20"])
def test_a_daemon_in_a_time_namespace_keeps_right_times(daemon, crashers, offset):
    daemon.wrapper = ("unshare", "--time", f"--monotonic={offset}", f"--boottime={offset}")
    daemon.start(triggers=[crashers.rule(), {"application": True, "delay": "200ms"},
                           {"name": "term", "signal": "term", "process": crashers["a"].name}], **WITH_IMAGES)
    for session, steps in enumerate(("fault", "ask", "say wait"), 1):
        before = time.time()
        with start(daemon, crashers["a"], *steps.split()) as process:
            if process.stdout.readline() == "here\n":
                process.terminate()
        trigger = only_trigger(daemon, session)
        when = daemon.backtrail.value(session, "SELECT (julianday(wall_time) - 2440587.5) * 86400 FROM session")
        assert before - 0.01 <= when <= time.time()
        assert (2e8 if steps == "ask" else 0) <= trigger["freeze_ns"] <= (time.time() - before) * 1e9
    assert stack(daemon.backtrail, 1)[0] == "culprit"
