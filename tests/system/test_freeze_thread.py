"""What the freeze thread does not wait for."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.daemon import eventually
from support.injector import preload
from support.rules import function_rule, needs_uprobes, only_trigger, run, start

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000
FORBIDDEN = r"\w*(open(at2?)?|stat|statx|statat|access(at2?)?|readlink(at)?|sleep)\(|\w+\(\d+</(proc|sys)"


def thread_named(daemon, name):
    (tid,) = (int(path.parent.name) for path in Path(f"/proc/{daemon.process.pid}/task").glob("*/comm")
              if path.read_text() == f"{name}\n")
    return tid


@contextlib.contextmanager
def held(tid):
    """Stop one thread of the daemon."""
    def ptrace(request):
        assert ctypes.CDLL(None).ptrace(request, tid, None, None) == 0

    ptrace(PTRACE_SEIZE)
    ptrace(PTRACE_INTERRUPT)
    os.waitpid(tid, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH)


@contextlib.contextmanager
def traced(tid, log):
    with subprocess.Popen(["strace", "-y", "-o", log, "-p", str(tid)], stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert "attached" in strace.stderr.readline()
            yield
        finally:
            strace.send_signal(signal.SIGINT)


def renaming(name):
    return {"tracepoint": {"name": "task:task_rename", "filter": f'newcomm == "{name}"'}}


@needs_uprobes
@pytest.mark.parametrize("has_bpf", [True, False], ids=["bpf", "no-bpf"])
def test_it_opens_no_file_and_never_sleeps(daemon, service, open_path, has_bpf):
    ours = {"process": f"{service.name}*", "cgroup": "/", "limit": "none"}
    rules = [{"name": "crash", "signal": "segv", **ours}, {"name": "term", "signal": "term", **ours},
             {"name": "ask", "application": True, **ours, "limit": "1/h"},
             {"name": "late", "application": "storm", **ours, "delay": "10ms", "limit": "1/h"},
             {"name": "rename", **renaming(f"{service.name}!"), **ours},
             {**function_rule(service), **ours}, {"name": "other", "application": True, "unit": "no-such"}]
    if not has_bpf:
        preload(daemon, "old_kernel.c", "OLD_KERNEL=514")
    daemon.start(triggers=rules, limits={"overall": "none"})
    with traced(thread_named(daemon, "freeze"), open_path / "calls"):
        with start(daemon, service, "ask", "", "request", 0, "name", f"{service.name}!", "storm", 100, "wait") as first:
            eventually(lambda: daemon.rule("ask")["events"] == 101)
            first.terminate()
        run(daemon, service, "survive", "crash")
        eventually(lambda: all(rule["sessions"] + rule["noted"] for rule in daemon.status()["triggers"][:-1]))
        daemon.backtrail.run("pause")
        daemon.backtrail.run("resume")
    calls = (open_path / "calls").read_text().splitlines()

    assert sum(call.startswith("recvmsg(") for call in calls) > 1 and daemon.rule("other")["events"] == 0
    assert [call for call in calls if re.match(FORBIDDEN, call) and not call.startswith("perf_event_open(")] == []


def test_a_narrowed_rule_freezes_before_the_process_is_looked_up(daemon, service):
    name = f"{service.name}!"
    daemon.start(triggers={**renaming(name), "process": f"{service.name}*", "cgroup": "/"})
    with start(daemon, service, "ask", "up", "wait", "name", name, "ask", "done", "wait") as process:
        process.stdout.readline()
        daemon.status()  # which brings the history up to date
        with held(thread_named(daemon, "inquirer")):
            before = time.monotonic_ns()
            print(file=process.stdin, flush=True)
            assert [process.stdout.readline() for _ in range(2)][0] == "awake\n"
            assert daemon.rule("tracepoint")["events"] == 0
            held_ns = time.monotonic_ns() - before
            time.sleep(held_ns / 1e9)  # so that a later freeze cannot pass for an early one
        trigger = only_trigger(daemon, 1)
    assert trigger["reason"].endswith(f", in {name} (pid {process.pid})") and trigger["freeze_ns"] < held_ns


def test_a_history_that_lags_neither_adds_a_session_nor_loses_one(daemon, service):
    daemon.start(triggers={"application": True, "process": service.name})
    with start(daemon, service, "ask", "up", "wait", "name", "another", "ask", "wrong", "wait") as renamed:
        renamed.stdout.readline()
        only_trigger(daemon, 1)
        with held(daemon.process.pid):
            print(file=renamed.stdin, flush=True)
            assert [renamed.stdout.readline() for _ in range(2)] == ["awake\n", "1\n"]
            unknown = start(daemon, service, "ask", "right", "wait")
            unknown.stdout.readline()
        with unknown:
            assert only_trigger(daemon, 2)["reason"] == "right"
    assert (daemon.sessions(), daemon.rule("application")["events"]) == ([1, 2], 2)


def test_a_mark_in_a_reason_or_a_name_is_left_as_it_is(daemon, service):
    daemon.start(triggers={"tracepoint": {"name": "task:task_rename", "filter": f'oldcomm == "{service.name}"'}})
    with start(daemon, service, "name", "a\x1ab", "wait") as process:
        reason = only_trigger(daemon, 1)["reason"]
    assert "newcomm=a\x1ab" in reason and reason.endswith(f" (pid {process.pid})")
