"""What the stacks of workloads/incidents/threads.c must be, on any machine."""

import signal
from collections import defaultdict
from typing import Any

from support.crashes import in_order
from support.programs import TOP, Backtrail

SOURCE = TOP / "tests/workloads/incidents/threads.c"
MUTEXES = ["plain", "recursive", "checking", "inheriting", "robust"]
# An owner that ends gives up the other two kinds.
KEPT_AT_A_CRASH = ["plain", "recursive", "checking"]
# The frames in the program's own code, innermost first.
FRAMES = {
    "holder": ["rest", "hold", "begin"],
    **{name: ["contend", "begin"] for name in MUTEXES},
    "complainer": ["complain", "begin"],
    "pretender": ["pretend", "begin"],
    "handler": ["rest", "on_signal", "interrupt", "begin"],
    "aside": ["rest", "on_signal", "interrupt", "begin"],
    "stretched": ["rest", "stretch", "begin"],
    "deep": ["rest", *["descend"] * 600, "begin"],
    "confidant": ["confide", "begin"],
    "signed": ["rest", "sign", "begin"],
    "fidget": ["fidget", "begin"],
    "spinner": ["count_up", "spin", "begin"],
}
RESTLESS = {"fidget", "spinner"}
TOO_DEEP = "cut short: too deep"
FAULTS = {
    "write": (signal.SIGSEGV, "write to unmapped memory"),
    "read": (signal.SIGSEGV, "read of unmapped memory"),
    "jump": (signal.SIGSEGV, "jump to unmapped memory"),
    "protected": (signal.SIGSEGV, "write to protected memory"),
    "truncated": (signal.SIGBUS, "read of memory that nothing backs"),
    "illegal": (signal.SIGILL, "illegal instruction"),
}


def line_of(comment: str) -> int:
    (number,) = (n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if f"/* {comment} */" in line)
    return number


def printed_addresses(output: str) -> dict[str, str]:
    return dict(line.split() for line in output.splitlines() if " 0x" in line)


def read_threads(client: Backtrail, session: int) -> list[dict[str, Any]]:
    """The rows of thread_stacks, each with its `rows` and the names of those that are its program's `own`."""
    rows = defaultdict(list)
    for row in client.sql(session, """
            SELECT thread_id, depth, name, image, file, line, inlined
            FROM stack_rows JOIN functions ON id = function_id ORDER BY depth"""):
        rows[row["thread_id"]].append(row)
    threads = client.sql(session, """
        SELECT tid, pid, comm, thread_stacks.* FROM thread_stacks JOIN threads ON id = thread_id""")
    for thread in threads:
        thread["rows"] = rows[thread["thread_id"]]
        thread["own"] = [row["name"] for row in thread["rows"]
                         if row["image"] and "libc" not in row["image"] and "vdso" not in row["image"]
                         and not row["name"].endswith("@plt")]
    return threads


def by_role(threads: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {"first" if thread["tid"] == thread["pid"] else thread["comm"]: thread for thread in threads}


def check_frames(threads: dict[str, dict[str, Any]]) -> None:
    assert set(threads) - {"crowd"} == {*FRAMES, "abyss", "first"}
    assert {name: (threads[name]["own"], threads[name]["cut"], threads[name]["missing"]) for name in FRAMES} == \
        {name: (frames, None, None) for name, frames in FRAMES.items()}
    assert set(threads["abyss"]["own"][1:]) == {"descend"} and threads["abyss"]["cut"] == TOO_DEEP
    assert [(row["file"], row["line"], row["inlined"]) for row in threads["spinner"]["rows"][:2]] == \
        [(str(SOURCE), line_of("spins here"), 1), (str(SOURCE), line_of("is inlined here"), 0)]


def check_waits(threads: dict[str, dict[str, Any]], addresses: dict[str, str], mutexes: list[str] = MUTEXES) -> None:
    assert {name: (threads[name]["mutex_address"], threads[name]["owner_tid"]) for name in mutexes} == \
        {name: (addresses[name], threads["holder"]["tid"]) for name in mutexes}
    assert not [name for name, thread in threads.items()
                if name not in MUTEXES and (thread["mutex_address"] or thread["owner_tid"])]
    for name, syscall in ("plain", "futex"), ("pretender", "futex"), ("confidant", "ppoll"):
        assert (threads[name]["state"], threads[name]["syscall"]) == ("waiting", syscall)
    assert threads["spinner"]["state"] in ("running", "runnable") and threads["spinner"]["syscall"] is None


def check_fault(threads: dict[str, dict[str, Any]], addresses: dict[str, str], how: str) -> None:
    first, (number, words) = threads["first"], FAULTS[how]
    assert (first["signal"], first["own"]) == (number, ["misbehave", "main"]) and first["fault"].startswith(words)
    assert how == "illegal" or first["fault_address"] == addresses["target"]
    assert (first["state"], first["at_ns"], first["since_ns"]) == ("signal", 0, 0)
    assert [name for name, thread in threads.items() if thread["signal"]] == ["first"]


def check_sleeping_redis(threads: list[dict[str, Any]]) -> None:
    assert in_order(by_role(threads)["first"]["own"], "debugCommand", "call", "processCommand", "aeMain", "main")
    assert len(threads) > 1
    assert {(thread["cut"], thread["missing"], thread["mutex_address"]) for thread in threads} == {(None, None, None)}
