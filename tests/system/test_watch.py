"""Announcing sessions: `watch`, and the fields of the daemon's journal entry."""

import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from support import scene
from support.daemon import eventually
from support.scene import HOSTILE_NAME, SERVER


@contextmanager
def watching(backtrail, *options):
    with subprocess.Popen(backtrail.command("watch", *options), env=backtrail.environment, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        limit = threading.Timer(120, watch.kill)
        limit.start()
        try:
            assert "Waiting for new sessions.\n" in iter(watch.stderr.readline, "")
            yield watch
            assert watch.wait() == 0
        finally:
            limit.cancel()
            watch.kill()


def test_a_session_is_announced_once_it_is_decoded_or_has_failed(backtrail, tmp_path):
    def announced():
        row = json.loads(watch.stdout.readline())
        return row["id"], row["state"], row["problem"]

    old, pending, failing = (scene.load_triggered(backtrail) for _ in range(3))
    for session in pending, failing:
        (backtrail.store / f"{session}.db").rename(tmp_path / str(session))
    with watching(backtrail, "--json", "--count", 4) as watch:
        backtrail.run("decode", old)
        new = scene.load_both(backtrail)
        assert announced() == (new, "decoded", None)
        (tmp_path / "why").write_text("no room")
        (tmp_path / "why").rename(backtrail.store / f"{failing}.failed")
        assert announced() == (failing, "failed", "no room")
        for session in pending, failing:
            (tmp_path / str(session)).rename(backtrail.store / f"{session}.db")
            assert announced() == (session, "decoded", None)


def test_the_signal_is_one_that_a_rule_saw(backtrail):
    triggers = [("once", "deploy 12: SIGSEGV in server (pid 1000)"), ("manual", "SIGKILL sent to the old worker")]
    for rule, reason in triggers:
        scene.add_trigger(backtrail, scene.load_both(backtrail), 1000, rule, reason)
    lines = backtrail.run("watch", "--json", "--after", 0, "--count", 2).stdout.splitlines()
    assert [json.loads(line)["signal"] for line in lines] == ["SIGSEGV", None]


def test_a_store_that_is_made_later(backtrail):
    with watching(backtrail, "--count", 1) as watch:
        scene.load_both(backtrail)
        assert watch.stdout.readline().split()[2:4] == ["decoded", "import"]


def test_the_command_gets_facts_as_text_in_its_environment(backtrail, tmp_path):
    """The trigger is at the end of a call of rehash, in the function that has the hostile name."""
    scene.load_both(backtrail)
    session = scene.load_hostile(backtrail)
    reason = "$(touch planted); `touch planted`"
    scene.amend(backtrail, session, "UPDATE triggers SET reason = ?, process = 'server'", reason)
    scene.load_both(backtrail)
    backtrail.environment["BACKTRAIL_SIGNAL"] = "inherited"
    done = backtrail.run("watch", "--json", "--after", 1, "--count", 2, "--exec",
                         'echo $BACKTRAIL_REASON; env -0 >"env-$BACKTRAIL_SESSION"; exit 3', cwd=tmp_path)
    first, second = map(json.loads, done.stdout.splitlines())
    environment = dict(entry.split("=", 1) for entry in (tmp_path / "env-2").read_text().split("\0")[:-1])
    safe_name = HOSTILE_NAME.replace("\x1b", "\\x1b").replace("\n", "\\x0a").replace("\x9b", "\\xc2\\x9b")

    assert [first[key] for key in ("id", "pid", "process", "unit", "frame")] == [
        2, SERVER, "server", HOSTILE_NAME, HOSTILE_NAME]
    assert [second[key] for key in ("id", "pid", "process", "frame")] == [3, None, None, None]
    assert [environment[f"BACKTRAIL_{name}"] for name in ("STORE", "REASON", "PID", "FRAME", "SIGNAL")] == [
        str(backtrail.store), reason, str(SERVER), safe_name, ""]
    assert not (tmp_path / "planted").exists()
    assert reason in done.stderr and done.stderr.count("the command failed for session") == 2
    line = backtrail.run("watch", "--after", 1, "--count", 1).stdout
    assert line.count("\n") == 1 and "\x1b" not in line


@pytest.mark.parametrize("options", [["--count", "0"], ["--after", "-1"], ["--exec", ""]])
def test_bad_options(backtrail, options):
    assert options[0] in backtrail.run("watch", *options, status=2).stderr


def test_the_journal_and_watch_say_what_crashed_where(daemon, service, open_path):
    """The daemon has a /run of its own, in which the journal's socket is ours."""
    if subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("there are no mount namespaces")
    entries = []

    def listen():
        while data := journal.recv(65536):
            entries.append(dict(line.split("=", 1) for line in data.decode().splitlines()))
            with daemon.log_path.open("a") as log:
                print(entries[-1]["MESSAGE"], file=log)

    program = shutil.copy(service, open_path / f"a=%\n{open_path.name[-8:]}")
    daemon.wrapper = ("unshare", "-m", "sh", "-c", f"""
        mount -t tmpfs none /run && mkdir -p /run/systemd/journal && ln -s {open_path}/socket /run/systemd/journal &&
        JOURNAL_STREAM=$(stat -c %d:%i {daemon.log_path}) exec "$@" """, "sh")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind(str(open_path / "socket"))
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        daemon.start(triggers={"name": "crash", "signal": "SIGSEGV", "process": f"*{open_path.name[-8:]}"},
                     history={"max_image_size": "4M", "max_jit_size": 0})
        with watching(daemon.backtrail, "--json", "--count", 1) as watch:
            crasher = subprocess.Popen([program, "crash"])
            crasher.wait()
            row = json.loads(watch.stdout.readline())
        (entry,) = eventually(lambda: [entry for entry in entries if "is decoded" in entry["MESSAGE"]])
        daemon.stop()
        journal.shutdown(socket.SHUT_RD)
        listener.join()

    name, frame = os.path.basename(program), row["frame"]
    assert frame in ("parse_header", "checksum")  # which is inlined there
    assert [row[key] for key in ("rule", "pid", "process", "signal", "frame")] == [
        "crash", crasher.pid, name, "SIGSEGV", frame]
    assert [entry[f"BACKTRAIL_{key}"] for key in ("RULE", "PID", "PROCESS", "SIGNAL", "FRAME")] == [
        "crash", str(crasher.pid), name.replace("\n", "\\x0a"), "SIGSEGV", frame]
