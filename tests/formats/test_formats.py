"""Stores and bundles of every format version open whole."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.generated import path_hash, ranges_of

FIXTURES = sorted(Path(__file__).parent.glob("*.tar.zst"), key=lambda path: int(path.name.split(".")[0]))


def unpack(fixture, directory):
    subprocess.run(["tar", "-x", "--no-same-owner", "-f", fixture, "-C", directory], check=True)
    lines = (directory / "trace.ete.truth").read_text().splitlines()
    return dict(line.split()[:2] for line in lines)


def assert_whole(backtrail, session, truth):
    calls = backtrail.sql(session, "SELECT function, count(*) AS calls FROM calls GROUP BY function")
    assert {("outer", 20), ("leaf", 60)} <= {(row["function"], row["calls"]) for row in calls}
    assert backtrail.value(session, "SELECT instructions FROM streams") == int(truth["instructions"])
    assert path_hash(ranges_of(backtrail, session)) == int(truth["path_hash"], 16)
    for view in ("show", "tail", "tree", "stack", "top", "maps", "insns", "packets"):
        assert backtrail.run(view, session).stdout


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_old_store_and_bundle_open_and_decode_again(backtrail, tmp_path, fixture):
    truth = unpack(fixture, tmp_path)
    assert [(row["id"], row["state"]) for row in backtrail.json("list")] == [(1, "decoded")]
    assert_whole(backtrail, 1, truth)
    backtrail.run("decode", 1)
    assert_whole(backtrail, 1, truth)
    assert backtrail.import_(tmp_path / "bundle") == 2
    assert_whole(backtrail, 2, truth)


def layout(path):
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone(), sorted(db.execute("SELECT name, sql FROM sqlite_master"))


def test_todays_formats_are_those_of_the_newest_fixture(backtrail, tmp_path):
    """If this fails, a format has changed: give it a new version, a migration and a fixture."""
    unpack(FIXTURES[-1], tmp_path)
    new = backtrail.import_(tmp_path / "bundle")
    backtrail.run("export", new, "--format", "bundle", "-o", tmp_path / "new-bundle")
    assert layout(tmp_path / "new-bundle") == layout(tmp_path / "bundle")
    for suffix in ("raw", "db"):
        assert layout(backtrail.store / f"{new}.{suffix}") == layout(backtrail.store / f"1.{suffix}")
