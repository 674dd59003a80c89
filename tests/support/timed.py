"""What workloads/daemon/timed.cc does, for the tests that run it natively and on the board."""

import collections
import re
from pathlib import Path
from typing import Any, Iterable

FUNCTIONS = ["handle", "crunch", "forward", "choose", "awkward", "authenticated", "empty"]

# Each has one call that never ends: its function, and a word of what the reason should add.
SLOW = {
    "sleeps": ("handle", ""), "spins": ("handle", ""), "leaf": ("crunch", ""), "recursion": ("handle", ""),
    "thread-sleeps": ("handle", ""), "parked": ("handle", "coroutine"), "pointer": ("handle", ""),
    "tail-sleeps": ("forward", ""), "tail-pointer": ("forward", "unsure"), "local-sleeps": ("choose", ""),
    "cold-sleeps": ("choose", ""), "awkward-sleeps": ("awkward", ""), "awkward-loops": ("awkward", ""),
    "signed-sleeps": ("authenticated", ""), "deep-sleeps": ("handle", ""),
}
QUICK = ["throw", "throw-spin", "throw-deeper", "jump-deeper", "jump-far", "jump-far-spin", "thread-exit", "cancel",
         "fork", "exec", "coroutines", "migrates", "backtrace", "signal", "same-site", "tail-quick", "tail-spin",
         "local-others", "switch", "awkward", "signed"]
# A later frame covers the return address of a call that was left. Only frame records can prove that.
STALE = ["stale", "stale-spin", "stale-pointer"]
SCENARIOS = [*SLOW, *QUICK, *STALE]
# These keep a CPU busy, so they run one at a time.
SPINNING = ["spins", "leaf", "awkward-loops", "throw-spin", "jump-far-spin", "tail-spin", "stale-spin"]
BATCHES = [[name for name in SCENARIOS if name not in SPINNING], *([name] for name in SPINNING)]


def rules(program: Path, threshold: str) -> list[dict[str, Any]]:
    return [{"name": name, "limit": "none", "max_overhead": "none",
             "function": {"image": str(program), "name": name, "slower_than": threshold}} for name in FUNCTIONS]


def by_scenario(triggers: Iterable[dict[str, Any]]) -> dict[str, list[tuple[str, str]]]:
    """Each trigger's rule, and what its reason adds."""
    found = collections.defaultdict(list)
    for trigger in triggers:
        match = re.fullmatch(r"\w+ took longer than .* in (\S+) \(pid \d+\)(.*)", trigger["reason"])
        assert match, trigger["reason"]
        found[match[1]].append((trigger["rule"], match[2]))
    return found


def check_fired(scenario: str, fired: list[tuple[str, str]]) -> None:
    if scenario in QUICK:
        assert fired == []
        return
    if scenario in STALE:
        assert [remark for _, remark in fired if "unsure" not in remark] == []
        return
    function, word = SLOW[scenario]
    ((rule, remark),) = fired
    assert rule == function and (word in remark if word else not remark)
