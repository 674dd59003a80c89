"""Incidents that are far longer than a trace ring, and what `show` alone must say of each.

The same checks run on sessions from the board, and on native ones that have no trace.
"""

import re
from pathlib import Path
from typing import Any

from support.programs import TOP, Backtrail

WORKLOADS = TOP / "tests/workloads/incidents"
DEEP_FRAMES = ["l10_store", "l9_apply", "l8_row", "l7_scan", "l6_exec", "l5_plan", "l4_query", "l3_dispatch",
               "l2_conn", "l1_serve", "main"]
THRESHOLD_NS = 1_000_000_000
# Each key costs the pattern sixty false starts, of forty long character classes each.
KEY_PREFIX, KEY_PATTERN = "a" * 100, "*" + f"[{'z' * 20}a]" * 40 + "b"


def rules(lock: Path, redis: Path) -> list[dict[str, Any]]:
    slow = {"slower_than": f"{THRESHOLD_NS}ns"}
    return [{"name": "crash", "signal": "SIGSEGV", "process": "deep"},
            {"name": "late", "application": True, "process": "late"},
            {"name": "lock", "function": {"image": str(lock), "name": "handle_request", **slow}},
            {"name": "redis", "function": {"image": str(redis), "name": "call", **slow}, "limit": "100/h"}]


def shown(client: Backtrail, session: int) -> str:
    """What `show` prints, with its spaces evened out."""
    return " ".join(client.run("show", session).stdout.split())


def names(frames: list[dict[str, Any]]) -> list[str]:
    return [frame["function"] for frame in frames if "function" in frame]


def slow_call(client: Backtrail, session: int, function: str) -> dict[str, Any]:
    """The account of the call, which `latency --explain` must give as `show` does."""
    call: dict[str, Any] = client.json("show", session)["slow_call"]
    explained = client.json("latency", session, function, "--explain")

    assert explained["slow_call"] == call and explained["explanation"]["summary"]
    assert call["start_ns"] == -THRESHOLD_NS and call["duration_ns"] >= THRESHOLD_NS
    assert sum(part["duration_ns"] for part in call["parts"]) == call["duration_ns"]
    assert all(0 < part["share"] <= 1 for part in call["parts"])
    return call


def share_within(call: dict[str, Any], function: str, *kinds: str) -> float:
    return float(sum(part["share"] for part in call["parts"] if part["kind"] in kinds and function in part["stack"]))


def check_deep(client: Backtrail, session: int) -> None:
    lines = (WORKLOADS / "deep.c").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "the fault" in text)
    text = shown(client, session)

    assert re.search(r"Fault: write to unmapped memory, at address 0x18 ", text)
    assert re.search(rf"l10_store at \S*deep.c:{line} .*" + " .*".join(DEEP_FRAMES[1:]), text)
    for frames in client.json("show", session)["stack"], client.json("stack", session):
        assert [name for name in names(frames) if name in DEEP_FRAMES] == DEEP_FRAMES


def check_lock(client: Backtrail, session: int) -> None:
    text, call = shown(client, session), slow_call(client, session, "handle_request")
    (owner,) = client.json("show", session)["mutex_owners"]

    assert share_within(call, "lookup()", "waiting") > 0.9
    assert re.search(r"waits for a mutex whose owner is checkpointer \(tid \d+.* waiting in .*fsync_journal", text)
    assert re.search(r"Stack of lock .* lookup\(\) .* handle_request .* serve\(\) .* main .*"
                     r"Stack of checkpointer .* fsync_journal\(\) .* checkpoint\(\)", text)
    assert owner["comm"] == "checkpointer" and "metrics" not in call["summary"]


def check_keys(client: Backtrail, session: int) -> None:
    call, stack = slow_call(client, session, "call"), names(client.json("show", session)["stack"])
    not_sampled = sum(part["share"] for part in call["parts"] if part["kind"] in ("off-cpu", "unknown", "traced"))

    assert share_within(call, "keysCommand", "sampled") > 0.9 * (1 - not_sampled)
    assert re.search(r"The call of call took at least [^:]*: .*sampled in [^;]*keysCommand", shown(client, session))
    assert [name for name in stack if name in ("keysCommand", "call", "aeMain", "main")] == [
        "keysCommand", "call", "aeMain", "main"]


def check_sleep(client: Backtrail, session: int) -> None:
    """It comes straight after KEYS, whose samples and trace are no part of it."""
    call, report = slow_call(client, session, "call"), client.json("show", session)
    incident = shown(client, session).split(" Threads ")[0]

    assert share_within(call, "debugCommand", "waiting") > 0.9
    assert report["thread"]["comm"].startswith("redis") and {"debugCommand", "main"} <= set(names(report["stack"]))
    assert "keysCommand" not in incident and "Stack of hog" not in incident


def check_late(client: Backtrail, session: int, printed: str) -> None:
    busy_ns, asleep_ns = map(int, printed.split())
    stretches = client.json("show", session)["stretches"]
    busy, asleep = (max((row for row in stretches if name in row["stack"]),
                        key=lambda row: int(row["until_ns"] - row["from_ns"]))
                    for name in ("rebuild_index", "back_off"))

    assert (busy["rests_on"], asleep["rests_on"], asleep["waker_tid"]) == ("samples", "waits", None)
    # A long preemption splits it, and the row is then the longest of several.
    assert busy_ns / 2 / busy["count"] < busy["until_ns"] - busy["from_ns"] <= busy_ns
    assert 690e6 < asleep["until_ns"] - asleep["from_ns"] <= asleep_ns
    assert busy["until_ns"] <= asleep["from_ns"] and asleep["until_ns"] <= -400e6
    assert re.search(r"waiting in [^;]*back_off .* running in [^;]*rebuild_index", shown(client, session))
