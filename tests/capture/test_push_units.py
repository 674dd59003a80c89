"""The installed timer and its service under systemd on the board, with a crash that the daemon traced."""

import base64
import json
import re

import pytest

from support.board import Board
from support.programs import TOP

pytestmark = pytest.mark.long

SERVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/tmp/results/requests", "a") as log:
            print(self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"])).decode(),
                  end="", file=log)
        self.send_response(200)
        self.end_headers()

server = HTTPServer(("127.0.0.1", 8123), Handler)
open("/tmp/listening", "w").close()
server.serve_forever()
"""
SCRIPT = """
cp service /usr/bin/shop
# The ring is small so that decoding is quick, and an ETR's because so small a TRBE's often wraps in the crash.
echo '{capture: {memory: 400K, sink: etr, kernel: false}, triggers: {signal: segv}}' >/etc/backtrail/backtrail.yaml
systemd-sysusers
systemd-tmpfiles --create backtrail.conf
systemctl start systemd-journald backtrail
systemd-run -q -u shop /usr/bin/shop crash
await_session 1
systemctl stop backtrail
step enabled systemctl is-enabled backtrail-push.timer

printf 'URL=http://127.0.0.1:8123\\nOPTIONS=--json --timeout 5m\\n' >/etc/backtrail/push.conf
step outage systemctl start backtrail-push
systemd-run -q -u server python3 /tmp/work/server.py
await test -e /tmp/listening
step anonymous systemctl start backtrail-push
(umask 077 && echo me:hunter2 >/etc/backtrail/push.credentials)
step nothing-new systemctl start backtrail-push
echo URL=http://127.0.0.1:8123/other >/etc/backtrail/push.conf
mkdir /etc/systemd/system/backtrail-push.timer.d
printf '[Timer]\\nOnActiveSec=1\\nRandomizedDelaySec=0\\nAccuracySec=1\\n' \\
    >/etc/systemd/system/backtrail-push.timer.d/soon.conf
systemctl daemon-reload
systemctl enable --now backtrail-push.timer
await sh -c 'journalctl -u backtrail-push | grep "Pushed 1"'
step security systemd-analyze security --no-pager backtrail-push
step journal journalctl -u backtrail-push -o cat
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("push"))
    board.compile("service", TOP / "tests/workloads/daemon/service.c")
    (board.files / "server.py").write_text(SERVER)
    board.run(SCRIPT, "--systemd")
    return board


def requests(boot):
    return [(base64.b64decode(login), json.loads(row))
            for _, login, row in (line.split(" ", 2) for line in boot.read("requests").splitlines())]


def test_the_timer_is_off_until_enabled_and_the_service_resumes(boot):
    assert boot.output("enabled", status=1) == "disabled\n"
    assert [boot.status(step) for step in ("outage", "anonymous", "nothing-new")] == [1, 0, 0]
    assert [login for login, _ in requests(boot)] == [b"default:", b"me:hunter2"]
    assert not re.search("hunter2|warning|home directory", boot.output("journal"))
    assert float(re.findall(r"exposure level.*: ([\d.]+)", boot.output("security"))[0]) < 2


def test_the_summary_of_a_traced_crash(boot):
    summary = requests(boot)[0][1]
    assert [summary[key] for key in ("signal", "unit", "stack_source", "time_source")] == [
        "SIGSEGV", "shop.service", "trigger", "counter"]
    assert [name for name in summary["stack"] if name[0] != "["][:3] == ["parse_header", "handle_crash", "main"]
    assert summary["functions.build_id"][summary["functions.name"].index("parse_header")]
