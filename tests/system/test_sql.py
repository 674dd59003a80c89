"""SQL over one session and over all, and the queries and schema of docs/sql.md."""

import random
import re
import sqlite3
from contextlib import closing

import pytest

from support import scene
from support.programs import TOP
from support.scene import BATCH, REHASHES, REQUESTS, SERVER, SLOW

MANUAL = (TOP / "docs/sql.md").read_text()
QUERIES = re.findall(r"```sql\n(.*?)```", MANUAL, re.S)
TRIGGERED, GAP, SESSIONS = 1, 2, 12  # more than SQLite can attach


@pytest.fixture(scope="module")
def client(module_backtrail):
    scene.load_triggered(module_backtrail)
    scene.amend(module_backtrail, TRIGGERED,
                "INSERT INTO switches VALUES (0, 10, 0, 5), (0, 40, 5, 6), (0, 50, 6, 5), (0, 70, 5, 0)")
    scene.load_with_gap(module_backtrail)
    for _ in range(SESSIONS - 2):
        scene.load_triggered(module_backtrail)
    return module_backtrail


def rows(client, session, query):
    return [tuple(row.values()) for row in client.sql(session, query)]


def test_the_manuals_queries(client):
    slowest, callees, callers, path, lately, system_calls, cpus, gaps, trend, rules = QUERIES
    slow = client.json("latency", TRIGGERED, "serve", "--call", SLOW)["explanation"]["slow"]

    assert (slow["id"], SERVER, slow["start_ns"], slow["duration_ns"], slow["instructions"]) in \
        rows(client, TRIGGERED, slowest)[:2]
    assert [row[:2] for row in rows(client, TRIGGERED, callees)] == [("rebuild", 1), ("parse", 1), ("lookup", 3)]
    assert rows(client, TRIGGERED, callers) == [("rebuild", 2 * REHASHES)]
    assert rows(client, TRIGGERED, path)[:4] == [("rehash",), ("rebuild",), ("serve",), ("main",)]
    assert [row[0] for row in rows(client, TRIGGERED, lately)] == ["rebuild", "rehash"]
    assert ("_exit", 2) in rows(client, TRIGGERED, system_calls)
    assert rows(client, TRIGGERED, cpus) == [(0, 5, 50), (0, 6, 10)]
    assert [row[:3] for row in rows(client, GAP, gaps)] == [("server", "overflow", 1)]
    assert [row[:2] for row in rows(client, "all", trend) if row[0] != GAP] == \
        [(session, sum(REQUESTS.values())) for session in range(1, SESSIONS + 1) if session != GAP]
    assert rows(client, "all", rules) == [("slow", "server", SESSIONS - 1)]


def test_the_manual_lists_every_column(client):
    documented = re.findall(r"^\| `(\w+)` \| [^|]* \| (`\w+`(?:, `\w+`)*) \|$", MANUAL, re.M)

    assert {name for name, _ in documented} == \
        {"calls", *(name for name, in rows(client, "all", "SELECT name FROM sqlite_schema WHERE type = 'table'"))}
    for name, columns in documented:
        for session, more in ((TRIGGERED, []), ("all", ["session_id"])):
            assert [row["name"] for row in client.sql(session, f"PRAGMA table_info({name})")] == \
                more + re.findall(r"\w+", columns)


def random_condition(chance, calls):
    """Near the values of some call, and of any type."""
    column = chance.choice(["id", "parent_id", "thread_id", "tid", "function", "function_id", "start_ns", "duration_ns",
                            "instructions"])
    first, second = (repr(chance.choice(calls)[column] or 0) for _ in range(2))
    if column != "function":
        first = chance.choice([first, first, f"{first} + 0.5", f"{first} - 0.5", f"'{first}'", "NULL", "-1e30"])
    return chance.choice([f"{column} {chance.choice(['=', '=', '<', '<=', '>', '>=', 'IS', '<>'])} {first}",
                          f"{column} IN ({first}, {second})", f"{column} BETWEEN {first} AND {second}"])


def test_calls_answer_as_a_plain_table_does(client, tmp_path):
    client.run("export", TRIGGERED, "--format", "sqlite", "-o", tmp_path / "plain")
    calls, chance = client.sql(TRIGGERED, "SELECT * FROM calls"), random.Random(6)

    with closing(sqlite3.connect(tmp_path / "plain")) as plain:
        for _ in range(120):
            condition = chance.choice([" AND ", " AND ", " OR "]).join(
                random_condition(chance, calls) for _ in range(chance.randint(1, 3)))
            session, scope = chance.choice([(TRIGGERED, "1"), ("all", f"session_id = {TRIGGERED}")])
            query = ("SELECT count(*), sum(id), group_concat(iif(id % 97, NULL, id)) FROM (SELECT id FROM calls "
                     f"WHERE {{}} AND ({condition}) ORDER BY id {chance.choice(['ASC', 'DESC'])} LIMIT 5000)")
            assert rows(client, session, query.format(scope)) == plain.execute(query.format(1)).fetchall(), query


def test_joins_span_sessions(client):
    assert rows(client, "all", f"""
        SELECT count(*), count(DISTINCT calls.session_id) FROM calls
        JOIN functions ON functions.session_id = calls.session_id AND functions.id = function_id
        JOIN threads ON threads.session_id = calls.session_id AND threads.id = thread_id
        WHERE name = 'rebuild' AND threads.tid = {BATCH}""") == [(SESSIONS - 1, SESSIONS - 1)]
    assert client.value("all", "SELECT count(*) FROM Session AS a, SESSION AS b WHERE a.id < b.id") == \
        SESSIONS * (SESSIONS - 1) // 2


def test_all_leaves_out_what_it_cannot_read_and_says_so(backtrail):
    assert backtrail.sql("all", "SELECT * FROM calls") == []
    for _ in range(3):
        scene.load_both(backtrail)
    (backtrail.store / "1.db").unlink()
    (backtrail.store / "2.db").unlink()
    (backtrail.store / "2.db").write_text("no database")
    done = backtrail.run("sql", "all", "SELECT DISTINCT session_id FROM calls")

    assert done.stdout.split() == ["session_id", "3"]
    assert re.search("session 1.*not decoded.*session 2 is damaged", done.stderr, re.S)


@pytest.mark.parametrize("session", [TRIGGERED, "all"])
@pytest.mark.parametrize("query, cause", [
    ("DELETE FROM threads", "read-only"), ("UPDATE threads SET tid = 0", "read-only"),
    ("ATTACH 'made' AS other", "read-only"), ("VACUUM INTO 'made'", "read-only"),
    ("CREATE TEMP TABLE t(x)", "read-only"), ("SELECT 1; SELECT 2", "one statement"),
    (" /* */ ", "empty"), ("SELECT x FROM calls", "no such column: x")])
def test_what_is_refused(client, tmp_path, session, query, cause):
    done = client.run("sql", session, query, status=1, cwd=tmp_path)
    assert cause in done.stderr and not done.stdout and not list(tmp_path.iterdir())


def test_a_query_from_a_file_as_people_write_it(client):
    text = "\ufeff-- how many?\r\nselect COUNT(*) as n\r\nfrom Threads;\r\n\r\n"
    assert client.run("sql", TRIGGERED, "-", input=text).stdout.split() == ["n", "2"]


def test_json_keeps_types_and_gives_addresses_in_hex(client):
    assert client.sql(TRIGGERED, "SELECT 1 AS a, 1.5 AS a, NULL AS b, x'ff' AS c, start_address FROM mappings")[0] == \
        {"a": 1, "a:1": 1.5, "b": None, "c": "ff", "start_address": "0x400000"}
