"""From an event to the first disable call, against waking a bare real-time thread, with every core busy.

The event is a tracepoint, timed by the kernel. The two are measured in turn.
"""

import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.daemon import Daemon, may_trace
from support.nuisances import nuisances
from support.programs import Backtrail, build

ROUNDS = 1000
RULE = {"tracepoint": {"name": "syscalls:sys_enter_getpgid", "filter": "pid == 4242424"}, "limit": "none"}


class Times(NamedTuple):
    freezes: list[int]
    wakeups: list[int]
    listeners: list[int]  # of a bare thread in another process, which a tracepoint wakes


def prepare_load(daemon: Daemon, rounds: int, sleepers: int = 0) -> "subprocess.Popen[str]":
    """It starts at its first line of input."""
    program = f"{daemon.backtrail.programs}/tests/bench/freeze_load"
    return subprocess.Popen(["sh", "-c", 'read -r _ && exec "$@"', "-", program, str(rounds), str(sleepers)],
                            text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run_load(daemon: Daemon, load: "subprocess.Popen[str]", first: int, rounds: int) -> Times:
    times = Times([], [], [])
    with load:
        assert load.stdout
        print(file=load.stdin, flush=True)
        for session, line in enumerate(load.stdout, start=first):
            (trigger,) = daemon.triggers(session)
            wakeup, listener = map(int, line.split())
            times.wakeups.append(wakeup)
            times.listeners.append(listener)
            times.freezes.append(trigger["freeze_ns"] - trigger["event_ns"])
            print(file=load.stdin, flush=True)
    assert len(times.freezes) == rounds and any(times.listeners)
    return times


def measure(daemon: Daemon, first: int, rounds: int = ROUNDS, sleepers: int = 0) -> Times:
    return run_load(daemon, prepare_load(daemon, rounds, sleepers), first, rounds)


def report(condition: str, samples: Times) -> None:
    times = [statistics.quantiles(each, n=100) for each in (samples.freezes, samples.wakeups)]
    print(f"event to freeze / waking a real-time thread, {ROUNDS:,} of each{condition}")
    for name, percent in (("median", 50), ("99th percentile", 99)):
        ours, peer = (percentiles[percent - 1] / 1000 for percentiles in times)
        print(f"  {name:<44}{ours:>8.1f} us{peer:>8.1f} us{ours / peer:>8.2f}x  target at most 3")


def main(scratch: Path) -> None:
    daemon = Daemon(Backtrail(build("native", "unit-tests"), scratch / "store"))
    daemon.start(capture={"mode": "trace"}, triggers=RULE, limits={"overall": "none", "daily_bytes": "none"},
                 store={"keep_free": 0, "max_size": "4M"})
    try:
        assert daemon.rule("tracepoint")["state"] == "armed", daemon.rule("tracepoint")["reason"]
        report("", measure(daemon, 1))
        with nuisances(daemon):
            report(", among clients that stall and flood", measure(daemon, ROUNDS + 1))
    finally:
        daemon.stop()


if __name__ == "__main__":
    if may_trace():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("the freeze is skipped: it needs root and perf events")
