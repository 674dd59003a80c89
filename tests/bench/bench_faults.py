"""What the default rules cost a runtime that handles thousands of faults a second, beside perf counting them.

Each round runs the workload alone, under the daemon and under perf, in an order that rotates.
"""

import contextlib
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Callable, ContextManager, Iterator

from support.crashes import CRASH_SIGNALS
from support.daemon import Daemon, may_trace
from support.daemon_fixtures import compile_workload
from support.programs import Backtrail, build

ROUNDS, FAULTS, RATE = 9, 5000, 5000


@contextlib.contextmanager
def recording(daemon: Daemon) -> Iterator[list[str]]:
    daemon.start(triggers={"signal": CRASH_SIGNALS})
    yield []
    daemon.stop()


def main() -> None:
    if not may_trace():
        print("faults: skipped, since the daemon needs root and perf events")
        return
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        program = compile_workload("faults.c", directory / "faults")
        daemon = Daemon(Backtrail(build("native"), directory / "store"))
        settings: dict[str, Callable[[], ContextManager[list[str]]]] = {
            "alone": lambda: contextlib.nullcontext([]),
            "backtraild": lambda: recording(daemon),
            "perf record -g": lambda: contextlib.nullcontext(
                ["perf", "record", "-q", "-g", "-e", "signal:signal_deliver", "-o", f"{name}/perf.data", "--"])}
        names = list(settings)
        times: dict[str, list[int]] = {name: [] for name in names}
        for number in range(ROUNDS):
            for setting in names[number % len(names):] + names[:number % len(names)]:
                with settings[setting]() as wrapper:
                    steps = ["handle", "raise", "storm", str(FAULTS), str(1_000_000 // RATE)]
                    times[setting].append(int(subprocess.check_output([*wrapper, program, *steps])))
    alone = statistics.median(times["alone"])
    print(f"A handled fault, {RATE:,} times a second; medians of {ROUNDS} rounds")
    for setting, values in times.items():
        time_ns = statistics.median(values)
        print(f"  {setting:<16}{time_ns / 1000:>6.2f} us  {time_ns / alone:>5.2f} times alone"
              f"  {(time_ns - alone) * RATE / 1e7:>5.2f}% of the thread's time")


if __name__ == "__main__":
    main()
