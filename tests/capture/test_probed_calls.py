"""A function rule's uprobes rewrite the code that is traced. The calls must still come out right."""

import pytest

from support.board import Board
from support.programs import TOP

MS = 1_000_000
SCRIPT = """
capture() {
    start_daemon "{capture: {memory: 4M, kernel: $1},
        triggers: {function: {image: $PWD/$2, name: $3, slower_than: 1s}}}"
    await status_has '"images_pending":0'
    mv /usr/local/libexec/backtrail /tmp/libexec
    shift 3
    "$@" >/dev/null
    session=$((${session:-0} + 1))
    await_session $session
    stop_daemon
    mv /tmp/libexec /usr/local/libexec/backtrail
}
capture false service handle_request ./service quick 5 request 2500
capture true service handle_request ./service quick 5 request 2500
capture false handlers shop::Cart::checkout ./handlers 0 -1 0 2500
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("probed"))
    board.compile("service", TOP / "tests/workloads/daemon/service.c", "-static")
    board.compile("handlers", TOP / "tests/workloads/daemon/handlers.cc", "-static")
    board.run(SCRIPT)
    for session in (1, 2, 3):
        board.backtrail.run("decode", session)
    return board


@pytest.mark.long
@pytest.mark.parametrize("session, function, calls", [
    (1, "handle_request", 6), (2, "handle_request", 6), (3, "shop::Cart::checkout(long)", 4),
], ids=["return-probe", "return-probe-and-kernel", "exit-probes"])
def test_a_probed_function_keeps_its_calls_and_its_callers(boot, session, function, calls):
    tid = boot.backtrail.value(session, "SELECT tid FROM triggers")
    rows = boot.backtrail.sql(session, f"""
        SELECT call.duration_ns, parent.function AS parent FROM calls AS call JOIN calls AS parent
        ON parent.id = call.parent_id WHERE call.tid = {tid} AND call.function = '{function}' ORDER BY call.id""")
    assert [row["parent"] for row in rows] == ["main"] * calls
    assert rows[-1]["duration_ns"] >= 990 * MS
    gaps = boot.backtrail.sql(session, f"SELECT reason FROM gaps WHERE tid = {tid} AND reason != 'wrap'")
    assert {gap["reason"] for gap in gaps} == {"probe"}
    assert "signal" not in boot.backtrail.run("tail", session).stdout
    assert "DIR/[uprobes]" not in boot.backtrail.run("show", session).stdout
