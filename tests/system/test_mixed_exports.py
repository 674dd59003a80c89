"""Exports and summaries of a session that holds every source. Beside a real trace it is given rows with known times."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from support import fleet, perfetto, scene
from support.browser import Browser
from support.scene import HOSTILE_NAME, SERVER

MS = 1_000_000
SLEEPER = 7
START = -100 * MS
# The server is sampled in serve() three times and in main() once, and then waits. The sleeper has no trace.
ROWS = f"""
INSERT INTO sources VALUES ('samples', 0, {START}, 0, 100), ('waits', 0, {START}, 0, NULL),
                           ('stacks', NULL, 0, 0, NULL);
INSERT INTO threads(id, tid, pid, comm, from_ns, until_ns) VALUES (2, {SLEEPER}, {SERVER}, 'sleeper', 0, 0);
INSERT INTO functions(id, name) VALUES (901, 'nap'), (902, 'folded_in');
CREATE TEMP VIEW ids AS SELECT (SELECT id FROM functions WHERE name = 'main') AS main,
                               (SELECT id FROM functions WHERE name = 'serve') AS serve;
INSERT INTO frames SELECT 1, NULL, main, 0 FROM ids UNION SELECT 2, 1, serve, 0 FROM ids UNION SELECT 3, 1, 901, 0;
INSERT INTO sample_rows VALUES (1, {-100 * MS}, 0, 2, 0, NULL), (1, {-90 * MS}, 0, 2, 0, NULL),
                               (1, {-80 * MS}, 0, 2, 0, NULL), (1, {-70 * MS}, 0, 1, 0, NULL);
INSERT INTO wait_rows VALUES (1, {-50 * MS}, {-20 * MS}, 3, {SLEEPER}, NULL);
INSERT INTO thread_stacks(thread_id, at_ns, since_ns, state) VALUES (2, 500, {-86400_000 * MS}, 'waiting');
INSERT INTO stack_rows VALUES (2, 0, 902, 1, 'a.h', 3, 1), (2, 1, 901, 1, 'a.c', 9, 0);
"""


@pytest.fixture(scope="module")
def client(module_backtrail):
    scene.load(module_backtrail, {SERVER: scene.run_of(SERVER).trace.read_bytes()}, scene.program())
    scene.add_trigger(module_backtrail, 1, scene.in_rebuild(module_backtrail, 1))
    with closing(sqlite3.connect(module_backtrail.store / "1.db")) as db, db:
        db.executescript(ROWS)
        db.execute("INSERT INTO stack_rows SELECT 2, 2, main, 1, ?, 1, 0 FROM ids", (HOSTILE_NAME,))
    return module_backtrail


@pytest.fixture
def tracks(client, tmp_path):
    def read(*options):
        client.run("export", 1, "--format", "perfetto", "-o", tmp_path / "trace", *options)
        return {name: track.slices for name, track in perfetto.read(tmp_path / "trace").items() if track.slices}
    return read


def drawn(slices):
    return [(item.name, item.start + START, item.end + START, item.notes) for item in slices]


def test_perfetto_has_each_source_on_one_axis_in_its_own_unit(client, tracks):
    trace, samples, waits, stack = tracks().items()
    (call,) = client.sql(1, "SELECT * FROM calls WHERE function = 'rebuild'")

    assert [trace[0], samples[0], waits[0]] == [SERVER, "server (tid 1000), samples", "server (tid 1000), waits"]
    assert ("rebuild", call["start_ns"], call["start_ns"] + call["duration_ns"],
            {"instructions": call["instructions"]}) in drawn(trace[1])
    assert drawn(samples[1]) == [("main", START, -60 * MS, {"samples": 4}), ("serve", START, -70 * MS, {"samples": 3})]
    assert drawn(waits[1]) == [(name, -50 * MS, -20 * MS, {"waker_tid": SLEEPER}) for name in ("main", "nap")]
    assert drawn(stack[1])[1:] == [("nap", START, 500, {"detail": "at a.c:9", "flags": "from-stack"}),
                                   ("folded_in", START, 500, {"detail": "(inlined) at a.h:3", "flags": "from-stack"})]


def test_filters_narrow_every_track(tracks):
    assert [[item.name for item in slices] for slices in tracks("--function", "nap").values()] == \
        [["nap"], ["nap", "folded_in"]]
    assert tracks("--since", "-1s") == tracks()
    assert {name: len(slices) for name, slices in tracks("--source", "samples").items()} == {SERVER: 2}
    assert [[(item.start, item.end) for item in slices]
            for slices in tracks("--since", "-40ms", "--until", "-30ms").values()] == [[(0, 10 * MS)] * 2]


def test_the_page_draws_them_and_counts_each_kind_apart(client, tmp_path):
    client.run("export", 1, "--format", "html", "-o", tmp_path / "page.html")
    with Browser() as browser:
        browser.open(tmp_path / "page.html")
        assert browser.text("#range").startswith("-101.00ms"), "it opens on the stretches that the answer names"
        browser.element("#search").send_keys("serve")
        assert browser.text("#matches") == "100 calls, 1 span"
        browser.element("#search").send_keys("\b" * 5 + "nap\n")
        assert browser.text("#details").startswith(f"nap: 30 ms, from -50.000000ms, waiting until tid {SLEEPER} woke")
        browser.element("#search").send_keys("\b" * 3 + "onerror\n")
        assert browser.text("#details").startswith(f"main at {HOSTILE_NAME}:1: on the stack at 0.000500ms")

        browser.element("#reset").click()
        browser.element("#flame-thread [value=samples]").click()
        browser.point_at_frame(0.1, 1).click().perform()
        assert browser.text("#details").startswith("serve: 30 ms in 1 span, 75.0%")
        assert browser.complaints() == []


def test_folded_stacks_have_one_unit_and_name_the_other(client):
    traced, sampled = (client.run("export", 1, "--format", "folded", *more) for more in ([], ["--source", "samples"]))
    early = ["export", 1, "--format", "folded", "--since", "-100ms"]

    assert sum(map(int, re.findall(r" (\d+)\n", traced.stdout))) == scene.run_of(SERVER).instructions
    assert "--source samples" in traced.stderr and "numbers of samples" in sampled.stderr
    assert sampled.stdout == "server;main;serve 3\nserver;main 1\n" == client.run(*early).stdout
    assert client.run(*early, "--weight", "instructions").stdout == traced.stdout
    assert "exact trace" in client.run(*early, "--weight", "instructions", "--source", "samples", status=1).stderr


def test_rows_are_exported_for_a_thread_that_has_only_a_stack(client):
    rows = map(json.loads, client.run("export", 1, "--format", "ndjson", "--tid", SLEEPER).stdout.splitlines())
    assert [row["function"] for row in rows if row["relation"] in ("stacks", "calls")] == ["folded_in", "nap", "main"]


def test_a_function_that_is_only_on_a_stack_is_not_denied(client):
    assert "`backtrail stack --function` shows it" in client.run("tree", 1, "--function", "folded_in", status=1).stderr
    assert "folded_in" in client.run("stack", 1, "--function", "folded_in").stdout


def test_the_summary_keeps_calls_and_samples_apart(client, programs):
    pusher = fleet.pusher(programs, client.store)
    (summary,) = fleet.summaries(pusher)
    serve = summary["functions.name"].index("serve")
    scene.amend(client, 1, "UPDATE triggers SET tid = ?", SLEEPER)
    (asleep,) = fleet.summaries(pusher)
    scene.amend(client, 1, "UPDATE triggers SET tid = ?", SERVER)

    assert (summary["functions.calls"][serve], summary["functions.samples"][serve]) == (100, 3)
    assert summary["sample_hz"] == 100
    assert summary["stack"][:3] == ["rebuild", "serve", "main"]
    assert (asleep["stack"], asleep["stack_source"]) == (["nap", "main"], "trigger")
