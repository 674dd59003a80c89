"""A function rule's uprobes rewrite the code that is traced. The calls must still come out right."""

import pytest

from support.board import Board
from support.call_tree import assert_no_call_is_invented
from support.programs import TOP

MS = 1_000_000
SCRIPT = """
captures=0
capture() {
    start_daemon "{capture: {memory: 4M, kernel: $1},
        triggers: {function: {image: $PWD/$2, name: $3, slower_than: 1s}}}"
    await status_has '"images_pending":0'
    mv /usr/local/libexec/backtrail /tmp/libexec
    shift 3
    "$@" >/dev/null
    await_session 1
    stop_daemon
    # The next daemon would decode this session, and fill its rings with that.
    save_store $((captures += 1))
    rm -r $BACKTRAIL_STORE
    mv /tmp/libexec /usr/local/libexec/backtrail
}
capture false service handle_request ./service quick 5 request 2500
capture true service handle_request ./service quick 5 request 2500
capture false handlers shop::Cart::checkout ./handlers 0 -1 0 2500

remove_worker
start_daemon '{capture: {memory: 1M, kernel: false}, limits: {overall: none},
    triggers: {application: true, limit: none}}'
captures=0
for program in called inlined bare; do
    ./$program
    await_session $((captures += 1))
done
stop_daemon
save_store asked
rm -r $BACKTRAIL_STORE
restore_worker

cp service /tmp/service
start_daemon "{capture: {memory: 4M, kernel: false}, triggers: [
    {name: f, limit: 0/h, function: {image: /tmp/service, name: handle_request}},
    {name: crash, limit: 0/h, signal: segv}]}"
mkfifo /tmp/go
/tmp/service ask up wait quick 3 crash <>/tmp/go >/tmp/said &
old=$!
await test -s /tmp/said
cp service /tmp/next
mv /tmp/next /tmp/service
echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/sys/devices/system/cpu/cpu1/online
watched() { taskset -c 1 ./service crash; backtrail status --json | grep '"name":"crash"[^}]*"events":[1-9]'; }
await watched
step before-calls backtrail status --json
taskset -cp 1 $old
echo >/tmp/go
wait $old || true
step after-calls backtrail status --json
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("probed"))
    board.compile("service", TOP / "tests/workloads/daemon/service.c", "-static")
    board.compile("handlers", TOP / "tests/workloads/daemon/handlers.cc", "-static")
    for name, *flags in ("called", "-O0"), ("inlined", "-O2"), ("bare", "-O2", "-g0"):
        board.compile(name, TOP / "tests/workloads/stacks/asks.c", "-Wl,-z,lazy", *flags)
    board.run(SCRIPT)
    return board


@pytest.mark.long
@pytest.mark.parametrize("store, function, calls", [
    ("1", "handle_request", 6), ("2", "handle_request", 6), ("3", "shop::Cart::checkout(long)", 4),
], ids=["c", "c-and-kernel", "exception-and-tail-call"])
def test_a_probed_function_keeps_its_calls_and_its_callers(boot, store, function, calls):
    client = boot.store(store)
    client.run("decode", 1)
    tid = client.value(1, "SELECT tid FROM triggers")
    rows = client.sql(1, f"""
        SELECT call.duration_ns, parent.function AS parent FROM calls AS call JOIN calls AS parent
        ON parent.id = call.parent_id WHERE call.tid = {tid} AND call.function = '{function}' ORDER BY call.id""")
    assert [row["parent"] for row in rows] == ["main"] * calls
    assert rows[-1]["duration_ns"] >= 990 * MS
    gaps = client.sql(1, f"SELECT reason FROM gaps WHERE tid = {tid} AND reason != 'wrap'")
    assert {gap["reason"] for gap in gaps} == {"probe"}
    assert "signal" not in client.run("tail", 1).stdout
    assert "DIR/[uprobes]" not in client.run("show", 1).stdout
    assert_no_call_is_invented(client, 1)


def functions(client, *arguments):
    return [row.get("function", "gap") for row in client.json(*arguments)]


@pytest.mark.long
@pytest.mark.parametrize("store", ["1", "2"])
def test_probes_are_in_neither_the_tail_nor_the_stack(boot, store):
    client = boot.store(store)
    client.run("decode", 1)
    tail = functions(client, "tail", 1)
    assert tail.count("handle_request") == 6
    assert not [name for name in tail if name.startswith(("[breakpoint]", "[uprobes]", "gap"))]
    assert "Probes and their gaps are left out" in client.run("tail", 1).stdout
    assert {"[breakpoint]", "gap"} <= set(functions(client, "tail", 1, "--kernel", "-n", 10**6))
    for row in client.sql(1, """SELECT start_ns FROM calls WHERE tid = (SELECT tid FROM triggers)
                                AND function = '[breakpoint]' AND duration_ns > 2 ORDER BY id LIMIT 2"""):
        assert functions(client, "stack", 1, "--at", row["start_ns"] + 1)[:2] == ["handle_request", "main"]


@pytest.mark.long
@pytest.mark.parametrize("session", [1, 2, 3], ids=["called", "inlined", "inlined-without-debug-information"])
def test_the_tail_and_the_stack_end_where_the_program_asks(boot, session):
    client = boot.store("asked")
    client.run("decode", session)
    assert [name for name in functions(client, "tail", session) if name[0] != "["][-3:] == ["notice", "ask", "probe"]
    assert functions(client, "stack", session)[:2] == ["ask", "main"]
    assert "sendto" not in client.run("show", session).stdout
    assert "sendto" in client.run("stack", session, "--kernel").stdout
    assert_no_call_is_invented(client, session)


@pytest.mark.long
def test_a_cpu_that_comes_back_is_probed_in_a_program_whose_file_was_replaced(boot):
    before, after = ([rule["events"] for rule in boot.json(step)["triggers"]]
                     for step in ("before-calls", "after-calls"))
    assert [late - early for early, late in zip(before, after)] == [3, 1]
