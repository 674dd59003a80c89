"""Stores and bundles of every format version open whole."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.generated import path_hash, ranges_of

HERE = Path(__file__).parent
VERSIONS = sorted(int(path.name.split(".")[0]) for path in HERE.glob("*.recorded.tar.zst"))


def extract(name, directory):
    subprocess.run(["tar", "-x", "--no-same-owner", "-f", HERE / name, "-C", directory], check=True)


def unpack(version, directory):
    extract(f"{version}.tar.zst", directory)
    lines = (directory / "trace.ete.truth").read_text().splitlines()
    return dict(line.split()[:2] for line in lines)


def assert_whole(backtrail, session, truth):
    calls = backtrail.sql(session, "SELECT function, count(*) AS calls FROM calls GROUP BY function")
    assert {("outer", 20), ("leaf", 60)} <= {(row["function"], row["calls"]) for row in calls}
    assert backtrail.value(session, "SELECT instructions FROM streams") == int(truth["instructions"])
    assert path_hash(ranges_of(backtrail, session)) == int(truth["path_hash"], 16)
    for view in ("show", "tail", "tree", "stack", "top", "maps", "insns", "packets"):
        assert backtrail.run(view, session).stdout


@pytest.mark.parametrize("version", VERSIONS)
def test_an_old_store_and_bundle_open_and_decode_again(backtrail, tmp_path, version):
    truth = unpack(version, tmp_path)
    assert [(row["id"], row["state"]) for row in backtrail.json("list")] == [(1, "decoded")]
    assert_whole(backtrail, 1, truth)
    backtrail.run("decode", 1)
    assert_whole(backtrail, 1, truth)
    assert backtrail.import_(tmp_path / "bundle") == 2
    assert_whole(backtrail, 2, truth)


def assert_recorded_whole(backtrail, session, name, answers):
    """The counts are those of workloads/fixture.c."""
    stack = [frame.get("function") for frame in backtrail.json("stack", session)]
    calls = {(row["name"], row["calls"]) for row in backtrail.sql(session, "SELECT name, calls FROM functions")}
    (samples,) = (rows for _, arguments, rows in answers if arguments == ["SELECT * FROM samples"])

    assert {"fail", "_start"} <= set(stack)
    assert backtrail.json("show", session)["triggers"][0]["rule"] == "crash"
    assert backtrail.value(session, "SELECT source FROM session") == {"traced": "trace", "sampled": "sampled"}[name]
    assert backtrail.value(session, "SELECT count(*) FROM samples") == len(samples)
    if name == "traced":
        assert {("outer", 20), ("leaf", 60), ("spin", 12000)} <= calls
        assert backtrail.value(session, "SELECT cpu FROM sources WHERE kind = 'trace'") == 1
    else:
        assert backtrail.value(session, "SELECT count(*) FROM samples WHERE stack LIKE '%outer;leaf;spin'") > 10
        assert backtrail.value(session, "SELECT rate FROM sources WHERE kind = 'samples'") == 997


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("session, name", [(1, "traced"), (2, "sampled")])
def test_what_an_old_daemon_recorded_opens_and_decodes_again(backtrail, tmp_path, version, session, name):
    extract(f"{version}.recorded.tar.zst", tmp_path)
    answers = json.loads((tmp_path / "answers").read_text())[name]
    for view, arguments, old_rows in answers:
        rows = backtrail.json(view, session, *arguments)
        assert len(rows) == len(old_rows)
        assert [{key: row[key] for key in old} for row, old in zip(rows, old_rows)] == old_rows
    assert_recorded_whole(backtrail, session, name, answers)
    backtrail.run("decode", session)
    assert_recorded_whole(backtrail, session, name, answers)
    assert_recorded_whole(backtrail, backtrail.import_(tmp_path / name), name, answers)


def layout(path):
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone(), sorted(db.execute("SELECT name, sql FROM sqlite_master"))


def test_todays_formats_are_those_of_the_newest_fixture(backtrail, tmp_path):
    """If this fails, a format has changed: give it a new version, a migration and a fixture."""
    unpack(VERSIONS[-1], tmp_path)
    new = backtrail.import_(tmp_path / "bundle")
    backtrail.run("export", new, "--format", "bundle", "-o", tmp_path / "new-bundle")
    assert layout(tmp_path / "new-bundle") == layout(tmp_path / "bundle")
    for suffix in ("raw", "db"):
        assert layout(backtrail.store / f"{new}.{suffix}") == layout(backtrail.store / f"1.{suffix}")
