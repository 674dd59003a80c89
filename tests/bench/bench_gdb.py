"""reverse-continue across the whole of traces/bench, against importing it. The best of several runs."""

import sys
import tempfile
from pathlib import Path

from bench.bench_decode import Recording, best, import_cost, measure, row
from support.gdb import debug, value
from support.programs import SHARED, Backtrail, build

BENCH = SHARED / "traces/bench"
COMMANDS = ["break never_path", "break main", "reverse-continue"]


def main() -> None:
    if not BENCH.is_dir():
        sys.exit(f"{BENCH} is needed")
    with tempfile.TemporaryDirectory() as scratch:
        backtrail = Backtrail(build("native"), Path(scratch) / "store")
        imported = import_cost(backtrail, Recording("bench", BENCH / "perf.data", BENCH / "symfs"))
        *_, stop, place = debug(backtrail, 1, *COMMANDS, "print $instruction")
        assert "Breakpoint 2, main" in stop and int(value(place)) < 10_000, stop
        opened, whole = (best(lambda: measure([*backtrail.command("gdb", 1, "--", "-batch", "-nx"),
                                               *(f"-ex={command}" for command in commands)], backtrail.environment))
                         for commands in (COMMANDS[:-1], COMMANDS))
    print(f"  {'gdb, from the end of traces/bench to main':<44}{'gdb':>11}{'import':>11}")
    rows = [("reverse-continue, elapsed", whole.wall - opened.wall, imported.wall, "1 or more"),
            ("reverse-continue, CPU", whole.cpu - opened.cpu, imported.cpu, "1 or more"),
            ("the same with gdb's start, elapsed", whole.wall, imported.wall, "none")]
    for what, ours, peer, target in rows:
        row(what, f"{ours:.2f} s", f"{peer:.2f} s", peer / ours, target)


if __name__ == "__main__":
    main()
