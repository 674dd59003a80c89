"""A stripped Go program that was running before the daemon: its names, its stacks, and rules on its functions."""

import contextlib
import subprocess
import time

import pytest

from support.daemon import eventually
from support.go import GOROUTINES, STRIPPED, build_go, line_of, needs_go
from support.rules import function_rule, needs_uprobes, only_trigger

pytestmark = [needs_go, needs_uprobes]

UNLIMITED = {"limits": {"overall": "none", "daily_bytes": "none"}, "capture": {"memory": "16M", "frequency": 997}}


@pytest.fixture(scope="module", params=[pytest.param([], id="fixed"),
                                        pytest.param(["-buildmode=pie"], id="pie", marks=pytest.mark.long)])
def program(request, module_open_path):
    return build_go(GOROUTINES, module_open_path / f"goroutines{len(request.param)}", STRIPPED, *request.param)


@pytest.fixture
def server(program):
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
    assert process.returncode == 0


@contextlib.contextmanager
def serving(server, command):
    print(command, file=server.stdin, flush=True)
    yield
    assert server.stdout.readline() == "done\n"


def serve(server, *commands):
    for command in commands:
        with serving(server, command):
            pass


def goroutine_stack(daemon, session):
    return daemon.backtrail.sql(session, f"SELECT * FROM stacks WHERE tid = {only_trigger(daemon, session)['tid']}"
                                         " ORDER BY depth")


def test_a_stack_that_grows_is_no_second_event(daemon, program, server):
    daemon.start(triggers={**function_rule(program, "main.recurse"), "limit": "1/h"})
    serve(server, "deep 100")
    eventually(lambda: daemon.rule("f")["events"] >= 101)
    assert daemon.rule("f")["events"] == 101


def test_only_the_slow_request_fires_and_show_says_where_it_waits(daemon, program, server):
    daemon.start(triggers=function_rule(program, "main.handle", slower_than="400ms"), **UNLIMITED)
    with serving(server, "sleep 1 8"):
        pass
    serve(server, "deep 100 2", "panic 0", "exit 0 3")
    time.sleep(0.6)
    assert daemon.rule("f")["events"] == 0
    serve(server, "grow 900")
    assert "unsure" not in only_trigger(daemon, 1)["reason"] and daemon.rule("f")["events"] == 1
    frames = [(frame["function"], frame["line"]) for frame in goroutine_stack(daemon, 1)]
    assert [name for name, _ in frames[:6]] == ["runtime.gopark", "time.Sleep", "main.nap", "main.backend",
                                                "main.handle", "main.serve"]
    assert frames[2:4] == [("main.nap", line_of(GOROUTINES, "// inlined")),
                           ("main.backend", line_of(GOROUTINES, "// calls nap"))]
    assert frames[-1][0] == "runtime.goexit"
    shown = " ".join(daemon.backtrail.run("show", 1).stdout.split())
    assert "its goroutine was then waiting in runtime.gopark < time.Sleep" in shown
    assert f"Stack of a goroutine of pid {server.pid}" in shown


@pytest.mark.parametrize("kind, name", [("spin", "main.handle"), ("spin", "main.spin"), ("block", "main.handle")])
def test_a_call_that_keeps_its_thread_is_slow_too(daemon, program, server, kind, name):
    daemon.start(triggers=function_rule(program, name, slower_than="200ms"), **UNLIMITED)
    serve(server, f"{kind} 700")
    names = [frame["function"] for frame in goroutine_stack(daemon, 1)]
    assert "unsure" not in only_trigger(daemon, 1)["reason"] and daemon.rule("f")["events"] == 1
    assert names[names.index(f"main.{kind}"):][:3] == [f"main.{kind}", "main.handle", "main.serve"]


def test_samples_have_names_and_whole_stacks(daemon, server):
    daemon.start(**UNLIMITED)
    serve(server, "spin 300")
    folded = daemon.backtrail.run("export", daemon.trigger(), "--format", "folded", "--pid", server.pid).stdout
    spinning = [line for line in folded.splitlines() if ";main.spin " in line]
    assert spinning and all("runtime.goexit;" in line and "main.serve;main.handle;main.spin " in line
                            for line in spinning), folded


def test_status_says_what_cannot_be_seen(daemon, program):
    daemon.start(triggers=[{**function_rule(program, name, slower_than="1s"), "name": name}
                           for name in ("main.nap", "runtime.memmove", "main.absent")])
    assert "inlined away" in daemon.rule("main.nap")["reason"]
    assert "assembly" in daemon.rule("runtime.memmove")["reason"]
    assert "stripped" not in daemon.rule("main.absent")["reason"]
