"""Rules with slower_than: programs behave as without them, and only calls that go on are slow."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import timed
from support.daemon import Daemon, eventually, may_trace
from support.daemon_fixtures import compile_workload
from support.programs import Backtrail
from support.rules import function_rule, needs_uprobes, only_trigger, run, start

pytestmark = [needs_uprobes, pytest.mark.skipif(not may_trace(), reason="the daemon needs root and perf events"),
              pytest.mark.long_when_sanitized]

UNLIMITED = {"limits": {"overall": "none", "daily_bytes": "none"}, "capture": {"memory": "16M"}}
BUILDS = {"plain": [], "stripped": ["-rdynamic", "-s", "-fcf-protection", "-fno-plt"]}


def run_together(program, scenarios, ms):
    processes = {name: subprocess.Popen([program, name, str(ms)], stdout=subprocess.PIPE, text=True)
                 for name in scenarios}
    return {name: (process.communicate()[0], process.returncode) for name, process in processes.items()}


def all_triggers(daemon):
    return [trigger for session in range(daemon.status()["totals"]["sessions"])
            for trigger in daemon.triggers(session + 1)]


@pytest.fixture(scope="module", params=BUILDS)
def outcome(request, programs):
    """What each scenario printed without the rules, what with them, and what fired."""
    with tempfile.TemporaryDirectory(prefix="backtrail-") as directory:
        os.chmod(directory, 0o755)
        program = compile_workload("timed.cc", Path(directory) / "timed", *BUILDS[request.param])
        alone, probed = run_together(program, timed.SCENARIOS, 700), {}
        daemon = Daemon(Backtrail(programs, Path(directory) / "store"))
        try:
            daemon.start(triggers=timed.rules(program, "300ms"), **UNLIMITED)
            assert {rule["state"] for rule in daemon.status()["triggers"]} == {"armed"}
            for batch in timed.BATCHES:
                probed.update(run_together(program, batch, 700))
            return alone, probed, timed.by_scenario(all_triggers(daemon))
        finally:
            daemon.stop()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return compile_workload("timed.cc", tmp_path_factory.mktemp("timed") / "timed")


@pytest.fixture
def program(built, open_path):
    subprocess.run(["cp", built, open_path], check=True)
    return open_path / "timed"


@contextlib.contextmanager
def running(daemon, *command):
    with start(daemon, *command) as process:
        try:
            yield process
        finally:
            process.kill()


def test_every_scenario_behaves_as_without_the_rules(outcome):
    alone, probed, _ = outcome
    assert probed == alone and {status for _, status in alone.values()} == {0}
    assert probed["coroutines"][0] == "served 10 and 10\n" and probed["cancel"][0] == "cleaned up\n"


@pytest.mark.parametrize("scenario", timed.SCENARIOS)
def test_a_call_is_slow_only_while_it_goes_on(outcome, scenario):
    timed.check_fired(scenario, outcome[2][scenario])


def test_calls_that_ended_while_the_daemon_stood_still_are_timed_by_their_exits(daemon, service):
    daemon.start(triggers=function_rule(service, slower_than="200ms"))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        pid = run(daemon, service, "quick", 5, "nested", 300, "quick", 5).pid
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert only_trigger(daemon, 1)["tid"] == pid and daemon.rule("f")["events"] == 1


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_every_way_out_of_a_switch_is_probed(daemon, open_path, flags):
    program = compile_workload("timed.cc", open_path / "timed", *flags)
    daemon.start(triggers=function_rule(program, "choose", slower_than="1min"))
    run(daemon, program, "switch", 200)
    # Seven entries and exits, and the exit of the function that one way jumps to and another calls.
    assert eventually(lambda: daemon.rule("f")["hits"]) == 15


def test_status_says_what_is_not_timed_or_not_seen(daemon, program, open_path):
    (open_path / "inlined.c").write_text("""
        volatile int sink;
        void step(int i) { sink += i; }
        int main(int argc, char **argv) { step(argc); }""")
    for name, flags in (("debug", ["-g"]), ("bare", [])):
        subprocess.run(["gcc", "-O2", *flags, open_path / "inlined.c", "-o", open_path / name], check=True)
    rules = {"forward": function_rule(program, "forward", slower_than="1s"),
             "handle": function_rule(program, "handle", slower_than="1s"),
             "unprobeable": function_rule(program, "unprobeable"),
             "debug": function_rule(open_path / "debug", "step"), "bare": function_rule(open_path / "bare", "step")}
    daemon.start(triggers=[{**rule, "name": name} for name, rule in rules.items()])
    said = {rule["name"]: (rule["state"], rule["reason"]) for rule in daemon.status()["triggers"]}
    assert said.pop("handle") == ("armed", None)
    for name, state, words in (("forward", "armed", "(as to usleep) is not timed to its end"),
                               ("unprobeable", "unavailable", "cannot be probed safely"),
                               ("debug", "armed", "also inlined, as in main"),
                               ("bare", "armed", "may also be inlined")):
        assert said[name][0] == state and words in said[name][1]


def test_a_jump_through_the_plt_to_the_same_library_is_followed(daemon, open_path):
    library = compile_workload("timed.cc", open_path / "libtimed.so", "-shared", "-fPIC", "-s", "-Dmain=run",
                               "-Wl,-Bsymbolic-functions", "-Wl,--export-dynamic-symbol=helper")
    (open_path / "main.cc").write_text("int run(int, char **); int main(int n, char **v) { return run(n, v); }")
    subprocess.run(["g++", open_path / "main.cc", library, "-o", open_path / "main"], check=True)
    assert "<helper@plt>" in subprocess.check_output(["objdump", "--disassemble=choose", library], text=True)
    daemon.start(triggers=function_rule(library, "choose", slower_than="1min"))
    run(daemon, open_path / "main", "switch", 200)
    assert eventually(lambda: daemon.rule("f")["hits"]) == 16  # those above, and the jump


def is_probed(pid, program, function):
    """Does the process's code differ from the file's at the start of the function?"""
    (address,) = (int(line.split()[0], 16) for line in subprocess.check_output(["nm", program], text=True).splitlines()
                  if line.endswith(f" {function}"))
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), 4, base + address) != program.read_bytes()[address:address + 4]


@pytest.mark.parametrize("more", [{"slower_than": "1min"}, {}], ids=["timed", "entry"])
def test_probes_that_cost_too_much_are_taken_out(daemon, program, more):
    daemon.start(triggers={**function_rule(program, "handle", **more), "limit": "0/h"})
    with running(daemon, program, "busy", 600_000) as busy:
        rule = eventually(lambda: (rule := daemon.rule("f"))["hits_per_second"] and rule)
        assert rule["state"] == "armed" and rule["max_overhead"] == 0.1 and is_probed(busy.pid, program, "handle")
        rule = eventually(lambda: (rule := daemon.rule("f"))["state"] == "suspended" and rule)
        assert not is_probed(busy.pid, program, "handle")
    assert "max_overhead is 10%" in rule["reason"] and rule["suspensions"] == 1 and rule["resumes_in_ns"] > 0
    eventually(lambda: f"has taken its probes out for 30 s: in busy (pid {busy.pid})" in daemon.log)


def test_a_thread_that_mostly_waits_for_a_cpu_is_protected_too(daemon, program):
    daemon.start(triggers=function_rule(program, "handle", slower_than="1min"))
    pinned = ("taskset", "-c", min(os.sched_getaffinity(0)))
    # The scheduler's weights leave it 36 parts in 1,060 of the CPU, and nearly all of that goes to the probes.
    with running(daemon, *pinned, program, "leaf", 600_000), \
            running(daemon, *pinned, "nice", "-n", 15, program, "busy", 600_000):
        eventually(lambda: daemon.rule("f")["state"] == "suspended", timeout=40)


@pytest.mark.long
def test_a_suspended_rule_tries_again_and_waits_longer_each_time(daemon, program):
    daemon.start(triggers=function_rule(program, "handle", slower_than="300ms"))
    with running(daemon, program, "busy", 600_000):
        eventually(lambda: "out for 30 s" in daemon.log and "out for 1 min" in daemon.log.replace("60 s", "1 min"))
    eventually(lambda: daemon.rule("f")["state"] == "armed")
    assert run(daemon, program, "sleeps", 700).pid == only_trigger(daemon, 1)["tid"]


def test_a_short_burst_a_modest_rate_and_no_limit_keep_the_probes(daemon, program, open_path):
    other = open_path / "other"
    subprocess.run(["cp", program, other], check=True)
    daemon.start(triggers=[function_rule(program, "handle", slower_than="1min"),
                           {**function_rule(other, "handle", slower_than="1min", max_overhead="none"), "name": "free"}])
    with running(daemon, other, "busy", 600_000), running(daemon, program, "paced", 600_000):
        run(daemon, program, "busy", 800)
        run(daemon, program, "idle", 2000)
        paced, free = daemon.status()["triggers"]
        table = daemon.backtrail.run("status").stdout
    assert (paced["state"], free["state"], free["max_overhead"]) == ("armed", "armed", None)
    assert 0 < paced["hits_per_second"] <= 202 < free["hits_per_second"]  # two for each sleep of 10 ms
    assert 0 < paced["overhead"] < free["overhead"] and "HITS/S" in table and "% CPU" in table


def test_the_metrics_count_every_hit(daemon, service):
    daemon.start(triggers=function_rule(service, slower_than="1min"))
    run(daemon, service, "quick", 500)
    eventually(lambda: daemon.rule("f")["hits"] == 1000)
    daemon.trigger()
    metrics = daemon.socket.with_name("backtrail.prom")
    eventually(lambda: metrics.exists() and 'backtrail_rule_hits_total{rule="f"} 1000\n' in metrics.read_text())
    cost = daemon.rule("f")["cost_ns"]
    assert cost > 0 and f'backtrail_rule_cost_seconds_total{{rule="f"}} {cost / 1e9:.6f}\n' in metrics.read_text()


def test_a_busy_function_that_is_only_jumped_to_does_not_cost_the_rule(daemon, program):
    daemon.start(triggers=function_rule(program, "choose", slower_than="300ms"))
    with running(daemon, program, "busy-helper", 600_000):
        rule = eventually(lambda: "too busy to probe" in ((rule := daemon.rule("f"))["reason"] or "") and rule)
        assert rule["state"] == "armed"
        run(daemon, program, "local-others", 700)
        assert run(daemon, program, "local-sleeps", 700).pid == only_trigger(daemon, 1)["tid"]
        assert daemon.rule("f")["hits_per_second"] <= 4
