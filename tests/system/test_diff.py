"""Two releases of workloads/views/release.c, whose opening comment says what changed."""

import re
import sqlite3
from contextlib import closing

import pytest

from support import scene
from support.generated import compile_static, generate
from support.perf_data import SYNC
from support.programs import TOP

FIRST, SECOND = 1, 2
REQUESTS = {FIRST: 20, SECOND: 70}


@pytest.fixture(scope="module")
def client(module_backtrail, tmp_path_factory):
    for release, flags in (FIRST, []), (SECOND, ["-DSECOND"]):
        directory = tmp_path_factory.mktemp("release")
        compile_static([TOP / "tests/workloads/views/release.c"], directory / "symfs/program", "-O1", *flags)
        traced = generate(directory, REQUESTS[release], options="ts=1")
        module_backtrail.import_(traced.perf_data, "--symfs", traced.symfs)
    return module_backtrail


def by_name(result):
    return {row["function"]: row for row in result["functions"]}


def changes(result, *names):
    return [by_name(result)[name]["change"] for name in names]


@pytest.mark.parametrize("weight", ["instructions", "time"])
def test_calls_are_compared_one_for_one_however_many_there_were(client, weight):
    result = client.json("diff", FIRST, SECOND, "--weight", weight)
    parse = by_name(result)["parse"]

    assert changes(result, "parse", "serve", "audit", "log_old", "pack") == ["more", "more", "new", "gone", "less"]
    assert changes(result, "lookup", "scale", "__libc_start_main") == ["same", "same", "unknown"]
    assert [parse[side]["calls"] for side in "ab"] == [20, 70]
    assert 8 < parse["b"]["cost"] / parse["a"]["cost"] <= 10
    assert by_name(result)["audit"]["a"] is None


def test_within_a_function_more_calls_of_a_callee_count_too(client):
    result = client.json("diff", FIRST, SECOND, "--function", "serve")
    lookup, serve = by_name(result)["lookup"], by_name(result)["serve"]

    assert [row["function"] for row in result["functions"]] == [
        "parse", "serve", "lookup", "audit", "log_old", "pack", "scale"]
    assert [result[side]["calls"] for side in "ab"] == [20, 70]
    assert lookup["b"]["cost"] == 3 * lookup["a"]["cost"]
    assert sum(row["b"]["self_cost"] for row in result["functions"] if row["b"]) == serve["b"]["cost"]


def test_the_words(client):
    text = client.run("diff", FIRST, SECOND, "--function", "serve", "-n", 2).stdout
    assert re.search(r"A: session 1, .*: 20 whole calls\nB: session 2, .*: 70 whole calls\n.*instructions.*"
                     r"Slower in B.* parse\n.* serve\n\.\.\. and 1 more\n.*New.* audit\n.*Gone.* log_old\n"
                     r".*Faster in B.* pack\n\nWithin 10%: 1 of 7", text, re.S)
    assert re.search(r"Within 10%: (\d+) of \1 ", client.run("diff", FIRST, FIRST, "--function", "serve").stdout)


def test_a_call_that_a_window_cuts_is_left_out(client):
    (call,) = client.sql(FIRST, "SELECT start_ns FROM calls WHERE function = 'parse' LIMIT 1 OFFSET 5")
    side = client.json("diff", FIRST, FIRST, "--function", "serve", "--until", call["start_ns"] + 1)["a"]
    assert (side["calls"], side["partial_calls"]) == (5, 1)


def test_a_call_that_has_not_ended_is_not_hidden_by_the_mean(backtrail):
    parts = scene.run_of(scene.SERVER).trace.read_bytes().split(SYNC)
    good, hung = (scene.load(backtrail, {scene.SERVER: SYNC + SYNC.join(some)}, scene.program())
                  for some in (parts[-4:], parts[1:len(parts) // 2]))
    so_far = backtrail.value(hung, "SELECT instructions FROM calls WHERE function = 'serve' ORDER BY id DESC LIMIT 1")
    row = by_name(backtrail.json("diff", good, hung))["serve"]

    assert (row["change"], row["b"]["partial"], row["b"]["cost"]) == ("more", True, so_far) and so_far > 5000
    assert "serve (in A, a part of one call" in backtrail.run("diff", hung, good).stdout
    assert f"part has {so_far:,} instructions" in backtrail.run("diff", good, hung, "--function", "serve").stdout


def test_ticks_are_not_nanoseconds(backtrail):
    ticks, counter = scene.load_both(backtrail), scene.load_both(backtrail)
    scene.amend(backtrail, counter, "UPDATE session SET time_source = 'counter'")
    assert backtrail.json("diff", ticks, ticks, "--weight", "time")["unit"] == "ticks"
    assert "unknown rate" in backtrail.run("diff", counter, ticks, "--weight", "time", status=1).stderr


def plant_samples(client, session, counts):
    """In the place of the recorded ones. Each name's samples have that one frame."""
    with closing(sqlite3.connect(client.store / f"{session}.db")) as db, db:
        (thread,) = db.execute("SELECT id FROM threads WHERE tid = (SELECT tid FROM triggers)").fetchone()
        db.execute("DELETE FROM sample_rows")
        db.execute("INSERT INTO sources VALUES ('samples', 0, -1e9, 0, 997)")
        db.execute("UPDATE session SET sample_hz = 997")
        times = iter(range(-10**9, 0, 1000))
        for name, count in counts.items():
            function = db.execute("INSERT INTO functions(name) VALUES (?)", (name,)).lastrowid
            frame = db.execute("INSERT INTO frames VALUES (NULL, NULL, ?, 0)", (function,)).lastrowid
            db.executemany("INSERT INTO sample_rows VALUES (?, ?, 0, ?, 0, NULL)",
                           [(thread, next(times), frame) for _ in range(count)])


def test_samples_are_compared_by_share_and_chance_is_no_change(backtrail, tmp_path):
    """The first session has trace too, which gives way."""
    scene.load_recorded(backtrail)
    plant_samples(backtrail, 1, {"steady": 500, "grows": 100, "shrinks": 297, "goes": 100, "rare": 2, "rarer": 1})
    plant_samples(backtrail, 2, {"steady": 1000, "grows": 600, "shrinks": 190, scene.HOSTILE_NAME: 200, "rare": 10})
    result = backtrail.json("diff", 1, 2)

    assert (result["source"], result["a"]["samples"], result["b"]["samples"]) == ("samples", 1000, 2000)
    assert changes(result, "steady", "grows", "shrinks", "goes", scene.HOSTILE_NAME, "rare", "rarer") == [
        "same", "more", "less", "gone", "new", "unknown", "unknown"]
    text = backtrail.run("diff", 1, 2).stdout
    assert re.search(r"10\.0% +30\.0% +\+20\.0% .* grows\n", text) and "\x1b" not in text
    assert "needs trace" in backtrail.run("diff", 1, 2, "--weight", "time", status=1).stderr
    traced = backtrail.import_(scene.run_of(scene.SERVER).perf_data)
    assert f"session {traced} has no samples" in backtrail.run("diff", traced, 2, status=1).stderr


@pytest.mark.parametrize("arguments, status, cause", [
    ([FIRST], 2, "expected two sessions"), ([FIRST, 9], 1, "no session 9"), ([FIRST, SECOND, "-n", 0], 2, "--lines"),
    ([FIRST, SECOND, "--weight", "mass"], 2, "--weight"), ([FIRST, SECOND, "--function", "log_old"], 1, "session 2"),
    ([FIRST, SECOND, "--function", "_start"], 1, "from entry to exit")])
def test_errors_name_their_cause(client, arguments, status, cause):
    assert cause in client.run("diff", *arguments, status=status).stderr
