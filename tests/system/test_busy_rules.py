"""Events that come while the daemon is busy: with a reload, a search for a function, or a save."""

import contextlib
import fcntl
import os
import shutil
import signal

import pytest

from support.daemon import eventually
from support.rules import function_rule, needs_uprobes, only_trigger, run, start

NEVER_FREEZE = {"limit": "0/h"}


class Search:
    """Puts a script before the worker, by which its search for a function waits or fails."""

    def __init__(self, daemon, directory):
        self.daemon, self.hold, self.failure = daemon, directory / "hold", directory / "fail"
        for name in ("backtraild", "backtrail"):
            shutil.copy(daemon.backtrail.programs / name, directory)
        shutil.copy(daemon.backtrail.programs / "backtrail-worker", directory / "real-worker")
        (directory / "backtrail-worker").write_text(f"""#!/bin/sh
            [ "$1" != find-function ] || [ ! -e {self.hold} ] || read -r _ <{self.hold}
            [ "$1" != find-function ] || [ ! -e {self.failure} ] || exit 1
            exec {directory}/real-worker "$@"\n""")
        (directory / "backtrail-worker").chmod(0o755)
        daemon.backtrail.programs = directory

    @contextlib.contextmanager
    def held_in_reload(self, **sections):
        os.mkfifo(self.hold, 0o644)
        self.daemon.write_config(**sections)
        self.daemon.process.send_signal(signal.SIGHUP)
        with self.hold.open("w"):
            self.hold.unlink()
            yield


@pytest.fixture
def search(daemon, open_path):
    return Search(daemon, open_path)


@contextlib.contextmanager
def save_held(daemon):
    with (daemon.backtrail.store / "last-id").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def soon(condition):
    return eventually(condition, timeout=30)


@needs_uprobes
def test_a_search_for_a_function_holds_up_no_other_rule(daemon, search, service):
    crash = {"name": "crash", "signal": "segv", "process": service.name}
    daemon.start(triggers=crash)
    with search.held_in_reload(triggers=[function_rule(service), {**crash, **NEVER_FREEZE},
                                         {"name": "late", "application": True, "delay": "10ms"}]):
        pid = run(daemon, service, "ask", "why", "crash").pid
        soon(lambda: (daemon.rule("crash")["events"], daemon.rule("late")["sessions"]) == (1, 1))
    assert only_trigger(daemon, 1)["tid"] == pid


@needs_uprobes
def test_a_changed_rule_stays_in_force_until_its_new_form_is_ready(daemon, search, service):
    daemon.start(triggers={**function_rule(service), **NEVER_FREEZE})
    with search.held_in_reload(triggers=function_rule(service)):
        run(daemon, service, "quick", 5)
        soon(lambda: daemon.rule("f")["suppressed"] == 5)
    soon(lambda: "the configuration" in daemon.log)
    assert run(daemon, service, "quick", 1).pid == only_trigger(daemon, 1)["tid"]
    assert daemon.rule("f")["events"] == 6


@needs_uprobes
def test_a_search_that_failed_is_made_again(daemon, search, service):
    search.failure.touch()
    daemon.start(triggers=function_rule(service))
    assert "cannot read the symbols" in daemon.rule("f")["reason"]
    search.failure.unlink()
    soon(lambda: daemon.rule("f")["state"] == "armed")
    assert run(daemon, service, "quick", 1).pid == only_trigger(daemon, 1)["tid"]


@pytest.mark.parametrize("change", [{"delay": "1ms"}, {}, None], ids=["shorter", "no-delay", "removed"])
def test_an_event_that_waits_out_its_delay_has_an_outcome_after_a_reload(daemon, service, change):
    rule = {"name": "late", "application": True}
    daemon.start(triggers={**rule, "delay": "1min"})
    run(daemon, service, "ask", "why")
    soon(lambda: daemon.rule("late")["events"])
    daemon.reload(triggers=[] if change is None else {**rule, **change})
    soon(lambda: daemon.status()["totals"]["dropped" if change is None else "sessions"] == 1)
    assert change is None or only_trigger(daemon, 1)["reason"] == "why"


def test_events_that_a_session_cannot_take_make_the_next(daemon, service):
    daemon.start(triggers={"name": "rename", "tracepoint": {"name": "task:task_rename",
                                                            "filter": f'newcomm == "{service.name}!"'}})
    with save_held(daemon):
        run(daemon, service, *["name", f"{service.name}!"] * 70)
        counts = soon(lambda: (rule := daemon.rule("rename"))["events"] == 70 and rule)
    assert (counts["sessions"], counts["noted"], counts["dropped"]) == (2, 62, 6)
    assert [len(daemon.triggers(session)) for session in (1, 2)] == [32, 32]


def test_when_is_not_answered_with_a_session_from_before_its_event(daemon, service):
    daemon.start(triggers={"application": "first"})
    with start(daemon, *daemon.backtrail.command("trigger", "--when", "application: second")) as client:
        soon(lambda: len(daemon.status()["triggers"]) == 2)
        with save_held(daemon):
            run(daemon, service, "ask", "first", "ask", "second")
            soon(lambda: daemon.status()["totals"]["events"] == 2)
        assert client.communicate()[0] == "2\n"
    trigger = only_trigger(daemon, 2)
    assert trigger["reason"] == "second" and trigger["freeze_ns"] >= trigger["event_ns"]


@needs_uprobes
def test_calls_that_come_too_fast_to_be_timed_are_reported(daemon, service):
    daemon.start(triggers=function_rule(service, slower_than="1min"))
    assert (daemon.rule("f")["overflows"], daemon.rule("f")["reason"]) == (0, None)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        run(daemon, service, "quick", 10_000)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert "too fast to be timed" in soon(lambda: (rule := daemon.rule("f"))["overflows"] and rule)["reason"]
