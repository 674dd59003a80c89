"""The daemon on this machine's kernel, with what Linux 5.14 and 5.15 lack refused as they refuse it."""

import signal

from support.crashes import WITH_IMAGES
from support.daemon import eventually
from support.injector import preload
from support.rules import function_rule, needs_uprobes, only_trigger, run, start


def pretend(daemon, version):
    preload(daemon, "old_kernel.c", f"OLD_KERNEL={version}")


def lacks(daemon):
    """Those of the trace drivers depend on this machine."""
    return {lack["since"]: lack["feature"] for lack in daemon.status()["kernel_lacks"]
            if lack["since"] in ("5.15", "6.0", "6.1")}


def states(daemon):
    return {source["kind"]: source["state"] for source in daemon.status()["sources"]}


def test_on_5_14_a_crash_gives_a_session_with_its_stack_and_status_says_what_is_missing(daemon, service):
    pretend(daemon, 514)
    daemon.start(triggers={"name": "crash", "signal": ["segv", "abrt"], "process": service.name}, **WITH_IMAGES)
    assert daemon.rule("crash")["state"] == "armed"
    pid = run(daemon, service, "spin", 50_000, "crash").pid

    trigger = only_trigger(daemon, 1)
    assert (trigger["tid"], trigger["reason"]) == (pid, f"SIGSEGV in {service.name} (pid {pid})")
    stack = daemon.backtrail.sql(1, f"SELECT function FROM stacks WHERE tid = {pid} ORDER BY depth")
    assert {"parse_header", "handle_crash", "main"} <= {frame["function"] for frame in stack}
    assert (states(daemon)["samples"], states(daemon)["waits"]) == ("recording", "failed")
    assert lacks(daemon) == {"5.15": "BPF programs with BTF", "6.0": "counts of lost samples"}
    assert "Kernel   lacks BPF programs with BTF (Linux 5.15): waits" in daemon.backtrail.run("status").stdout


def test_on_5_15_every_bpf_program_loads(daemon, service):
    pretend(daemon, 515)
    daemon.start(triggers=[{"name": "crash", "signal": "segv", "process": service.name}, {"application": True}])
    assert (daemon.rule("crash")["reason"], states(daemon)["waits"]) == (None, "recording")
    with start(daemon, service, "ask", "x", "wait") as process:
        assert only_trigger(daemon, 1)["tid"] == process.pid
    assert daemon.backtrail.sql(1, "SELECT DISTINCT tid FROM stacks") == [{"tid": process.pid}]
    assert daemon.backtrail.value(1, "SELECT count(*) FROM notes WHERE text LIKE '%without BPF%'") == 0
    assert lacks(daemon) == {"6.0": "counts of lost samples", "6.1": "BPF iterators over one process"}


def test_this_kernel_is_not_said_to_lack_what_it_has(daemon):
    daemon.start(triggers={"application": True})
    assert lacks(daemon) == {}


@needs_uprobes
def test_without_the_kernels_count_every_lost_event_is_still_counted_once(daemon, service):
    pretend(daemon, 514)
    daemon.start(triggers={**function_rule(service), "limit": "0/h", "max_overhead": "none"})
    for total in 5000, 10_000:  # the kernel's record of the first loss comes with the second burst
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            run(daemon, service, "quick", 5000)
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert eventually(lambda: (events := daemon.rule("f")["events"]) >= total and events, timeout=20) == total
