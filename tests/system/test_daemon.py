"""The daemon on a machine without trace hardware: its life, its socket, its rights and its worker."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from support.daemon import Daemon, eventually
from support.programs import Backtrail

READERS, TRIGGERERS, ADMINS, STRANGER = 60001, 60002, 60003, 60004
no_hardware = pytest.mark.skipif(Path("/sys/bus/event_source/devices/cs_etm").exists(), reason="this machine can trace")


def as_user(*groups):
    return {"user": STRANGER, "group": STRANGER, "extra_groups": list(groups)}


@pytest.fixture
def public(programs, open_path):
    """The client, from a copy of the programs that any user can run."""
    for name in ("backtrail", "backtraild", "backtrail-worker"):
        shutil.copy(programs / name, open_path)
    return Backtrail(open_path, open_path / "store")


@no_hardware
def test_it_stays_up_keeps_history_and_says_what_is_missing(daemon, service):
    daemon.start(capture={"mode": "trace"})
    assert "no CoreSight trace hardware" in daemon.backtrail.run("status", status=1).stdout
    with subprocess.Popen([service, "quick", "1"]) as process:
        pid = process.pid
    done = daemon.backtrail.run("trigger", "--wait", "--reason", "it's \x1b[2J slow")
    assert done.stdout == "1\n" and "this session has no trace" in done.stderr
    assert daemon.backtrail.value(1, f"SELECT count(*) FROM mappings WHERE pid = {pid} AND path = '{service}'") == 1
    assert [(row["rule"], row["reason"]) for row in daemon.triggers(1)] == [("manual", "it's \x1b[2J slow")]
    assert "\x1b" not in daemon.log
    status = daemon.status()
    assert (status["recording"], status["state"]) == (False, "unavailable") and status["history"]["processes"] > 1


@no_hardware
def test_it_stays_up_without_privilege(daemon, public, open_path):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 1:
        pytest.skip("perf events need no privilege here")
    os.chown(open_path, STRANGER, STRANGER)
    unprivileged = Daemon(public, ("setpriv", f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups"))
    unprivileged.start(triggers={"name": "crash", "signal": "segv"})
    try:
        text = public.run("status", status=1, **as_user()).stdout
        assert "no CoreSight trace hardware" in text and "no history of processes is kept" in text
        assert unprivileged.rule("crash")["state"] == "unavailable"
        assert "no history" in public.run("trigger", status=1, **as_user()).stderr
    finally:
        unprivileged.stop()


def test_verbs_say_when_there_is_no_daemon(backtrail, open_path):
    for verb in ("status", "trigger", "pause", "resume"):
        assert "not running" in backtrail.run(verb, "--socket", open_path / "none", status=1).stderr
        assert "Usage" in backtrail.run(verb, "--help").stdout
    for arguments in (["pause", "--for", "soon"], ["trigger", "--timeout", "1s"], ["status", "now"]):
        backtrail.run(*arguments, status=2)


def test_pause_stops_triggers_until_its_time_is_up(daemon):
    daemon.start()
    assert daemon.backtrail.json("pause")["state"] == "paused"
    assert "paused" in daemon.backtrail.run("trigger", status=1).stderr
    assert daemon.backtrail.json("resume")["state"] != "paused"
    daemon.backtrail.run("pause", "--for", "200ms")
    eventually(lambda: daemon.status()["state"] != "paused")
    assert daemon.backtrail.json("trigger", "--wait") == {"id": 1, "state": "decoded"}
    assert daemon.status()["manual"] == {"events": 2, "sessions": 1, "noted": 0, "suppressed": 0, "dropped": 1}


def test_triggers_at_the_same_time_are_all_in_a_session(daemon):
    daemon.start()
    clients = [subprocess.Popen(daemon.backtrail.command("trigger", "--reason", number), text=True,
                                stdout=subprocess.PIPE,
                                stderr=subprocess.DEVNULL, env=daemon.backtrail.environment) for number in range(8)]
    for number, client in enumerate(clients):
        assert str(number) in [row["reason"] for row in daemon.triggers(int(client.communicate()[0]))]


def test_a_store_and_a_socket_have_one_daemon(daemon, open_path):
    daemon.start()
    for arguments, message in ((["--socket", open_path / "other"], "another daemon is using the store"),
                               (["--store", open_path / "other"], "another daemon is listening")):
        second = subprocess.run(daemon.command() + arguments, env=daemon.backtrail.environment, capture_output=True,
                                text=True)
        assert second.returncode == 1 and message in second.stderr
    assert daemon.trigger() == 1


def test_after_a_kill_it_decodes_what_was_only_saved_and_clears_up(daemon):
    daemon.start()
    daemon.trigger()
    daemon.kill()
    store = daemon.backtrail.store
    (store / "1.db").unlink()
    (store / "staging/2.new-abcdef").mkdir()
    daemon.start()
    eventually((store / "1.db").exists)
    eventually(lambda: not list((store / "staging").iterdir()))
    assert daemon.trigger() == 2


def test_reload_is_all_or_nothing_and_keeps_counts(daemon, service):
    crash = {"name": "crash", "signal": "segv", "process": service.name, "limit": "1/h"}
    daemon.start(triggers=[crash])
    subprocess.run([service, "crash"])
    daemon.triggers(1)
    daemon.reload(triggers=[{"name": "tick", "timer": "1h"}], store={"max_age": "soon"})
    assert [rule["name"] for rule in daemon.status()["triggers"]] == ["crash"]
    assert re.match(rf"{daemon.config}:1:\d+: max_age", daemon.status()["config"]["error"])
    daemon.reload(triggers=[{**crash, "signal": "abrt"}, {"name": "tick", "timer": "1h"}])
    subprocess.run([service, "abort"])
    eventually(lambda: daemon.rule("crash")["events"] == 2)
    assert (daemon.rule("crash")["suppressed"], daemon.rule("tick")["state"]) == (1, "armed")
    assert daemon.status()["config"]["error"] is None


def test_reading_triggering_and_administering_are_separate_rights(daemon, public, service):
    daemon.backtrail.store.mkdir(0o755)
    daemon.start(access={"read": READERS, "trigger": TRIGGERERS, "admin": ADMINS}, limits={"overall": "3/h"},
                 triggers={"application": True})
    daemon.trigger()
    calls = {"read": ["sql", "1", "SELECT 1"], "trigger": ["trigger"], "resume": ["resume"],
             "arm": ["trigger", "--when", "timer: 10ms"], "delete": ["delete", "1"]}
    rights = {(): "", (READERS,): "read", (TRIGGERERS,): "trigger", (ADMINS,): "trigger resume arm"}
    for groups, allowed in rights.items():
        for name, arguments in calls.items():
            done = public.run(*arguments, status=int(name not in allowed), **as_user(*groups))
            assert name in allowed or "ermission denied" in done.stderr
        listing = subprocess.run(["ls", public.store], capture_output=True, **as_user(*groups))
        assert (listing.returncode == 0) == ("read" in allowed)
    public.run("pause", status=1, **as_user(TRIGGERERS, READERS))
    for groups, told in (((), "0\n"), ((TRIGGERERS,), "1\n")):
        assert subprocess.run([service, "ask", "x"], env=public.environment, capture_output=True, text=True,
                              **as_user(*groups)).stdout == told
    eventually(lambda: daemon.status()["store"]["saved"] == 5)
    public.run("trigger", **as_user(TRIGGERERS))
    assert "limits.overall" in public.run("trigger", status=1, **as_user(TRIGGERERS)).stderr
    public.run("trigger", **as_user(ADMINS))


def test_a_directory_that_holds_other_things_is_not_closed(daemon):
    daemon.backtrail.store.mkdir(0o755)
    (daemon.backtrail.store / "letter.txt").touch()
    daemon.start()
    assert daemon.backtrail.store.stat().st_mode & 0o777 == 0o755
    assert "other users can read the store" in daemon.log


def test_clients_that_stall_or_send_garbage_hold_nobody_up(daemon):
    daemon.start()
    clients = [socket.socket(socket.AF_UNIX) for _ in range(3)]
    for client, data in zip(clients, (b"", b"\0AUTH EXTERNAL 30\r\nBEG", bytes(range(256)) * 20)):
        client.connect(str(daemon.socket))
        client.sendall(data)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as application:
        for data in (b"", b"\1", b"\xff" * 1000):
            application.sendto(data, f"{daemon.socket}.app")
    assert daemon.trigger() == 1
    for client in clients:
        client.close()
    assert "longer than the limit" in daemon.backtrail.run("trigger", "--reason", "x" * 5000, status=2).stderr


def test_the_worker_is_confined(daemon, public, open_path, build_kind):
    report = open_path / "report"
    report.touch()
    report.chmod(0o666)
    (open_path / "backtrail-worker").write_text(f"""#!/usr/bin/python3 -I
import os, socket, sys
try:
    socket.socket(socket.AF_UNIX)
except OSError as error:
    facts = f"socket: {{error.strerror}}\\nnice: {{os.getpriority(os.PRIO_PROCESS, 0)}}\\n"
facts += f"descriptors: {{len(os.listdir('/proc/self/fd'))}}\\n"
open("{report}", "w").write(facts + open("/proc/self/status").read() + open("/proc/self/limits").read())
sys.exit("not a decoder")
""")
    daemon.backtrail = public
    daemon.start(worker={"user": "no-such-user", "memory": "300M", "cpu_time": "7s"})
    done = public.run("trigger", "--wait", status=1)
    assert done.stdout == "1\n" and "could not be decoded: not a decoder" in done.stderr
    assert (public.store / "1.failed").read_text() == "not a decoder"
    assert "the worker runs as 'nobody'" in daemon.log
    facts = " ".join(report.read_text().split())
    for fact in ("socket: Function not implemented", "nice: 10", "descriptors: 4", "Uid: 65534 65534 65534 65534",
                 "Groups: NS", "CapPrm: 0000000000000000", "NoNewPrivs: 1", "Seccomp: 2", "Max cpu time 7 8"):
        assert fact in facts
    assert f"Max data size {300 << 20}" in facts or build_kind == "sanitize"


def test_what_the_worker_made_belongs_to_the_daemon(daemon):
    daemon.start()
    daemon.trigger()
    assert {path.stat().st_uid for path in daemon.backtrail.store.rglob("*")} == {0}


def test_the_metrics_file_follows_the_status(daemon, open_path):
    daemon.start(triggers={"name": 'a "b"', "timer": "1h"})
    daemon.trigger()
    path = open_path / "backtrail.prom"
    eventually(lambda: path.exists() and "backtrail_store_sessions 1\n" in path.read_text())
    lines = path.read_text().splitlines()
    assert all(re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{\w+="(\\.|[^"\\])*"\})? [\d.]+', line) for line in lines)
    assert {r'backtrail_rule_armed{rule="a \"b\""} 1', "backtrail_triggers_total 1"} <= set(lines)
    daemon.stop()
    assert not path.exists() and not daemon.socket.exists()
