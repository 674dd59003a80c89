"""The pprof export, as Go's own pprof reads it."""

import os
import re
import subprocess

from support import scene
from support.go import GO, needs_go
from support.programs import TOP
from support.scene import BATCH, REHASHES, REQUESTS, SERVER

pytestmark = needs_go


def pprof(backtrail, session, filters, *options):
    path = backtrail.store.parent / "profile.pb.gz"
    backtrail.run("export", session, "--format", "pprof", "-o", path, *filters)
    done = subprocess.run([GO, "tool", "pprof", "-nodefraction=0", "-edgefraction=0", *options, path], check=True,
                          capture_output=True, text=True, env={**os.environ, "GOCACHE": str(TOP / "build/go-cache")})
    assert not done.stderr
    return done.stdout


def flat_values(text):
    return {name: int(value) for value, name in re.findall(r"^ *(\d+)(?:ns)? +(?:\S+ +){4}(.+)$", text, re.M)}


def test_the_totals_and_the_calls_are_the_generators(backtrail):
    session = scene.load_both(backtrail)
    instructions = flat_values(pprof(backtrail, session, [], "-top"))
    calls = flat_values(pprof(backtrail, session, [], "-top", "-sample_index=calls", f"-tagfocus=tid=^{SERVER}$"))
    traces = " ".join(pprof(backtrail, session, ["--comm", "batch"], "-traces").split())

    assert sum(instructions.values()) == sum(scene.run_of(tid).instructions for tid in (SERVER, BATCH))
    assert (calls["rehash"], calls["lookup"]) == (REHASHES, 3 * REQUESTS[SERVER])
    assert re.search(r"thread: batch .*?\d+ rehash rebuild serve main ", traces) and "thread: server" not in traces


def test_gaps_are_remarked_on_and_names_stay_text(backtrail):
    assert "Not counted: what ran in 1 gap." in pprof(backtrail, scene.load_with_gap(backtrail), [], "-top")
    text = pprof(backtrail, scene.load_hostile(backtrail), [], "-traces")
    assert "DROP TABLE calls;--\\x1b[31m" in text and "\x1b" not in text


def test_samples_and_measured_times(backtrail):
    scene.load_recorded(backtrail)
    expected = backtrail.sql(2, "SELECT function, count(*) AS samples FROM samples GROUP BY 1")
    found = flat_values(pprof(backtrail, 2, [], "-top"))
    assert {name: count for name, count in found.items() if count} == {
        row["function"]: row["samples"] for row in expected}

    wall = flat_values(pprof(backtrail, 1, ["--function", "outer"], "-top", "-sample_index=wall", "-unit=ns"))
    assert sum(wall.values()) == backtrail.value(1, "SELECT sum(duration_ns) FROM calls WHERE function = 'outer'")
