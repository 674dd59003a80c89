"""Each kind of rule, its narrowing and its limits, on this machine's own kernel."""

import os
import shutil
import signal
import subprocess

import pytest

from support.daemon import eventually
from support.daemon_fixtures import compile_workload
from support.programs import TOP
from support.rules import function_rule, needs_uprobes, only_trigger, run, start

MS = 1_000_000


def test_a_fatal_signal_fires_and_a_handled_one_does_not(daemon, service):
    daemon.start(triggers=[{"name": "crash", "signal": ["segv", "abrt"], "process": service.name},
                           {"name": "any", "signal": "segv", "handled": True, "process": service.name, "limit": "0/h"}])
    assert run(daemon, service, "survive").returncode == 0
    run(daemon, service, "name", "another", "crash")
    for session, action, name in ((1, "crash", "SIGSEGV"), (2, "abort", "SIGABRT")):
        pid = run(daemon, service, action).pid
        trigger = only_trigger(daemon, session)
        assert (trigger["rule"], trigger["tid"], trigger["event_ns"]) == ("crash", pid, 0)
        assert trigger["reason"].startswith(name) and trigger["freeze_ns"] > 0
    assert (daemon.rule("crash")["events"], daemon.rule("any")["events"]) == (2, 2)


def test_a_process_that_is_gone_before_the_daemon_looks_still_counts(daemon, service):
    daemon.start(triggers={"name": "crash", "signal": "segv", "process": service.name})
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        run(daemon, service, "name", "another", "crash")
        pid = run(daemon, service, "crash").pid
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert only_trigger(daemon, 1)["tid"] == pid
    assert daemon.rule("crash")["events"] == 1


def test_a_signal_that_dumps_no_core_fires_for_its_target(daemon, service):
    daemon.start(triggers={"signal": "term", "process": service.name})
    with start(daemon, service, "ask", "up", "wait") as target:
        target.stdout.readline()
        target.send_signal(signal.SIGTERM)
        trigger = only_trigger(daemon, 1)
    assert trigger["tid"] == target.pid and trigger["reason"].startswith("SIGTERM sent to")


def test_narrowing_by_cgroup_and_unit(daemon, service):
    rule = {"application": True, "limit": "0/h"}
    daemon.start(triggers=[{**rule, "name": "everywhere", "cgroup": "/"},
                           {**rule, "name": "cgroup", "cgroup": "/no/such"},
                           {**rule, "name": "unit", "unit": "no-such"}, {**rule, "name": "glob", "process": "s*"}])
    with start(daemon, service, "ask", "x", "wait"):
        eventually(lambda: daemon.rule("glob")["events"])
    assert [rule["events"] for rule in daemon.status()["triggers"]] == [1, 0, 0, 1]


def test_a_delay_comes_between_the_event_and_the_freeze(daemon, service):
    daemon.start(triggers={"name": "late", "application": True, "delay": "1s"})
    run(daemon, service, "ask", "first", "ask", "second")
    trigger = only_trigger(daemon, 1)
    assert trigger["reason"] == "first" and trigger["freeze_ns"] >= 1000 * MS
    assert daemon.rule("late")["suppressed"] == 1


def test_a_timer_keeps_to_its_limit(daemon):
    daemon.start(triggers={"name": "tick", "timer": "20ms", "limit": "2/h"})
    rule = eventually(lambda: (rule := daemon.rule("tick"))["suppressed"] > 3 and rule)
    assert rule["sessions"] == 2
    assert daemon.triggers(2)[0]["reason"] == "every 20 ms"


def test_a_tracepoint_with_a_filter(daemon, service):
    daemon.start(triggers=[
        {"name": "rename", "tracepoint": {"name": "task:task_rename", "filter": f'newcomm == "{service.name}!"'}},
        {"name": "absent", "tracepoint": "no:such"},
        {"name": "wrong", "tracepoint": {"name": "task:task_rename", "filter": "colour == 1"}}])
    pid = run(daemon, service, "name", "other", "name", f"{service.name}!").pid
    trigger = only_trigger(daemon, 1)
    assert trigger["tid"] == pid and f"oldcomm=other newcomm={service.name}!" in trigger["reason"]
    assert "no tracepoint no:such" in daemon.rule("absent")["reason"]
    assert "refuses the filter 'colour == 1'" in \
        daemon.backtrail.run("status", status=int(not daemon.status()["recording"])).stdout


def test_an_event_that_comes_while_the_last_is_handled_needs_no_third_to_be_seen(daemon, service):
    cpus, name = sorted(os.sched_getaffinity(0)), f"{service.name}!"
    daemon.wrapper = ("taskset", "-c", str(cpus[0]))
    daemon.start(triggers={"name": "rename", "limit": "0/h", "process": f"{service.name}*",
                           "tracepoint": {"name": "task:task_rename", "filter": f'newcomm == "{name}"'}})
    for pairs, gap_us in enumerate(range(10, 400, 15), 1):
        run(daemon, "taskset", "-c", cpus[-1], service, "name", name, "spin", gap_us, "name", name)
        eventually(lambda: daemon.rule("rename")["events"] == 2 * pairs, timeout=30)


def test_an_application_asks_from_its_own_thread(daemon, service):
    assert run(daemon, service, "ask", "nobody listens").output == "0\n"
    daemon.start(triggers={"application": "deadline*"})
    process = run(daemon, service, "ask", "other", "ask", "deadline missed")
    trigger = only_trigger(daemon, 1)
    assert (trigger["reason"], trigger["tid"]) == ("deadline missed", process.pid)


@pytest.mark.parametrize("compiler", [["gcc", "-xc", "-std=c99", "-D_POSIX_C_SOURCE=200809L"], ["g++", "-xc++"]],
                         ids=["c", "c++"])
def test_the_header_stands_alone(compiler):
    subprocess.run([*compiler, "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-fsyntax-only", "-"],
                   input=f'#include "{TOP}/include/backtrail.h"\n', text=True, check=True)


@pytest.mark.parametrize("action", ["storm", pytest.param("quick", marks=needs_uprobes)])
def test_a_storm_makes_few_sessions_and_every_event_is_counted(daemon, service, action):
    rule = {"name": "f", "application": True} if action == "storm" else function_rule(service)
    daemon.start(triggers={**rule, "limit": "3/h"})
    run(daemon, service, action, 10_000)
    counts = eventually(lambda: (rule := daemon.rule("f"))["events"] >= 10_000 and rule)
    assert counts["events"] == 10_000 == sum(counts[key] for key in ("sessions", "noted", "suppressed", "dropped"))
    assert 1 <= counts["sessions"] <= 3
    assert sum(len(daemon.triggers(n + 1)) for n in range(counts["sessions"])) == counts["sessions"] + counts["noted"]


@pytest.mark.parametrize("limits", [{"overall": "1/h"}, {"daily_bytes": "1K"}], ids=["overall", "daily"])
def test_limits_over_all_rules_spare_an_administrator(daemon, service, limits):
    settings = {"triggers": [{"name": name, "application": name} for name in "ab"], "limits": limits}
    daemon.start(**settings)
    run(daemon, service, "ask", "a")
    daemon.triggers(1)
    if "daily_bytes" in limits:
        daemon.stop()
        eventually(lambda status=daemon.start(**settings).status: status()["limits"]["reached"])
    run(daemon, service, "ask", "b")
    eventually(lambda: daemon.rule("b")["suppressed"])
    assert f"limits.{next(iter(limits))}" in daemon.status()["limits"]["reached"]
    assert daemon.trigger() == 2


@needs_uprobes
def test_a_function_fires_in_running_and_later_processes_and_threads(daemon, service):
    with start(daemon, service, "ask", "up", "wait", "request", 0) as earlier:
        earlier.stdout.readline()
        daemon.start(triggers=function_rule(service))
        earlier.communicate()
    assert only_trigger(daemon, 1)["tid"] == earlier.pid
    tid = int(run(daemon, service, "thread", 0).output)
    assert only_trigger(daemon, 2)["tid"] == tid


@needs_uprobes
def test_a_rule_is_not_called_armed_before_its_probes_are_in(daemon, service):
    daemon.start()
    daemon.write_config(triggers={"name": "new", "function": {"image": str(service), "name": "main"}})
    daemon.process.send_signal(signal.SIGHUP)
    (rule,) = eventually(lambda: [rule for rule in daemon.status()["triggers"] if rule["state"] == "armed"])

    assert "hits_per_second" in rule


@needs_uprobes
def test_a_slow_call_fires_while_it_is_still_running(daemon, service):
    daemon.start(triggers=function_rule(service, slower_than="400ms"))
    run(daemon, service, "quick", 2000, "nested", 1, "exit")
    with start(daemon, service, "nested", 600_000) as stuck:
        trigger = only_trigger(daemon, 1)
        stuck.kill()
    assert trigger["tid"] == stuck.pid and "handle_request took longer than 400 ms" in trigger["reason"]
    assert daemon.rule("f")["events"] == 1


@needs_uprobes
@pytest.mark.parametrize("name", ["shop::Cart::checkout", "shop::Cart::checkout( long )", "_ZN4shop4Cart8checkoutEl"])
def test_cxx_names_and_exceptions_through_a_timed_function(daemon, open_path, name):
    program = compile_workload("handlers.cc", open_path / "handlers")
    daemon.start(triggers=function_rule(program, name, slower_than="400ms"))
    assert daemon.rule("f")["state"] == "armed"
    process = run(daemon, program, -1, 0, 1, 600, 0)
    assert (process.returncode, process.output) == (0, "caught\n")
    assert only_trigger(daemon, 1)["tid"] == process.pid


@needs_uprobes
@pytest.mark.parametrize("upgrade", [os.rename, shutil.copyfile], ids=["renamed-over", "written-over"])
def test_a_function_rule_follows_an_upgrade(daemon, service, upgrade):
    daemon.start(triggers={**function_rule(service), "limit": "0/h"})
    upgrade(compile_workload("service.c", service.with_name("new"), "-DPADDING", "-O0"), service)

    def fires():
        assert run(daemon, service, "request", 0).returncode == 0
        return daemon.rule("f")["events"]
    eventually(fires)


@needs_uprobes
def test_a_function_that_cannot_be_probed_is_explained_and_the_rest_run(daemon, service, open_path):
    subprocess.run(["strip", service, "-o", open_path / "stripped"], check=True)
    os.mkfifo(open_path / "fifo")
    cases = {"no such function": (service, "handle_requests"), "was inlined away: it": (service, "checksum"),
             "is stripped": (open_path / "stripped", "handle_request"), "not an ELF": (daemon.config, "f"),
             "No such file": (open_path / "later", "handle_request"), "not a regular file": (open_path / "fifo", "f")}
    daemon.start(triggers=[{**function_rule(*case), "name": reason} for reason, case in cases.items()])
    for rule in daemon.status()["triggers"]:
        assert rule["state"] == "unavailable" and rule["name"] in rule["reason"]
    shutil.copy(service, open_path / "later")
    eventually(lambda: daemon.rule("No such file")["state"] == "armed")


@needs_uprobes
def test_our_own_processes_never_trigger(daemon, open_path):
    own = [shutil.copy(daemon.backtrail.programs / name, open_path) for name in ("backtraild", "backtrail-worker",
                                                                                 "backtrail")]
    daemon.backtrail.programs = open_path
    daemon.start(triggers=[{**function_rule(program, "sql_finish"), "name": program[-6:]} for program in own[:2]])
    assert [daemon.trigger(), daemon.trigger()] == [1, 2]
    assert [(rule["state"], rule["events"]) for rule in daemon.status()["triggers"]] == [("armed", 0)] * 2


def test_when_arms_a_rule_once(daemon, service):
    daemon.start()
    rule = f"{{signal: segv, process: {service.name}}}"
    with start(daemon, *daemon.backtrail.command("trigger", "--when", rule, "--reason", "hunt", "--wait")) as client:
        eventually(lambda: daemon.status()["triggers"])
        pid = run(daemon, service, "crash").pid
        assert client.communicate()[0] == "1\n"
    trigger = only_trigger(daemon, 1)
    assert trigger["tid"] == pid and trigger["reason"].startswith("hunt: SIGSEGV")
    assert "did not fire within 100 ms" in \
        daemon.backtrail.run("trigger", "--when", rule, "--timeout", "100ms", status=1).stderr
    eventually(lambda: not daemon.status()["triggers"])
    assert "--when:1:2: unknown key 'signl'" in \
        daemon.backtrail.run("trigger", "--when", "{signl: segv}", status=2).stderr
    assert "no tracepoint" in daemon.backtrail.run("trigger", "--when", "tracepoint: no:such", status=1).stderr
