"""The example unit and the journal's fields, under systemd on the board."""

import pytest

from support.board import Board
from support.daemon_fixtures import WORKLOADS

pytestmark = pytest.mark.long

SCRIPT = """
cp service /usr/bin/shop
echo '{capture: {memory: 400K, sink: etr, kernel: false}, triggers: {signal: segv}}' >/etc/backtrail/backtrail.yaml
systemd-sysusers
systemd-tmpfiles --create backtrail.conf
systemctl start systemd-journald backtrail
step enabled systemctl is-enabled backtrail-watch
step without-program systemctl start backtrail-watch
cp on-session /etc/backtrail
chmod 755 /etc/backtrail/on-session
systemctl enable --now backtrail-watch
await sh -c 'journalctl -u backtrail-watch | grep Waiting'
systemd-run -q -u shop /usr/bin/shop crash
await test -e /var/lib/backtrail-watch/done
step report cat /var/lib/backtrail-watch/done
await sh -c 'journalctl -q BACKTRAIL_UNIT=shop.service | grep decoded'
step journal journalctl -o json BACKTRAIL_UNIT=shop.service
"""
PROGRAM = """#!/bin/sh
cd "$STATE_DIRECTORY"
{ id -u; echo "$BACKTRAIL_UNIT $BACKTRAIL_FRAME"; backtrail show "$BACKTRAIL_SESSION"; } >draft 2>&1
mv draft done
"""


def test_the_unit_is_off_until_enabled_and_its_program_can_read_the_session(tmp_path):
    board = Board(tmp_path)
    board.compile("service", WORKLOADS / "service.c")
    (board.files / "on-session").write_text(PROGRAM)
    board.run(SCRIPT, "--systemd")
    uid, facts, *shown = board.output("report").splitlines()
    frame = facts.split()[-1]

    assert frame in ("parse_header", "checksum")  # which is inlined there
    assert board.output("enabled", status=1) == "disabled\n" and board.status("without-program") == 1
    assert int(uid) > 0 and facts == f"shop.service {frame}" and "SIGSEGV in shop" in shown[1]
    assert [board.json("journal")[f"BACKTRAIL_{key}"] for key in ("SESSION", "PROCESS", "SIGNAL", "FRAME")] == [
        "1", "shop", "SIGSEGV", frame]
