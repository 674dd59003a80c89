"""Counters, `events` and `characterize`, on the kernel's software events.

A mount namespace gives the machine two kinds of core, whose events are software ones in disguise.
"""

import os
import subprocess
import time

import pytest

from support import perfetto
from support.browser import Browser
from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP

PAGES = 20000
PERF_TYPE_SOFTWARE, CPU_CLOCK, PAGE_FAULTS = 1, 0, 2
COUNTER_COLOR = (169, 200, 238)
pytestmark = pytest.mark.skipif(not may_trace(), reason="counting needs root and perf events")


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    program = tmp_path_factory.mktemp("busy") / "busy"
    subprocess.run(["gcc", "-O2", "-pthread", TOP / "tests/workloads/sampled/busy.c", "-o", program], check=True)
    return program


@pytest.fixture
def two_kinds(tmp_path):
    """A command prefix. `ticks` has another code on each kind, and only the little cores have `touches`."""
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("two CPUs are needed")
    kinds = {"big": (0, "config:0-7", {"ticks": f"event={CPU_CLOCK:#x}", "ticks.unit": "ns"}),
             "little": (1, "config:1,8-15", {"ticks": "event=0", "touches": "event=1"})}
    for name, (cpu, places, events) in kinds.items():
        files = {"type": PERF_TYPE_SOFTWARE, "cpus": cpu, "format/event": places,
                 **{f"events/{event}": terms for event, terms in events.items()}}
        for path, text in files.items():
            (tmp_path / "pmus" / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "pmus" / name / path).write_text(f"{text}\n")
    script = f'mount --bind {tmp_path}/pmus /sys/bus/event_source/devices && exec "$@"'
    return ("unshare", "--mount", "sh", "-c", script, "-")


def by_name(rows):
    return {row["name"]: row for row in rows}


def perf_stat(event, *command):
    done = subprocess.run(["perf", "stat", "-x,", "-e", event, *map(str, command)], capture_output=True, text=True,
                          check=True)
    return float(done.stderr.split(",")[0])


def test_events_are_listed_without_a_daemon(backtrail):
    events = by_name(backtrail.json("events"))
    assert events["page-faults"]["code"] == f"software:{PAGE_FAULTS:#x}" and events["page-faults"]["description"]
    assert set(by_name(backtrail.json("events", "M??OR_*"))) >= {"minor-faults", "major-faults"}
    assert "task-clock" in backtrail.run("events", "clock").stdout
    assert "matches 'zzz'" in backtrail.run("events", "zzz", status=1).stderr


def test_events_come_from_sysfs_for_each_kind_of_core(backtrail, two_kinds):
    text = subprocess.check_output([*two_kinds, *backtrail.command("events", "t*s")], text=True)
    assert [line.split() for line in text.splitlines()[1:]] == [
        ["ticks", "software:0x0", "-"], ["touches", "software:0x2", "-", "(not", "on", "big)"]]


def test_characterize_agrees_with_perf_stat(backtrail, busy):
    command = ("sh", "-c", f"echo noise; {busy} pages {PAGES}; {busy} work 200")
    result = backtrail.json("characterize", "--", *command)
    events, ratios = by_name(result["events"]), by_name(result["ratios"])
    assert events["page-faults"]["value"] == pytest.approx(perf_stat("page-faults", *command), abs=30)
    assert events["page-faults"]["value"] > PAGES and "faults" not in events
    assert events["task-clock"]["value"] > 190e6 and not events["task-clock"]["scaled"]
    assert ratios["CPUs in use"]["value"] == pytest.approx(events["task-clock"]["value"] / result["elapsed_ns"])


def test_characterize_takes_names_and_patterns(backtrail):
    result = backtrail.json("characterize", "--events", "CS, m??or*", "-e", "task_clock", "--", "true", "--json")
    assert set(by_name(result["events"])) == {"cs", "minor-faults", "major-faults", "task-clock"}
    assert (result["runs"], result["command"]) == (1, ["true", "--json"])
    assert "CPUs in use" in backtrail.run("characterize", "-e", "task-clock", "true").stdout


@pytest.mark.parametrize("arguments, status, message", [
    (["--", "/no/such"], 1, "cannot run /no/such: No such file"), (["--", "sh", "-c", "exit 3"], 1, "sh exited with 3"),
    (["--", "sh", "-c", "kill $$"], 1, "Terminated"), (["-e", "zzz", "--", "true"], 1, "matches 'zzz'"),
    ([], 2, "expected -- COMMAND")])
def test_characterize_says_what_went_wrong(backtrail, arguments, status, message):
    assert message in backtrail.run("characterize", "-e", "cs", *arguments, status=status).stderr


@pytest.mark.parametrize("text, message", [
    ("counters: [cs, page_fualts]", "1:16: this CPU has no counter 'page_fualts'; did you mean 'page-faults'?"),
    ("counters: qqqqqqqq", "1:11: this CPU has no counter 'qqqqqqqq'; `backtrail events` lists"),
    ("counters: [cs, [CS]]", "1:17: the counter 'CS' is given twice"),
    ("counters: [[[cs]]]", "1:13: "),
    (f"counters: [{', '.join(f'r{code:x}' for code in range(33))}]", "at most 32 counters")])
def test_names_are_checked_when_the_configuration_is_read(programs, tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    done = subprocess.run([programs / "backtraild", "--check-config", "--config", "c.yaml"], cwd=tmp_path,
                          capture_output=True, text=True)
    assert done.returncode == 1 and message in done.stderr


def test_a_session_has_the_counts_and_draws_them(daemon, busy, tmp_path):
    client = daemon.backtrail
    daemon.start(counters=["page_faults", "cpu-clock"])
    time.sleep(0.5)
    subprocess.run([busy, "pages", str(PAGES)], check=True)
    daemon.reload(counters=["page_faults", "cpu-clock"], limits={"overall": "none"})
    session = daemon.trigger()
    assert client.value(session, "SELECT sum(value) FROM counters WHERE name = 'page_faults'") > PAGES
    clocks = client.sql(session, "SELECT * FROM counters WHERE name = 'cpu-clock' ORDER BY cpu, from_ns")
    assert {row["cpu"] for row in clocks} >= os.sched_getaffinity(0)
    first = [row for row in clocks if row["cpu"] == clocks[0]["cpu"]]
    assert all(before["until_ns"] == after["from_ns"] for before, after in zip(first, first[1:]))
    assert first[0]["from_ns"] < -500e6 and first[-1]["from_ns"] < 1e9 and first[-1]["until_ns"] > 0
    assert sum(row["value"] for row in first) == pytest.approx(first[-1]["until_ns"] - first[0]["from_ns"], rel=0.2)
    assert not any(row["scaled"] for row in clocks)

    each_second = len({row["cpu"] for row in clocks}) * 1e9
    shown = by_name(client.json("show", session)["counters"])["cpu-clock"]
    assert (shown["before_per_second"], shown["usual_per_second"]) == pytest.approx((each_second, each_second),
                                                                                    rel=0.05)
    assert "page_faults" in client.run("show", session).stdout

    client.run("export", session, "--format", "perfetto", "-o", tmp_path / "trace")
    levels = [each.notes["level"] for each in perfetto.read(tmp_path / "trace")["cpu-clock per second"].instants]
    assert len(levels) == len(first) + 1 and sorted(levels)[len(levels) // 2] == pytest.approx(each_second, rel=0.05)
    client.run("export", session, "--format", "html", "-o", tmp_path / "page.html")
    browser = Browser()
    try:
        browser.open(tmp_path / "page.html")
        assert len(browser.columns(COUNTER_COLOR, "counters")) > 500 and browser.complaints() == []
    finally:
        browser.driver.quit()


def test_an_event_that_a_core_lacks_is_null_there(daemon, two_kinds, busy):
    odd = Daemon(daemon.backtrail, two_kinds).start(counters=["ticks", "touches"])
    try:
        subprocess.run(["taskset", "-c", "1", busy, "pages", str(PAGES)], check=True)
        rows = odd.backtrail.sql(odd.trigger(), "SELECT name, cpu, sum(value) AS total FROM counters GROUP BY 1, 2")
    finally:
        odd.stop()
    totals = {(row["name"], row["cpu"]): row["total"] for row in rows}
    assert totals["touches", 0] is None and totals["touches", 1] > PAGES
    assert totals["ticks", 0] == pytest.approx(totals["ticks", 1], rel=0.3)


def test_pause_closes_the_counters(daemon):
    counters = ["cs", "cpu-clock", "task-clock", "page-faults", "minor-faults", "major-faults", "cpu-migrations"]

    def perf_events():
        names = subprocess.run(["ls", "-l", f"/proc/{daemon.process.pid}/fd"], capture_output=True, text=True).stdout
        return names.count("perf_event")

    def counters_are_open():
        """The history opens an event or two for a moment, whenever this machine starts a program."""
        return perf_events() - paused > len(counters) * len(os.sched_getaffinity(0)) / 2

    daemon.start(capture={"mode": "trace"})
    daemon.backtrail.run("pause")
    paused = min(perf_events() for _ in range(10))
    daemon.reload(capture={"mode": "trace"}, counters=counters)
    assert not counters_are_open()
    daemon.backtrail.run("resume")
    eventually(counters_are_open)
    daemon.backtrail.run("pause")
    eventually(lambda: not counters_are_open())
