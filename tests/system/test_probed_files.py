"""The files that function rules probe, and what the daemon leaves in the kernel."""

import os
import subprocess

import pytest

from support.daemon import Daemon, eventually
from support.daemon_fixtures import compile_workload
from support.programs import Backtrail
from support.rules import function_rule, needs_uprobes, run

pytestmark = needs_uprobes


def definitions(pid):
    """The uprobes that a daemon has defined, by a mount of tracefs that nothing else sees."""
    script = "mount -t tracefs tracefs /mnt && cat /mnt/uprobe_events"
    lines = subprocess.check_output(["unshare", "--mount", "sh", "-c", script], text=True).splitlines()
    return [line for line in lines if line.startswith(f"p:backtrail/pid{pid}_")]


def counting_rule(service):
    return {**function_rule(service), "limit": "0/h"}


def await_state(daemon, state):
    return eventually(lambda: (rule := daemon.rule("f"))["state"] == state and rule)


def fires(daemon, service):
    before = daemon.rule("f")["events"]
    assert run(daemon, service, "request", 0).returncode == 0
    return daemon.rule("f")["events"] > before


@pytest.mark.parametrize("replaced", [False, True], ids=["newest", "older"])
def test_the_probes_are_out_when_a_writers_open_returns(daemon, service, replaced):
    daemon.start(triggers=counting_rule(service))
    target = service
    if replaced:
        os.link(service, target := service.with_name("old"))
        os.rename(compile_workload("service.c", service.with_name("new"), "-DPADDING", "-O0"), service)
        eventually(lambda: len(definitions(daemon.process.pid)) == 2)
    assert definitions(daemon.process.pid)
    with target.open("r+b"):
        assert len(definitions(daemon.process.pid)) == replaced
        assert daemon.rule("f")["state"] == ("armed" if replaced else "unavailable")
    eventually(lambda: fires(daemon, service))


def test_a_program_that_is_written_over_runs_at_once(daemon, service):
    versions = [compile_workload("service.c", service.with_name(level), "-DPADDING", level) for level in ("-O0", "-Os")]
    daemon.start(triggers=function_rule(service, slower_than="1min"))
    for version in versions * 2:
        await_state(daemon, "armed")
        done = run(daemon, "sh", "-c", 'cp "$0" "$1" && exec "$1" nested 1 survive', version, service)
        assert done.returncode == 0


def test_a_file_that_is_open_for_writing_is_probed_when_it_is_closed(daemon, service):
    with service.open("r+b"):
        daemon.start(triggers=counting_rule(service))
        assert "is open for writing" in daemon.rule("f")["reason"] and not definitions(daemon.process.pid)
    eventually(lambda: fires(daemon, service))


def test_a_writer_that_does_not_wait_gets_in_at_a_later_try(daemon, service):
    def opens():
        try:
            os.close(os.open(service, os.O_WRONLY | os.O_NONBLOCK))
        except BlockingIOError:
            return False
        return True

    daemon.start(triggers=counting_rule(service))
    assert not opens()
    eventually(opens, timeout=30)
    eventually(lambda: fires(daemon, service))


def test_without_a_lease_the_rule_fires_and_says_what_to_avoid(daemon, service):
    os.chown(service, 65534, 65534)
    daemon.wrapper = ("setpriv", "--bounding-set", "-lease")
    daemon.start(triggers=counting_rule(service))
    assert "needs CAP_LEASE" in await_state(daemon, "armed")["reason"]
    eventually(lambda: fires(daemon, service))


def test_two_daemons_share_a_function_and_each_removes_only_its_own(daemon, service, programs, open_path):
    other = Daemon(Backtrail(programs, open_path / "other")).start(triggers=counting_rule(service))
    try:
        stopped = daemon.start(triggers=counting_rule(service)).process.pid
        run(daemon, service, "quick", 3)
        eventually(lambda: (daemon.rule("f")["events"], other.rule("f")["events"]) == (3, 3))
        daemon.stop()
        assert not definitions(stopped) and len(definitions(other.process.pid)) == 1
    finally:
        other.stop()
