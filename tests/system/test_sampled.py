"""Sampled mode, with the real daemon on this machine. busy.c knows its own stacks and times."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import fleet, perfetto
from support.browser import Browser
from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP, Backtrail

HZ, WORK_MS = 997, 800
HISTORY = {"max_image_size": "4M", "max_jit_size": 0}
CRASHES = {"store": ["fault", "doomed", "main"], "call": ["[unknown]", "fault", "doomed", "main"]}


def compile_busy(program, *flags):
    subprocess.run(["gcc", "-O2", "-g", "-pthread", "-fno-optimize-sibling-calls", *flags,
                    TOP / "tests/workloads/sampled/busy.c", "-o", program], check=True)
    return program


def run(*command):
    process = subprocess.Popen(list(map(str, command)))
    assert process.wait() == 0
    return process.pid


@pytest.fixture(scope="module")
def scene(programs):
    """One session of work, with and without frame pointers, and then one for each crash."""
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    with tempfile.TemporaryDirectory(prefix="backtrail-") as name:
        os.chmod(name, 0o755)
        directory = Path(name)
        framed = compile_busy(directory / f"f{name[-8:]}", "-fno-omit-frame-pointer")
        bare = compile_busy(directory / f"b{name[-8:]}", "-fomit-frame-pointer")
        daemon = Daemon(Backtrail(programs, directory / "store"))
        daemon.start(capture={"mode": "sampled", "frequency": HZ}, history=HISTORY, triggers={
            "name": "crash", "signal": ["segv", "abrt"], "process": [framed.name, bare.name], "limit": "none"})
        try:
            eventually(lambda: not daemon.status()["history"]["images_pending"])
            pids = {"framed": run(framed, "work", WORK_MS), "bare": run(bare, "work", 300),
                    "deep": run(framed, "deep", 300), "pages": run(framed, "pages", 30000)}
            sessions = {"work": daemon.trigger()}
            for how, program in ("store", bare), ("call", framed), ("abort", bare), ("thread", framed):
                with subprocess.Popen([program, how]) as crash:
                    pids[how], sessions[how] = crash.pid, len(sessions) + 1
                    daemon.triggers(sessions[how])
        finally:
            daemon.stop()
        framed.unlink()
        yield SimpleNamespace(client=daemon.backtrail, pids=pids, sessions=sessions, bare=bare)


def stacks_of(scene, who):
    rows = scene.client.sql(1, f"SELECT stack, count(*) AS n FROM samples WHERE tid = {scene.pids[who]} GROUP BY 1")
    return {row["stack"]: row["n"] for row in rows}


def count(stacks, part):
    return sum(number for stack, number in stacks.items() if part in stack)


def test_samples_follow_the_time_that_each_function_took(scene):
    stacks = stacks_of(scene, "framed")
    assert count(stacks, "main;work;roomy;heavy") == pytest.approx(0.75 * WORK_MS * HZ / 1000, rel=0.25)
    assert count(stacks, "main;work;roomy;light") == pytest.approx(0.25 * WORK_MS * HZ / 1000, rel=0.3)


def test_no_caller_is_skipped_where_a_function_has_no_frame(scene):
    for who in "framed", "bare":
        callers = {re.search(r"(\w+);leaf", stack)[1] for stack in stacks_of(scene, who) if ";leaf" in stack}
        assert callers == {"heavy", "light"}


def test_stacks_without_frame_pointers_are_cut_and_reported(scene):
    inside = {stack for stack in stacks_of(scene, "bare") if stack.endswith("leaf")}
    assert inside == {f"[cut short: no frame pointer];roomy;{caller};leaf" for caller in ("heavy", "light")}
    shown = scene.client.json("show", 1)
    assert shown["stacks"]["cut short: no frame pointer"] >= count(stacks_of(scene, "bare"), "leaf")
    assert "cut short for want of frame pointers" in scene.client.run("show", 1).stdout


def test_a_stack_past_the_kernels_limit_is_marked(scene):
    inside = [stack for stack in stacks_of(scene, "deep") if stack.endswith("heavy;leaf")]
    assert inside and all(re.fullmatch(r"\[cut short: too deep];(descend;){100,}heavy;leaf", stack) for stack in inside)


def test_the_kernels_frames_have_names(scene):
    assert any(re.search("sys_munmap", stack) for stack in stacks_of(scene, "pages"))


def test_nothing_is_invented(scene):
    client = scene.client
    assert client.sql(1, "SELECT source, sample_hz FROM session") == [{"source": "sampled", "sample_hz": HZ}]
    assert client.value(1, "SELECT count(*) FROM calls") == 0
    assert client.value(1, "SELECT count(calls) + count(self_instructions) FROM functions") == 0
    assert client.value(1, f"SELECT count(*) FROM switches WHERE next_tid = {scene.pids['framed']}") > 0


@pytest.mark.parametrize("command", ["latency 1 leaf", "latency 1 absent", "insns 1", "packets 1", "top 1 --sort calls",
                                     "export 1 -f folded --weight instructions",
                                     *(f"export 1 -f {name} -o out"
                                       for name in ("ranges", "perf", "autofdo", "lcov", "branch-list"))])
def test_what_needs_exact_trace_says_so(scene, command, tmp_path):
    assert "is sampled, and this needs exact trace" in scene.client.run(*command.split(), status=1, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("view", ["show", "top", "tree", "stack", "tail"])
def test_views_say_that_they_are_sampled(scene, view):
    narrow = ["--function", "leaf"] if view == "stack" else []
    text = scene.client.run(view, 1, "--tid", scene.pids["framed"], *narrow).stdout
    assert "This session is sampled" in text and (view == "show" or "leaf" in text)
    rows = scene.client.json(view, 1)
    assert rows["source"] == "sampled" if view == "show" else rows and all(row["sampled"] for row in rows)


def test_views_count_the_samples_of_the_relation(scene):
    client, stacks, thread = scene.client, stacks_of(scene, "framed"), ("--tid", scene.pids["framed"])
    top = {row["function"]: row for row in client.json("top", 1, *thread, "-n", 1000)}
    assert top["heavy"]["total_samples"] == count(stacks, ";heavy")
    assert top["leaf"]["self_samples"] == sum(number for stack, number in stacks.items() if stack.endswith(";leaf"))
    tree = client.json("tree", 1, *thread, "--function", "light")
    assert (tree[0]["function"], tree[0]["samples"]) == ("light", count(stacks, ";light"))
    folded = client.run("export", 1, "--format", "folded", *thread)
    assert "sampled" in folded.stderr
    assert {line.split(";", 1)[1].rsplit(" ", 1)[0]: int(line.split()[-1])
            for line in folded.stdout.splitlines()} == stacks


def test_tail_and_stack_choose_samples_by_time(scene):
    client, tid = scene.client, scene.pids["framed"]
    rows = client.sql(1, f"SELECT at_ns, stack FROM samples WHERE tid = {tid} ORDER BY at_ns")
    tail = client.json("tail", 1, "--tid", tid, "-n", 7)
    assert [{"at_ns": row["at_ns"], "stack": ";".join(reversed(row["stack"]))} for row in tail] == rows[-7:]
    frames = client.json("stack", 1, "--tid", tid, f"--at={rows[100]['at_ns'] + 1}")
    assert ";".join(frame["function"] for frame in reversed(frames)) == rows[100]["stack"]


def test_perfetto_has_every_sample_once(scene, tmp_path):
    scene.client.run("export", 1, "--format", "perfetto", "-o", tmp_path / "trace")
    tracks = perfetto.read(tmp_path / "trace")
    slices, stacks = tracks[scene.pids["framed"]].slices, stacks_of(scene, "framed")
    assert sum(each.notes["samples"] for each in slices if each.depth == 0) == sum(stacks.values())
    assert sum(each.notes["samples"] for each in slices if each.name == "light") == count(stacks, ";light")
    assert "Slices are sampled" in tracks and "CPU 0" in tracks


def test_the_page_counts_no_calls(scene, tmp_path):
    scene.client.run("export", 1, "--format", "html", "-o", tmp_path / "page.html")
    browser = Browser()
    try:
        browser.open(tmp_path / "page.html")
        browser.element("#search").send_keys("heavy")
        assert "sampled" in browser.text("#notice") and re.fullmatch(r"[1-9]\d* spans?", browser.text("#matches"))
        assert browser.complaints() == []
    finally:
        browser.driver.quit()


def test_samples_travel(scene, backtrail, tmp_path):
    query = (f"SELECT at_ns, cpu, tid, function, stack FROM samples WHERE tid = {scene.pids['pages']}"
             " AND stack LIKE 'main;%' ORDER BY 1")
    expected = scene.client.sql(1, query)
    scene.client.run("export", 1, "--format", "bundle", "-o", tmp_path / "bundle")
    assert backtrail.sql(backtrail.import_(tmp_path / "bundle"), query) == expected
    assert scene.client.sql("all", query.replace("ORDER", "AND session_id = 1 ORDER")) == expected
    scene.client.run("export", 1, "--format", "sqlite", "-o", tmp_path / "plain")
    with closing(sqlite3.connect(tmp_path / "plain")) as plain:
        assert plain.execute(query).fetchall() == [tuple(row.values()) for row in expected]
    lines = scene.client.run("export", 1, "--format", "ndjson", "--relation", "samples",
                             "--tid", scene.pids["pages"]).stdout.splitlines()
    assert sum(json.loads(line)["stack"].startswith("main;") for line in lines) == len(expected) > 0


@pytest.mark.parametrize("how", ["store", "call", "abort", "thread"])
def test_a_fatal_signal_records_the_stack_of_its_thread(scene, how):
    frames = scene.client.json("stack", scene.sessions[how])
    names = [frame["function"] for frame in frames]
    assert frames[0]["at_signal"] and frames[0]["pid"] == scene.pids[how]
    assert (frames[0]["tid"] != frames[0]["pid"]) == (how == "thread")
    if how == "abort":
        assert names[-4:] == ["abort", *CRASHES["store"]]
    elif how == "thread":
        assert names[:2] == ["fault", "doomed"] and not names[-1].startswith("[")
    else:
        assert names[:len(CRASHES[how])] == CRASHES[how]
    assert "as it took the signal" in scene.client.run("show", scene.sessions[how]).stdout


@pytest.mark.parametrize("damage", ["UPDATE sample_chunks SET data = substr(data, 1, 40)", "DELETE FROM sampling"])
def test_damaged_samples_are_refused(scene, backtrail, damage):
    shutil.copytree(scene.client.store, backtrail.store, ignore=shutil.ignore_patterns("images", "[2-9].*"))
    with closing(sqlite3.connect(backtrail.store / "1.raw")) as raw, raw:
        raw.execute(damage)
    assert "the samples are damaged" in backtrail.run("decode", 1, status=1).stderr


@pytest.mark.skipif(Path("/sys/bus/event_source/devices/cs_etm").exists(), reason="this machine may trace")
def test_by_default_it_samples_and_says_why_there_is_no_trace(daemon):
    daemon.start()
    assert re.match("Recording sampled stacks.*no CoreSight trace hardware", daemon.backtrail.run("status").stdout)
    daemon.backtrail.run("pause")
    assert daemon.status()["state"] == "paused"
    daemon.backtrail.run("resume")
    assert daemon.backtrail.value(daemon.trigger(), "SELECT source FROM session") == "sampled"
    daemon.reload(capture={"mode": "trace"})
    assert not daemon.status()["recording"]


def test_a_full_log_keeps_the_newest_samples(daemon, scene):
    """The ring holds a few milliseconds, so on a busy machine it may be read too late. That starts a new window."""
    cpu = min(os.sched_getaffinity(0))
    daemon.start(capture={"mode": "sampled", "frequency": "4999 Hz", "memory": "128K", "cpus": cpu, "kernel": False})
    started = time.monotonic_ns()
    run("taskset", "-c", cpu, scene.bare, "work", 600)
    session = daemon.trigger()
    windows = daemon.backtrail.sql(session, "SELECT cpu, from_ns, until_ns FROM streams")
    times = [row["at_ns"] for row in daemon.backtrail.sql(session, "SELECT at_ns FROM samples")]
    assert {window["cpu"] for window in windows} == {cpu} and 30 < len(times) < 1500
    assert all(any(window["from_ns"] <= at_ns <= window["until_ns"] for window in windows) for at_ns in times)
    assert sum(window["until_ns"] - window["from_ns"] for window in windows) < time.monotonic_ns() - started - 300e6


def test_summaries_for_a_fleet(scene):
    of = {row["id"]: row for row in fleet.summaries(scene.client)}
    for how, stack in CRASHES.items():
        crash = of[scene.sessions[how]]
        assert (crash["signal"], crash["stack_source"], crash["stack"][:len(stack)]) == ("SIGSEGV", "trigger", stack)
    work = of[scene.sessions["work"]]
    assert sum(work["functions.samples"]) == scene.client.value(work["id"], "SELECT count(*) FROM samples")
    assert "heavy" in work["functions.name"] and not any(work["functions.calls"])
    assert len({row["session"] for row in of.values()}) == len(of)


@pytest.mark.long
def test_a_snapshot_keeps_its_key_in_another_store(scene, backtrail, tmp_path):
    scene.client.run("export", scene.sessions["store"], "--format", "bundle", "-o", tmp_path / "bundle")
    backtrail.import_(tmp_path / "bundle")
    original = fleet.summaries(scene.client)[scene.sessions["store"] - 1]
    (copy,) = fleet.summaries(backtrail)
    assert copy["id"] != original["id"] and (copy["session"], copy["time"]) == (original["session"], original["time"])
