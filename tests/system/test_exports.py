"""The perfetto, folded, ndjson and sqlite exports, each through another program's reader."""

import json
import subprocess
from collections import Counter

import pytest

from support import perfetto, scene
from support.scene import (BATCH, BOTH, GAP, HOSTILE, HOSTILE_NAME, NO_CODE, REHASHES, REQUESTS, SERVER, TIMELESS,
                           TRIGGERED)

FORMATS = ["html", "perfetto", "folded", "ndjson", "sqlite"]
RELATIONS = ["session", "triggers", "notes", "streams", "threads", "switches", "mappings", "images", "functions",
             "gaps", "samples", "counters", "calls"]


@pytest.fixture(scope="module")
def client(module_backtrail):
    return scene.load_all(module_backtrail)


@pytest.fixture
def export(client, tmp_path):
    def run(session, name, *options, backtrail=client):
        backtrail.run("export", session, "--format", name, "-o", tmp_path / name, *options)
        return tmp_path / name
    return run


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def stock_sqlite(path, query):
    return json.loads(output_of("sqlite3", "-json", path, query) or "[]")


def stock_sqlite_text(path, query):
    """In hexadecimal, since the shell of SQLite 3.46 garbles control characters in JSON."""
    (row,) = stock_sqlite(path, f"WITH answer(text) AS ({query}) SELECT hex(text) AS digits FROM answer")
    return bytes.fromhex(row["digits"]).decode()


def stacks_in(path):
    weights = Counter()
    for line in path.read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        weights[tuple(stack.split(";"))] += int(weight)
    return weights


def test_perfetto_slices_are_the_calls(client, export):
    tracks = perfetto.read(export(BOTH, "perfetto"))

    for tid in REQUESTS:
        calls = client.sql(BOTH, f"SELECT * FROM calls WHERE tid = {tid}")
        assert [(item.name, item.depth, item.start, item.end - item.start, item.notes["instructions"])
                for item in tracks[tid].slices] == \
            [(call["function"], call["depth"], call["start_ns"], call["duration_ns"], call["instructions"])
             for call in calls]
        counts = Counter(item.name for item in tracks[tid].slices)
        assert (counts["serve"], counts["rehash"]) == (REQUESTS[tid], REHASHES)


def test_perfetto_marks_triggers_gaps_and_switches(backtrail, export):
    scene.add_trigger(backtrail, scene.load_with_gap(backtrail), -700)
    scene.amend(backtrail, 1, "INSERT INTO switches VALUES (0, 100, 0, ?1), (0, 400, ?1, 7), (0, 900, 7, 0)", SERVER)
    tracks = perfetto.read(export(1, "perfetto", backtrail=backtrail))

    assert [(item.name, item.start, item.notes["session_time_ns"]) for item in tracks["Triggers"].instants] == \
        [("trigger: slow", 0, -700)]
    assert [(item.name, item.start, item.end) for item in tracks["CPU 0"].slices] == \
        [("server (tid 1000)", 800, 1100), ("(tid 7)", 1100, 1600)]
    assert [(item.name, item.start) for item in tracks[SERVER].instants] == \
        [("gap: overflow", 700 + backtrail.value(1, "SELECT from_ns FROM gaps WHERE tid"))]


def test_perfetto_without_times_draws_instructions(export):
    slices = perfetto.read(export(TIMELESS, "perfetto"))[SERVER].slices
    assert all(item.end - item.start == item.notes["instructions"] for item in slices)
    assert slices[0].end == scene.run_of(SERVER, clock=0).instructions


def test_folded_stacks_add_up_to_what_ran(client, export):
    stacks = stacks_in(export(BOTH, "folded"))
    one = client.value(BOTH, "SELECT DISTINCT instructions FROM calls WHERE function = 'rehash'")

    for comm, tid in (("server", SERVER), ("batch", BATCH)):
        assert sum(weight for stack, weight in stacks.items() if stack[0] == comm) == scene.run_of(tid).instructions
        assert [(stack[-4:], weight) for stack, weight in stacks.items() if (stack[0], stack[-1]) == (comm, "rehash")] \
            == [(("main", "serve", "rebuild", "rehash"), REHASHES * one)]


def test_folded_by_time_and_its_gaps(client, export):
    assert sum(stacks_in(export(BOTH, "folded", "--weight", "time")).values()) == \
        client.value(BOTH, "SELECT sum(duration_ns) FROM calls WHERE parent_id IS NULL")
    assert "1 gap" in client.run("export", GAP, "--format", "folded").stderr
    assert "no times" in client.run("export", TIMELESS, "--format", "folded", "--weight", "time", status=1).stderr


@pytest.mark.parametrize("session", [TRIGGERED, GAP, TIMELESS])
def test_ndjson_and_sqlite_hold_every_row(client, export, session):
    rows = json.loads(output_of("jq", "--slurp", ".", export(session, "ndjson")))
    database = export(session, "sqlite")

    assert stock_sqlite(database, "SELECT count(*) AS n FROM sqlite_schema WHERE sql LIKE '%VIRTUAL%'") == [{"n": 0}]
    for relation in RELATIONS:
        ours = client.sql(session, f"SELECT * FROM {relation}")
        assert [row for row in rows if row["relation"] == relation] == [{"relation": relation, **row} for row in ours]
        assert stock_sqlite(database, f"SELECT * FROM {relation}") == \
            [{key: int(value, 16) if value and key.endswith("address") else value for key, value in row.items()}
             for row in ours]


def test_one_relation_of_ndjson(export):
    threads = export(BOTH, "ndjson", "--relation", "threads")
    assert output_of("jq", "-r", ".comm", threads).split() == ["server", "batch"]


def requests_in(export, *options):
    """How many calls of `serve` each format holds."""
    tracks = perfetto.read(export(BOTH, "perfetto", *options))
    return {sum(item.name == "serve" for track in tracks.values() for item in track.slices),
            output_of("jq", ".function", export(BOTH, "ndjson", *options)).split().count('"serve"'),
            len(stock_sqlite(export(BOTH, "sqlite", *options), "SELECT id FROM calls WHERE function = 'serve'"))}


@pytest.mark.parametrize("option", [["--pid", SERVER], ["--tid", SERVER], ["--comm", "server"], ["--cpu", 0]])
def test_filters_choose_threads(export, option):
    assert requests_in(export, *option) == {REQUESTS[SERVER]}
    assert {stack[0] for stack in stacks_in(export(BOTH, "folded", *option))} == {"server"}


def test_filters_choose_a_window_and_a_function(client, export):
    calls = client.sql(BOTH, f"SELECT * FROM calls WHERE function = 'serve' AND tid = {SERVER} LIMIT 5 OFFSET 10")
    options = ["--tid", SERVER, "--function", "serve", "--since", calls[0]["start_ns"],
               "--until", calls[-1]["start_ns"] + calls[-1]["duration_ns"]]

    assert requests_in(export, *options) == {5}
    assert stock_sqlite(export(BOTH, "sqlite", *options), "SELECT * FROM calls") == calls
    stacks = stacks_in(export(BOTH, "folded", *options))
    assert {stack[1] for stack in stacks} == {"serve"}
    assert sum(stacks.values()) == sum(call["instructions"] for call in calls)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("options, cause", [
    (["--tid", 5], "--tid"), (["--function", "absent"], "absent"), (["--since", "1s"], "--since"),
    (["--function", "rehash", "--until", "10ns"], "no call of the function")])
def test_an_empty_export_says_why_and_spares_the_file(client, tmp_path, name, options, cause):
    (tmp_path / "out").write_text("earlier")
    to_file = client.run("export", BOTH, "--format", name, "-o", tmp_path / "out", *options, status=1)

    assert "nothing to export" in to_file.stderr and cause in to_file.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    assert not client.run("export", BOTH, "--format", name, *options, status=1).stdout


def test_without_code_there_are_no_stacks(client):
    assert "no instruction could be decoded" in client.run("export", NO_CODE, "--format", "folded", status=1).stderr


@pytest.mark.parametrize("name", FORMATS)
def test_a_pipe_gets_what_a_file_does_and_a_full_disk_is_reported(client, export, name):
    piped = subprocess.run(client.command("export", BOTH, "--format", name), env=client.environment, check=True,
                           stdout=subprocess.PIPE).stdout
    assert piped == export(BOTH, name).read_bytes()
    assert "No space" in client.run("export", BOTH, "--format", name, "-o", "/dev/full", status=1).stderr


@pytest.mark.parametrize("cause, options", [
    ("--format", []), ("no format 'svg'", ["--format", "svg"]), ("--weight", ["-f", "html", "--weight", "time"]),
    ("--relation", ["-f", "ndjson", "--relation", "x"]), ("--max-calls", ["-f", "html", "--max-calls", 0])])
def test_mistakes_are_named(client, cause, options):
    assert cause in client.run("export", BOTH, *options, status=2).stderr


@pytest.mark.parametrize("name", ["folded", "html", "lcov", "bundle"])
def test_json_is_never_answered_with_something_else(client, tmp_path, name):
    for output in [], ["-o", "-"]:
        done = client.run("export", BOTH, "--format", name, "--json", *output, status=2)
        assert "is not JSON" in done.stderr and not done.stdout
    assert client.json("export", BOTH, "--format", name, "-o", tmp_path / "file")["format"] == name


def test_hostile_names_stay_text(export):
    tracks = perfetto.read(export(HOSTILE, "perfetto"))
    (stack,) = (stack for stack in stacks_in(export(HOSTILE, "folded")) if stack[-1] == "rehash")
    query = "SELECT function FROM calls WHERE id = (SELECT parent_id FROM calls WHERE function = 'rehash')"

    assert HOSTILE_NAME in {item.name for item in tracks[SERVER].slices}
    assert tracks["Triggers"].instants[0].notes["detail"] == HOSTILE_NAME
    assert stack[-3] == "serve" and stack[0].startswith("</script>") and "".join(stack).isprintable()
    assert json.loads(output_of("jq", "select(.rule).reason", export(HOSTILE, "ndjson"))) == HOSTILE_NAME
    assert stock_sqlite_text(export(HOSTILE, "sqlite"), query) == HOSTILE_NAME


def test_a_name_that_is_no_utf8_can_be_read_from_sqlite(client, export):
    assert stock_sqlite_text(export(HOSTILE, "sqlite"), "SELECT comm FROM threads") == \
        scene.HOSTILE_COMM.decode(errors="replace")
