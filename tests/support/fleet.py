"""A fleet's worth of sessions with known answers, and a web server that stands in ClickHouse's way."""

import http.client
import json
import os
import shutil
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Callable, Optional
from urllib.parse import parse_qsl, urlsplit

from support import generated, scene
from support.programs import TOP, Argument, Backtrail

BUILDS = ["aa" * 20, "bb" * 20]  # the second is not optimised
# What triggered, the function that it was in, and that function's callers.
INCIDENTS = [("SIGSEGV in server", ["rebuild", "serve", "main"]), ("SIGSEGV in server", ["parse", "serve", "main"]),
             ("SIGABRT in server", ["rebuild", "serve", "main"]), ("it was slow", ["parse", "serve", "main"])]

Reply = Optional[tuple[int, bytes]]  # None hangs up


def pusher(programs: Path, store: Path) -> Backtrail:
    """A client with a record of its own, and no proxy."""
    client = Backtrail(programs, store)
    client.environment.update(XDG_STATE_HOME=f"{store}.state", no_proxy="*")
    return client


def push(client: Backtrail, url: str, *options: Argument, status: int = 0) -> dict[str, Any]:
    return json.loads(client.run("push", "--json", "--url", url, *options, status=status, timeout=3600).stdout)


def summaries(client: Backtrail) -> list[dict[str, Any]]:
    return client.json("push", "--dry-run")


def load_builds(client: Backtrail) -> None:
    """A session of the server for each of BUILDS."""
    slow = client.store.parent / "slow/symfs/program"
    generated.compile_static([TOP / "tests/workloads/views/server.c"], slow, "-O0")
    runs = scene.run_of(scene.SERVER), generated.generate(slow.parents[1], 100, options="ts=50,sync=512")
    for build, run, program in zip(BUILDS, runs, (scene.program(), slow)):
        session = scene.load(client, {scene.SERVER: run.trace.read_bytes()}, program)
        scene.amend(client, session, "UPDATE images SET build_id = ?", build)
        scene.amend(client, session, "UPDATE session SET time_source = 'counter'")


def generate(builds: Backtrail, client: Backtrail, hosts: int, sessions: int) -> Counter[tuple[int, int]]:
    """Fill an empty store, and count its sessions by host and incident. Host N runs build N % 2.

    To spare the disk, sessions that are alike share one ID.db. Their ID.raw, which push only hashes, is a stand-in.
    """
    in_parse = "SELECT start_ns + duration_ns / 2 FROM calls WHERE function = 'parse' ORDER BY -duration_ns LIMIT 1"
    moments = [{"rebuild": scene.in_rebuild(builds, build), "parse": builds.value(build, in_parse)} for build in (1, 2)]
    client.store.mkdir()
    first: dict[tuple[int, int], Path] = {}
    counts: Counter[tuple[int, int]] = Counter()
    for session in range(1, sessions + 1):
        host, incident = kind = session % hosts, session // hosts % 7 % len(INCIDENTS)
        path = client.store / f"{session}.db"
        path.with_suffix(".raw").write_text(str(session))
        counts[kind] += 1
        if first.setdefault(kind, path) != path:
            os.link(first[kind], path)
            continue
        shutil.copy(builds.store / f"{1 + host % 2}.db", path)
        reason, stack = INCIDENTS[incident]
        scene.add_trigger(client, session, moments[host % 2][stack[0]], "rule", reason)
        scene.amend(client, session, "UPDATE session SET host = ?", f"host{host}")
    return counts


class Relay(ThreadingHTTPServer):
    """Each request goes to `answer`, with its number from 1 and a function that passes it on to `target`.

    Debian's server refuses the first try of each batch, for a setting that it lacks. Those go straight to it.
    """

    def __init__(self, target: str = "", certificate: Optional[Path] = None):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.target, self.url = target, f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        self.batches: list[tuple[int, int]] = []  # rows and bytes
        self.logins: list[Optional[str]] = []
        self.settings: list[dict[str, str]] = []
        self.answer: Callable[[int, Callable[[], Reply]], Reply] = lambda _, pass_on: pass_on()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def handle_error(self, *_: Any) -> None:
        """Clients are meant to hang up."""


class RelayHandler(BaseHTTPRequestHandler):
    server: Relay

    def pass_on(self, body: bytes) -> Reply:
        if not self.server.target:
            return 200, b""
        connection = http.client.HTTPConnection(self.server.target.removeprefix("http://"))
        connection.request("POST", self.path, body, dict(self.headers))
        reply = connection.getresponse()
        return reply.status, reply.read()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        settings = dict(parse_qsl(urlsplit(self.path).query))
        self.server.settings.append(settings)
        if self.server.target and "wait_for_async_insert" in settings:
            reply = self.pass_on(body)
        else:
            self.server.batches.append((body.count(b"\n"), len(body)))
            self.server.logins.append(self.headers["Authorization"])
            reply = self.server.answer(len(self.server.batches), lambda: self.pass_on(body))
        if reply:
            self.send_response(reply[0])
            self.send_header("Content-Length", str(len(reply[1])))
            self.send_header("Location", f"{self.server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(reply[1])

    def log_message(self, *_: Any) -> None:
        pass
