"""Bundles: the same answers elsewhere, and no trust in what they hold."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.generated import path_hash, ranges_of
from support.imports import assert_no_session, stored, traced
from support.perf_data import zstd
from support.programs import Backtrail

RELATIONS = ["streams", "threads", "functions", "gaps", "mappings", "call_data"]


@pytest.fixture(scope="module")
def bundle(module_backtrail, tmp_path_factory):
    """Of a session whose binary, and its separate debug file, were found late and are gone now."""
    directory = tmp_path_factory.mktemp("bundle")
    symfs = shutil.copytree(traced().symfs, directory / "symfs")
    for arguments in (["--only-keep-debug", "program", "program.debug"],
                      ["--strip-all", "--add-gnu-debuglink=program.debug", "program"]):
        subprocess.run(["aarch64-linux-gnu-objcopy", *arguments], cwd=symfs, check=True)
    module_backtrail.import_(traced().perf_data)
    module_backtrail.run("decode", 1, "--symfs", symfs)
    module_backtrail.run("export", 1, "--format", "bundle", "-o", directory / "1.bundle")
    shutil.rmtree(symfs)
    return directory / "1.bundle"


def answers(backtrail):
    return [stored(backtrail, f"SELECT * FROM {relation}") for relation in RELATIONS]


def test_a_bundle_gives_the_same_answers_in_another_store(backtrail, module_backtrail, bundle):
    assert [backtrail.import_(bundle), backtrail.import_(bundle)] == [1, 2]
    assert answers(backtrail) == answers(module_backtrail)
    assert stored(backtrail, "SELECT id FROM session") == [(2,)]
    assert stored(backtrail, "SELECT calls FROM functions WHERE name = 'rare'") == [(1,)]
    assert "lines.c" in backtrail.run("insns", 2, "--function", "rare").stdout


def test_a_bundle_of_a_bundle_through_a_pipe(backtrail, module_backtrail, bundle, tmp_path):
    backtrail.import_(bundle)
    second = Backtrail(backtrail.programs, tmp_path / "second")
    data = subprocess.run(backtrail.command("export", 1, "--format", "bundle"), env=backtrail.environment,
                          stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(second.command("import", "-"), env=second.environment, input=data, check=True)
    assert answers(second) == answers(module_backtrail)


def test_a_bundle_named_as_a_session_is_unpacked_once(backtrail, bundle, tmp_path):
    assert path_hash(ranges_of(backtrail, bundle)) == traced().path_hash
    (cached,) = tmp_path.glob("store.cache/**/*.db")
    made = cached.stat().st_mtime_ns
    (tmp_path / "link").symlink_to(shutil.copy(bundle, tmp_path / "copy"))
    assert ranges_of(backtrail, tmp_path / "link")
    assert [path.stat().st_mtime_ns for path in tmp_path.rglob("*.db")] == [made]
    assert "not a bundle" in backtrail.run("packets", traced().perf_data, status=1).stderr


def altered(bundle, tmp_path, script):
    path = shutil.copy(bundle, tmp_path / "altered")
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    return path


FOREVER = "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n)"


@pytest.mark.parametrize("script, cause", [
    (f"DROP TABLE notes; CREATE VIEW notes AS SELECT {FOREVER} AS text", "not a plain table"),
    (f"DROP TABLE files; CREATE VIEW files(name, number, data) AS SELECT 1, 2, {FOREVER}", "not a plain table"),
    ("DROP TABLE notes; CREATE VIRTUAL TABLE notes USING fts5(text)", "notes"),
    ("DROP TABLE notes; CREATE TABLE notes(n, text AS (hex(zeroblob(n)))); INSERT INTO notes VALUES (9)", "computed"),
    ("UPDATE files SET name = '../../' || name", "forbidden name"),
    ("UPDATE images SET content = '../../../etc/passwd'", "forbidden name"),
    ("UPDATE images SET symbols = '/etc/passwd'", "forbidden name"),
    (f"DELETE FROM files WHERE number; UPDATE files SET data = x'{zstd(b'other').hex()}'", "do not match the name"),
    ("DELETE FROM files WHERE number = 1", "damaged"), ("DELETE FROM files", "lacks its image"),
    ("UPDATE chunks SET data = substr(data, 1, 99)", "trace is damaged"),
    ("UPDATE runs SET size = size + 1", "trace is damaged"), ("UPDATE runs SET size = 1 << 60", "run of trace"),
    ("UPDATE runs SET unit = 9", "run of trace"), ("UPDATE units SET trace_id = 4096", "trace unit"),
    ("UPDATE buffers SET framing = 9", "unknown format"), ("UPDATE units SET cpu = 'x'", "wrong type"),
    ("DELETE FROM session", "one session"), ("PRAGMA user_version = 99", "upgrade"),
    ("PRAGMA application_id = 0", "not a Backtrail bundle")], ids=lambda value: value[:30])
def test_a_bad_bundle_is_refused(backtrail, bundle, tmp_path, script, cause):
    assert cause in backtrail.run("import", altered(bundle, tmp_path, script), status=1, timeout=60).stderr
    assert_no_session(backtrail)


def test_triggers_and_extra_tables_stay_behind(backtrail, bundle, tmp_path):
    backtrail.import_(altered(bundle, tmp_path, f"""
        CREATE TRIGGER hang AFTER UPDATE ON session BEGIN SELECT {FOREVER}; END;
        CREATE VIEW extra AS SELECT 1; ALTER TABLE units ADD COLUMN newer"""))
    assert stored(backtrail, "SELECT name FROM sqlite_schema WHERE type IN ('trigger', 'view')", "raw") == []
    assert path_hash(ranges_of(backtrail, 1)) == traced().path_hash


def test_a_cut_bundle_is_refused(backtrail, bundle, tmp_path):
    (tmp_path / "cut").write_bytes(bundle.read_bytes()[:-20000])
    assert "cut short" in backtrail.run("import", tmp_path / "cut", status=1).stderr
    assert_no_session(backtrail)


@pytest.mark.parametrize("name", ["html", "ranges", "bundle"])
def test_an_export_spares_its_bundle_and_the_store(backtrail, bundle, tmp_path, name):
    backtrail.import_(shutil.copy(bundle, tmp_path / "own"))
    (tmp_path / "soft").symlink_to("own")
    (tmp_path / "hard").hardlink_to(tmp_path / "own")
    (tmp_path / "door").symlink_to("store/images")
    (tmp_path / "raw").symlink_to("store/1.raw")
    before = {path: path.read_bytes() for path in [tmp_path / "own", *backtrail.store.glob("1.[rd]*")]}

    def refusal(session, output):
        return backtrail.run("export", session, "-f", name, "-o", output, cwd=tmp_path, status=1).stderr

    for output in "own", "./soft", "hard":
        assert "it is the bundle that is being read" in refusal("own", output)
    for session, output in (1, "store/1.raw"), (1, "door/../1.db"), (1, "raw"), (1, "door/new"), ("own", "store/2.raw"):
        assert "it lies in the store" in refusal(session, output)
    with open(tmp_path / "own", "r+b") as out:
        assert subprocess.run(backtrail.command("export", tmp_path / "own", "-f", name), env=backtrail.environment,
                              stdout=out).returncode == 1
    assert before == {path: path.read_bytes() for path in before}
    backtrail.run("export", 1, "-f", name, "-o", "store/../store.out", cwd=tmp_path)


def test_the_binaries_of_a_perf_export_spare_them_too(backtrail, bundle, tmp_path):
    backtrail.import_(shutil.copy(bundle, tmp_path / "program"))
    for session, symfs, cause in (1, "new/../store/sub", "lies in the store"), ("program", ".", "is the bundle"):
        assert cause in backtrail.run("export", session, "-f", "perf", "-o", "out", "--symfs", symfs, cwd=tmp_path,
                                      status=1).stderr
    assert (tmp_path / "program").read_bytes() == bundle.read_bytes() and not (backtrail.store / "sub").exists()


def test_messages_call_a_bundle_by_its_path(backtrail, bundle, tmp_path):
    name, shown = "a b\x1b.bundle", r"a b\x1b.bundle"
    shutil.copy(bundle, tmp_path / name)

    def run(verb, *options, status=0):
        return backtrail.run(verb, name, *options, cwd=tmp_path, status=status)

    assert run("show").stdout.startswith(f"Bundle {shown}")
    assert f"`backtrail show '{shown}'`" in run("tail", "--tid", 5, status=1).stderr
    assert f"was seen in bundle {shown}" in run("latency", "absent", status=1).stderr
    assert f"bundle {shown} has no stream 9" in run("packets", "--stream", 9, status=1).stderr
    assert run("decode").stdout == f"{shown}\n"
    assert [json.loads(run(verb, "--json").stdout)["bundle"] for verb in ("show", "decode")] == [name, name]
