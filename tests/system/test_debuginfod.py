"""symbols.debuginfod, against elfutils' own server on loopback."""

import http.client
import http.server
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest

from support.daemon import eventually
from support.programs import TOP
from support.rules import run

NAMED = ["fault", "doomed", "main"]


@pytest.fixture
def program(open_path):
    """It is stripped, and its debug file is in `served`."""
    path = open_path / f"d{open_path.name[-8:]}"
    (open_path / "served").mkdir(mode=0o700)
    subprocess.run(["gcc", "-O2", "-g", "-pthread", "-fno-optimize-sibling-calls", "-Wl,--build-id=uuid",
                    TOP / "tests/workloads/sampled/busy.c", "-o", path], check=True)
    subprocess.run(["objcopy", "--only-keep-debug", path, open_path / "served/program.debug"], check=True)
    subprocess.run(["strip", path], check=True)
    return path


def build_id_of(program):
    return re.search(r"Build ID: (\w+)", subprocess.check_output(["readelf", "-n", program], text=True))[1]


def serves(port, program):
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", f"/buildid/{build_id_of(program)}/debuginfo")
            return connection.getresponse().status == 200
    except OSError:
        return False


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def debuginfod(program, open_path):
    if not shutil.which("debuginfod"):
        pytest.skip("there is no debuginfod")
    port, log = unused_port(), open_path / "server.log"
    with log.open("w") as output, subprocess.Popen(
            ["debuginfod", "-v", "-d", ":memory:", "-p", str(port), "-F", open_path / "served"],
            env={"PATH": os.environ["PATH"], "HOME": str(open_path)}, stdout=output, stderr=output) as server:
        try:
            eventually(lambda: serves(port, program))
            yield server, f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def start_daemon(daemon, program, *servers):
    daemon.start(capture={"mode": "sampled", "frequency": 1}, history={"max_image_size": "64K", "max_jit_size": 0},
                 symbols={"debuginfod": list(servers), "cache": str(program.parent / "cache")},
                 triggers={"name": "crash", "signal": "segv", "process": program.name, "limit": "none"})


def crash(daemon, program, session):
    run(daemon, program, "store")
    daemon.triggers(session)
    return [frame["function"] for frame in daemon.backtrail.json("stack", session)][:3]


def test_names_are_fetched_once_and_then_come_from_the_cache(daemon, program, debuginfod):
    server, url = debuginfod
    start_daemon(daemon, program)
    assert all(name.startswith(f"{program.name}+0x") for name in crash(daemon, program, 1))
    assert re.search(rf"no names in [^:]*{program}[^:]*: .*symbols\.debuginfod", daemon.backtrail.run("show", 1).stdout)
    assert not (program.parent / "cache").exists()
    daemon.stop()

    start_daemon(daemon, program, f"http://127.0.0.1:{unused_port()}", url)
    assert crash(daemon, program, 2) == NAMED
    server.kill()
    assert crash(daemon, program, 3) == NAMED
    assert daemon.backtrail.json("stack", 3)[0]["file"].endswith("busy.c")
    assert str(program) not in [row.get("path") for row in daemon.backtrail.json("show", 3)["missing_names"]]


def connected_process(port):
    """The process that has the connection from this local port."""
    (inode,) = (row[9] for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines())
                if row[1].endswith(f":{port:04X}") and row[3] == "01")
    for name in Path("/proc").glob("[0-9]*/comm"):
        try:
            if name.read_text().startswith("backtrail") and any(
                    os.readlink(fd) == f"socket:[{inode}]" for fd in (name.parent / "fd").iterdir()):
                return dict(re.findall(r"(\w+):\t(.*)", (name.parent / "status").read_text()))
        except OSError:
            pass
    return None


@pytest.mark.parametrize("answer, complaint", [("nothing", "does not have it"), ("a page", "is no ELF file"),
                                               ("half", "partial file"), ("another build", "")])
def test_a_wrong_answer_gives_no_names_and_is_not_asked_for_again(daemon, program, answer, complaint):
    build_id = build_id_of(program)
    whole = (program.parent / "served/program.debug").read_bytes()
    body = {"a page": b"<html>", "half": whole[:len(whole) // 2],
            "another build": whole.replace(bytes.fromhex(build_id), bytes(16))}.get(answer)
    askers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == f"/buildid/{build_id}/debuginfo":
                askers.append(connected_process(self.client_address[1]))
            if build_id not in self.path or not body:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(whole if answer == "half" else body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        start_daemon(daemon, program, f"http://127.0.0.1:{server.server_port}")
        stacks = [crash(daemon, program, session) for session in (1, 2)]
        server.shutdown()
    (asker,) = askers

    assert all(name.startswith(f"{program.name}+0x") for stack in stacks for name in stack)
    assert not complaint or re.search(f"{build_id}: .*{complaint}", daemon.log, re.IGNORECASE)
    assert (asker["Name"], int(asker["CapPrm"], 16), asker["Seccomp"], asker["Groups"].strip()) == \
        ("backtrail-fetch", 0, "2", "") and "0" not in asker["Uid"].split()


@pytest.mark.parametrize("url", ["example.org", "file:///etc", "https://me:hunter2@example.org"])
def test_a_wrong_url_is_refused(programs, tmp_path, url):
    (tmp_path / "config").write_text(f"symbols: {{debuginfod: '{url}'}}")
    done = subprocess.run([programs / "backtraild", "--check-config", "--config", tmp_path / "config"],
                          capture_output=True, text=True)

    assert done.returncode == 1 and "debuginfod takes URLs" in done.stderr and "hunter2" not in done.stderr
