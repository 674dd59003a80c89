"""What `push` sends, and how it takes odd stores, arguments and replies. test_fleet.py has the real database."""

import base64
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from support import fleet, scene
from support.fleet import Relay, push, summaries
from support.scene import BOTH, GAP, NO_CODE, TIMELESS, TRIGGERED


@pytest.fixture(scope="module")
def scenes(module_backtrail):
    return scene.load_all(module_backtrail)


@pytest.fixture
def client(scenes, programs, tmp_path):
    """Six sessions that a test may change."""
    shutil.copytree(scenes.store, tmp_path / "store", ignore=shutil.ignore_patterns("*images"))
    return fleet.pusher(programs, tmp_path / "store")


@pytest.fixture
def relay():
    with Relay() as relay:
        yield relay


def functions_of(summary):
    columns = [key for key in summary if key.startswith("functions.")]
    rows = [{key.split(".")[1]: value for key, value in zip(columns, values)}
            for values in zip(*map(summary.get, columns), strict=True)]
    return {row["name"]: row for row in rows}


def test_the_summary(client):
    scene.amend(client, BOTH, "UPDATE session SET time_source = 'counter', wall_time = '2020-03-01T12:00:00.5Z'")
    of = {row["id"]: row for row in summaries(client)}
    functions = functions_of(of[BOTH])
    assert of[BOTH]["time"] == 1583064000
    assert [functions[name]["whole_calls"] for name in ("serve", "lookup", "rehash", "stop")] == [1100, 3300, 4000, 0]
    assert (functions["stop"]["calls"], functions["stop"]["whole_ns"]) == (2, 0)
    assert [functions["parse"][key] for key in ("whole_ns", "max_ns", "whole_instructions")] == list(client.sql(
        BOTH, "SELECT sum(duration_ns), max(duration_ns), sum(instructions) FROM calls WHERE function = 'parse'"
    )[0].values())
    for session in TRIGGERED, TIMELESS:  # ticks are not nanoseconds
        assert not any(of[session]["functions.whole_ns"]) and functions_of(of[session])["rehash"]["whole_calls"]
    assert (of[TRIGGERED]["stack"][:3], of[TRIGGERED]["stack_source"]) == (["rebuild", "serve", "main"], "trigger")
    assert (of[BOTH]["comm"], of[BOTH]["stack_source"]) == ("batch", "other-thread")
    assert "overflow" in of[GAP]["gaps.reason"] and of[NO_CODE]["images.state"] == ["missing"]
    assert of[NO_CODE]["stack"] == ["[syscall]", "[gap: missing-image]", "program+?"]


@pytest.mark.parametrize("change, source", [("tid = 4242", "unknown"), ("event_ns = -1000000", "other-time")])
def test_a_crash_is_not_given_another_stack(client, change, source):
    scene.amend(client, TRIGGERED, f"UPDATE triggers SET reason = 'SIGBUS in server', {change}")
    summary = summaries(client)[TRIGGERED - 1]
    assert (summary["signal"], summary["stack_source"], bool(summary["stack"])) == ("SIGBUS", source,
                                                                                    source != "unknown")


def test_long_names_stay_apart_and_the_functions_are_bounded(client):
    scene.amend(client, BOTH, "UPDATE functions SET name = ? || name WHERE name IN ('parse', 'serve')", "x" + "é" * 900)
    before = client.value(BOTH, "SELECT count(*) FROM functions")
    scene.amend(client, BOTH, """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 65536)
                                 INSERT INTO functions(name) SELECT i FROM n""")
    summary = summaries(client)[0]
    assert (len(summary["functions.name"]), summary["functions_omitted"]) == (65536, before)
    assert [len(name) for name in set(summary["functions.name"]) if "é" in name] == [512 + len("...") + 8] * 2


def test_batches_are_bounded_in_rows_and_bytes(client, relay):
    assert push(client, relay.url, "--batch-sessions", 4)["batches"] == 2
    assert [rows for rows, _ in relay.batches] == [4, 2]
    for size in 16000, 1:
        relay.batches.clear()
        result = push(client, relay.url, "--again", "--batch-size", size)
        assert all(rows == 1 or sent <= size for rows, sent in relay.batches)
        assert result["batches"] == 6 if size == 1 else 1 < result["batches"] < 6
        assert [result["pushed"], result["bytes"]] == list(map(sum, zip(*relay.batches))) and result["pushed"] == 6


def test_sessions_that_are_undecoded_damaged_or_deleted_meanwhile(client, relay, scenes):
    (client.store / "2.db").unlink()
    os.truncate(client.store / "3.db", 5000)
    relay.answer = lambda number, pass_on: (number > 1 or client.run("delete", 4)) and pass_on()
    done = client.run("push", "--url", relay.url, "--batch-sessions", 1, status=1)
    assert "Pushed 3 sessions" in done.stdout and done.stdout.endswith("; 1 not decoded; 1 unreadable.\n")
    assert "session 3 is damaged" in done.stderr and "4" not in done.stderr.replace(str(client.store), "")
    for name in "2.db", "3.db":
        shutil.copy(scenes.store / name, client.store)
    result = push(client, relay.url)
    assert (result["pushed"], result["already_pushed"]) == (2, 3)


def test_each_destination_gets_everything_once(client, relay):
    urls = [relay.url, f" {relay.url.upper()}/?database=backtrail\r", f"{relay.url}/?database=other", f"{relay.url}/b"]
    assert [push(client, url)["pushed"] for url in urls + urls] == [6, 0, 6, 6, 0, 0, 0, 0]


def test_the_store_is_only_read_and_the_record_may_be_torn_or_unwritable(client, relay):
    def listing():
        return {path: path.stat().st_ctime_ns for path in [client.store, *client.store.rglob("*")]}

    before = listing()
    push(client, relay.url)
    assert listing() == before
    (record,) = Path(client.environment["XDG_STATE_HOME"]).glob("backtrail/*")
    record.write_bytes(record.read_bytes()[:-3])
    assert [push(client, relay.url)["pushed"] for _ in range(2)] == [1, 0]
    done = client.run("push", "--url", relay.url, "--state", record / "below-a-file")
    assert "Pushed 6" in done.stdout and "--state" in done.stderr


@pytest.mark.parametrize("reply, cause", [
    ((307, b""), "redirects are not followed"), ((200, b"<html>Welcome</html>"), "not as ClickHouse does"),
    ((204, b""), "not as ClickHouse does"), (None, "cannot push"),
    ((500, b"\x1b[2J\0\xff\nend"), "\\x1b[2J?\\xff end"), ((502, b"x" * 1_000_000), "502"),
    ((500, b"saw hunter2 in Basic " + base64.b64encode(b"me:hunter2")), "saw [hidden] in Basic [hidden]")],
    ids=lambda value: str(value)[:20])
def test_only_a_confirmation_counts(client, relay, reply, cause):
    relay.answer = lambda *_: reply
    done = client.run("push", "--url", relay.url, "--credentials", "/dev/stdin", input="me:hunter2", status=1)
    assert cause in done.stderr and len(done.stderr) < 1000 and done.stderr.count("\n") == 1
    assert "6 left" in done.stdout and len(relay.batches) == 1


def test_every_batch_asks_the_server_to_wait_until_it_is_stored(client, relay):
    assert push(client, relay.url, "--batch-sessions", 4)["pushed"] == 6
    assert [(each["wait_for_async_insert"], each["insert_distributed_sync"]) for each in relay.settings] == \
        [("1", "1")] * 2


@pytest.mark.parametrize("refusal", [b"Code: 452. DB::Exception: Setting wait_for_async_insert should not be changed.",
                                     b"Code: 115. DB::Exception: Unknown setting insert_distributed_sync"],
                         ids=["forbidden", "another"])
def test_only_a_server_that_does_not_know_how_to_wait_is_asked_without(client, relay, refusal):
    relay.answer = lambda number, _: (500, refusal) if number == 1 else (200, b"")
    result = push(client, relay.url, status=1)
    assert result["pushed"] == 0 and refusal.decode() in result["error"]


def test_a_batch_that_is_too_large_is_split_and_one_such_session_holds_up_no_other(client, relay):
    push(client, relay.url, "--batch-sessions", 1)
    largest = max(size for _, size in relay.batches)
    refused = sum(size == largest for _, size in relay.batches)
    relay.answer = lambda *_: (413 if relay.batches[-1][1] >= largest else 200, b"")
    result = push(client, relay.url, "--again", status=1)
    assert (result["pushed"], result["unreadable"], result["left"]) == (6 - refused, refused, 0)


def test_a_server_that_never_answers(client, relay):
    given_up = threading.Event()
    relay.answer = lambda *_: given_up.wait() and None
    result = push(client, relay.url, "--timeout", "50ms", status=1)
    given_up.set()
    assert result["left"] == 6 and "time" in result["error"].lower()


def test_a_certificate_is_checked(client, tmp_path):
    both = tmp_path / "server.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext",
                    "subjectAltName=IP:127.0.0.1", "-keyout", both, "-out", both], check=True, capture_output=True)
    with Relay(certificate=both) as relay:
        assert "certificate" in push(client, relay.url, status=1)["error"] and not relay.batches
        assert push(client, relay.url, "--ca-file", both)["pushed"] == 6


@pytest.mark.parametrize("text", ["me:a: #é", "\ufeffme:a: #é\r\n", "\n# the fleet\n  me : a: #é \t\r\r"], ids=repr)
def test_credentials_as_people_type_them(client, relay, text):
    client.run("push", "--url", relay.url, "--credentials", "/dev/stdin", input=text)
    assert relay.logins == ["Basic " + base64.b64encode("me:a: #é".encode()).decode()]


@pytest.mark.parametrize("content, cause", [
    (b"", "USER:PASSWORD"), (b"hunter2\n", "USER:PASSWORD"), (b":hunter2", "USER:PASSWORD"),
    (b"user: me\npassword: hunter2\n", "one line"), ("me:hunter2".encode("utf-16"), "UTF-8"),
    (b"me:hunter2\0", "UTF-8"), (b"me:" + b"hunter2" * 999, "longer"), (None, "No such file")],
    ids=lambda value: str(value)[:20])
def test_bad_credentials_are_named_and_not_shown(client, relay, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "me:hunter2").write_bytes(content)
    done = client.run("push", "--url", relay.url, "--credentials", tmp_path / "me:hunter2", status=1)
    assert cause in done.stderr and "hunter2" not in done.stderr and not relay.batches


@pytest.mark.parametrize("words, cause", [
    ("", "--url"), ("http://me:hunter2@HOST", "--url"), ("--url http://me:hunter2@HOST", "--credentials"),
    ("--url http://HOST/hunter2@HOST", "--credentials"), ("--url http://HOST/?password=hunter2", "--credentials"),
    ("--url http://HOST?database=a&%70assword=hunter2", "--credentials"), ("--url HOST", "http://"),
    ("--url http://HOST/?insert_distributed_sync=0", "no parameter"), ("--url ftp://HOST", "http://"),
    ("--url http://HOST:hunter2", "not valid"), ("--url http://HOST --batch-sessions 0", "at least 1"),
    ("--url http://HOST --batch-size lots", "--batch-size"), ("--url http://HOST --timeout 0", "--timeout")])
def test_wrong_usage(scenes, relay, words, cause):
    done = scenes.run("push", *words.replace("HOST", relay.url.removeprefix("http://")).split(), status=2)
    assert cause in done.stderr and "hunter2" not in done.stderr and not relay.batches


def test_only_the_helper_loads_libcurl(programs):
    assert [name for name in ("backtrail", "backtrail-worker", "backtraild", "backtrail-push")
            if b"libcurl" in subprocess.check_output(["readelf", "-d", programs / name])] == ["backtrail-push"]


@pytest.mark.parametrize("words, hint", [
    (["push", "--password=hunter2"], "--credentials"), (["push", "--user", "me:hunter2"], "--credentials"),
    (["push", "-phunter2"], "--credentials"), (["push", "--key=hunter2"], "Unknown option --key"),
    (["--password=hunter2", "push"], "no option '--password'")], ids=str)
def test_a_secret_in_an_unknown_option_is_not_repeated(backtrail, words, hint):
    message = backtrail.run(*words, status=2).stderr
    assert hint in message and "hunter2" not in message


def test_a_store_that_does_not_exist_is_an_error(programs, tmp_path, relay):
    done = fleet.pusher(programs, tmp_path / "typo").run("push", "--url", relay.url, status=1)
    assert f"the store {tmp_path}/typo does not exist" in done.stderr and not done.stdout
