"""How long a freeze would leave 192 CPUs with rings of 4 MiB untraced, from its steps as timed here."""

import math
import statistics
import subprocess

from support.daemon import may_trace
from support.programs import build

CPUS = 192
FREEZE_THREADS = 1 + CPUS // 8


def main() -> None:
    output = subprocess.run([build("native", "unit-tests") / "tests/bench/freeze_steps"], check=True, text=True,
                            stdout=subprocess.PIPE).stdout
    stop, move, copy, start = (statistics.median(map(int, step)) / 1000
                               for step in zip(*map(str.split, output.splitlines())))
    print(f"for one CPU: stop {stop:.1f} us, move there {move:.1f} us, copy {copy:.0f} us, start {start:.1f} us")
    for threads in (1, FREEZE_THREADS):
        turns = math.ceil(CPUS / threads)
        print(f"  {threads:>2} threads: the last of {CPUS} CPUs stops after {turns * stop:,.0f} us,"
              f" and runs again after {turns * (stop + move + copy + start) / 1000:.1f} ms")


if __name__ == "__main__":
    if may_trace():
        main()
    else:
        print("the blind time is skipped: it needs root and perf events")
