"""The source `stacks` on arm64, whose registers, signal frames and fault reports are its own."""

import signal

import pytest

from support.board import Board
from support.thread_stacks import (KEPT_AT_A_CRASH, RESTLESS, SOURCE, by_role, check_fault, check_frames,
                                   check_sleeping_redis, check_waits, line_of, printed_addresses, read_threads)

pytestmark = pytest.mark.long

CRASHES = ["handle", "read", "jump", "illegal"]
SCRIPT = """
remove_worker
start_daemon '{capture: {memory: 1M, kernel: false}, limits: {overall: none},
    triggers: [{signal: [segv, ill, abrt], limit: none}, {application: true, limit: none}]}'
mkfifo silence
exec 8<>silence
sessions=0
saved() { await test -e $BACKTRAIL_STORE/$((sessions += 1)).failed; echo $sessions >$results/$1.session; }
stage() { ./$2 $3 <&8 >$results/$1 & await grep -q ready $results/$1; }
end() { kill $! && wait $! || true; }
switches() { grep -hE '^Name|ctxt' /proc/$!/task/*/status; }

stage living threads stay
await grep -q pipe /proc/$!/wchan
step before switches
backtrail trigger --pid $!
saved living
step after switches
kill -ABRT $!
wait $! || true
saved aborted

stage debug-frame tableless ask
saved debug-frame
end

for how in $faults; do
    ./threads $how >$results/$how || true
    saved $how
done

ln -s /usr/bin/redis-check-rdb redis-server
./redis-server --port 0 --unixsocket redis --enable-debug-command yes >/dev/null &
redis=$!
await test -S redis
redis-cli -s redis debug sleep 1000 >/dev/null 2>&1 &
await grep -q nanosleep /proc/$redis/wchan
backtrail trigger --pid $redis
saved redis
kill -KILL $redis
"""


@pytest.fixture(scope="module", params=["6.12", "6.1"])
def boot(request, tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("thread_stacks"))
    board.compile("threads", SOURCE, "-O2", "-fomit-frame-pointer")
    board.compile("tableless", SOURCE, "-O2", "-fomit-frame-pointer",
                  "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    board.run(f"faults='{' '.join(CRASHES)}'\n{SCRIPT}", "--kernel", request.param)
    return board


def threads_of(boot, name):
    session = int(boot.read(f"{name}.session"))
    boot.backtrail.run("decode", session)
    return read_threads(boot.backtrail, session)


def test_a_living_process_has_its_frames_and_owners_and_is_not_woken(boot):
    threads = by_role(threads_of(boot, "living"))
    check_frames(threads)
    check_waits(threads, printed_addresses(boot.read("living")))
    assert threads["first"]["own"][-2:] == ["stay", "main"] and threads["first"]["cut"] is None
    before, after = ([task for task in boot.output(step).split("Name:")[1:] if task.split()[0] not in RESTLESS]
                     for step in ("before", "after"))
    assert before == after and len(before) == len(threads) - len(RESTLESS)
    assert boot.kernel_complaints == []


def test_a_process_that_is_aborted_is_shown_as_it_hung(boot):
    threads = by_role(threads_of(boot, "aborted"))
    check_frames(threads)
    check_waits(threads, printed_addresses(boot.read("living")), KEPT_AT_A_CRASH)
    assert [threads["first"][column] for column in ("signal", "syscall", "fault")] == \
        [signal.SIGABRT, "read", "sent by another process"]


def test_a_program_with_only_debug_frame_that_asks(boot):
    threads = by_role(threads_of(boot, "debug-frame"))
    check_frames(threads)
    assert (threads["first"]["own"], threads["first"]["cut"]) == (["backtrail_trigger", "ask", "main"], None)


@pytest.mark.parametrize("how", CRASHES)
def test_a_crash_has_its_fault_and_every_thread(boot, how):
    threads, addresses = by_role(threads_of(boot, how)), printed_addresses(boot.read(how))
    check_fault(threads, addresses, "write" if how == "handle" else how)
    check_frames(threads)
    check_waits(threads, addresses, KEPT_AT_A_CRASH)
    assert how != "handle" or threads["first"]["rows"][0]["line"] == line_of("writes here")


def test_redis_asleep_in_a_command(boot):
    check_sleeping_redis(threads_of(boot, "redis"))
