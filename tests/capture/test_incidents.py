"""Four incidents that fit in the ring, planted on the board and explained from the trace."""

import re

import pytest

from support import perfetto
from support.board import Board
from support.browser import Browser
from support.programs import TOP

CRASH, SLOW, LOCK, PREEMPT = 1, 2, 3, 4
PLANTED = 40
# Each incident starts with empty rings, so that none has the gap of a wrap in its middle.
SCRIPT = """
cp shop /usr/local/bin/shop
start_daemon 'capture: {memory: 16M}
triggers:
  - name: crash
    signal: SIGSEGV
  - name: slow-request
    function: {image: /usr/local/bin/shop, name: handle_request, slower_than: 600ms}'
await status_has '"images_pending":0'
remove_worker
session=0
for incident in crash slow lock preempt; do
    backtrail pause
    backtrail resume
    step $incident shop $incident
    await_session $((session += 1))
done
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("incidents"))
    board.compile("shop", TOP / "tests/workloads/views/shop.c", f"-ffile-prefix-map={TOP}=.")
    board.run(SCRIPT, "--sink", "trbe")
    for session in (CRASH, SLOW, LOCK, PREEMPT):
        board.backtrail.run("decode", session)
    return board.backtrail


def printed(client, *arguments):
    """With its spaces evened out."""
    return " ".join(client.run(*arguments, cwd=TOP).stdout.split())


def explanation_of(client, session):
    return printed(client, "latency", session, "handle_request", "--explain")


def explained(client, session):
    return client.json("latency", session, "handle_request", "--explain")["explanation"]


def names(rows):
    return [row.get("function") for row in rows]


def test_a_crash_through_a_bad_function_pointer(client):
    shown, instructions = printed(client, "show", CRASH), printed(client, "insns", CRASH, "-n", 3)
    calls = printed(client, "tail", CRASH, "-n", 16)

    assert re.search(rf"SIGSEGV in shop.* 0x\w*00{b'door'[::-1].hex()} .* take_payment .* handle_request", shown)
    assert re.search(r"parse_order .* copy_note .* take_payment \(unfinished\)", calls)
    assert re.search(r"order->on_paid\(order\);.* blr x\d+ --- faulted at 0x\w+: jump to [a-z ]+$", instructions)


def test_a_rare_slow_path(client):
    explanation = explanation_of(client, SLOW)
    assert re.search(rf"Call {PLANTED} of handle_request took at least .* went to find_price, mostly in reload_prices"
                     r".* Unlike the typical call, it called reload_prices", explanation)


def test_a_lock_held_by_another_thread(client):
    explanation = explanation_of(client, LOCK)
    holder = printed(client, "tree", LOCK, "--function", "write_stock_report", "--depth", 2)

    assert re.search(r"went to reserve_stock.* waiting in \[syscall\] futex .* pthread_mutex_lock .* "
                     r"while reporter \(.*\) ran format_row < write_stock_report", explanation)
    assert re.search(r"write_stock_report .* pthread_mutex_lock .* format_row", holder) and "unlock" not in holder


def test_a_request_that_was_preempted(client):
    explanation = explanation_of(client, PREEMPT)
    absence = explained(client, PREEMPT)["off_cpu"][0]

    assert re.search(r"It was off the CPU for .*, preempted by backup", explanation)
    assert (absence["cpu"], absence["cause"]) == (1, "preempted")
    assert names(absence["ran_instead"][0]["stack"])[:2] == ["compress_block", "run_backup"]
    assert client.json("show", PREEMPT)["off_cpu_since_ns"] == absence["from_ns"]


def test_the_sessions_are_searched_together(client):
    assert [row["id"] for row in client.json("list", "--function", "reload_prices", "--comm", "shop")] == [SLOW]


def test_a_function_rule_leaves_gaps_but_no_missing_file_or_signal(client):
    assert client.json("show", SLOW)["missing_images"] == []
    assert client.value(SLOW, "SELECT count(*) FROM gaps WHERE reason = 'probe'") >= PLANTED + 1
    assert not any("signal" in row.get("flags", []) for row in client.json("tail", CRASH))


def test_the_kernel_is_folded_unless_asked_for(client):
    folded, whole = (client.json("stack", LOCK, *option) for option in ([], ["--kernel"]))

    assert (folded[0]["function"], folded[0]["syscall"]) == ("[syscall]", "futex")
    assert whole[-len(folded):] == folded and "schedule" in names(whole)
    # A crash's time is taken in the daemon's BPF program.
    assert client.json("insns", CRASH, "--kernel")[-1]["image"] in ("[kernel]", "[bpf]")


def test_the_timelines_show_the_wait(client, tmp_path):
    slow = explained(client, LOCK)["slow"]
    for name in ("html", "perfetto"):
        client.run("export", LOCK, "--format", name, "--pid", slow["pid"], "--since", slow["start_ns"],
                   "-o", tmp_path / f"out.{name}")
    tracks = perfetto.read(tmp_path / "out.perfetto")
    assert "write_stock_report" in {item.name for track in tracks.values() for item in track.slices}
    assert any(item.name.startswith("reporter") for item in tracks["CPU 0"].slices)

    with Browser() as browser:
        browser.open(tmp_path / "out.html")
        browser.element("#search").send_keys('"futex_wait"')
        assert browser.text("#matches") == "0 calls outside the kernel"
        browser.element("#kernel").click()
        browser.element("#search").send_keys("\n")
        assert re.match(r"futex_wait: .* off the CPU.*\[syscall\] futex", browser.text("#details"), re.S)
        assert browser.complaints() == []
