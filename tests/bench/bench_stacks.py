"""From an event to the freeze, in a process with a few threads and in one with 1,000 more, whose stacks are taken.

The two take turns, with every core busy.
"""

import statistics
import tempfile
from pathlib import Path

from bench_freeze import RULE, measure
from support.daemon import Daemon, may_trace
from support.programs import Backtrail, build

TURNS, ROUNDS, SLEEPERS = 20, 5, 1000


def main(scratch: Path) -> None:
    daemon = Daemon(Backtrail(build("native", "unit-tests"), scratch / "store"))
    daemon.start(capture={"mode": "trace"}, triggers=RULE, limits={"overall": "none", "daily_bytes": "none"})
    freezes: dict[int, list[int]] = {0: [], SLEEPERS: []}
    takings: dict[int, list[int]] = {0: [], SLEEPERS: []}
    try:
        for turn, sleepers in enumerate([0, SLEEPERS] * TURNS):
            first = 1 + turn * ROUNDS
            freezes[sleepers] += measure(daemon, first, ROUNDS, sleepers).freezes
            for session in range(first, first + ROUNDS):
                (taken,) = daemon.backtrail.sql(session, """
                    SELECT count(*) AS threads, max(at_ns) AS ns FROM thread_stacks WHERE missing IS NULL""")
                assert taken["threads"] > sleepers
                takings[sleepers].append(taken["ns"])
    finally:
        daemon.stop()
    print(f"with {SLEEPERS:,} more threads / without, {TURNS * ROUNDS} of each")
    for name, times, percent in (("event to freeze, median", freezes, 50),
                                 ("event to freeze, 90th percentile", freezes, 90),
                                 ("event to the last stack, median", takings, 50)):
        many, few = (statistics.quantiles(times[sleepers], n=100)[percent - 1] / 1000 for sleepers in (SLEEPERS, 0))
        print(f"  {name:<44}{many:>9.1f} us{few:>9.1f} us{many / few:>8.2f}x")


if __name__ == "__main__":
    if may_trace():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("the stacks are skipped: they need root and perf events")
