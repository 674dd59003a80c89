"""As bench_freeze, for a rule that is narrowed by process and unit, in ten runs with a new daemon and load each."""

import statistics
import tempfile
from pathlib import Path

from bench_freeze import RULE, prepare_load, run_load
from support.daemon import Daemon, may_trace
from support.programs import Backtrail, build

RUNS, ROUNDS, TARGET = 10, 31, 2
UNIT = "load.service"


def one_run(programs: Path, scratch: Path) -> list[float]:
    """No unit is made: in a mount namespace of its own, the daemon finds the load's cgroup in a file of ours."""
    daemon = Daemon(Backtrail(programs, scratch / "store"))
    load = prepare_load(daemon, ROUNDS)
    (scratch / "cgroup").write_text(f"0::/system.slice/{UNIT}\n")
    daemon.wrapper = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"',
                      f"{scratch}/cgroup", f"/proc/{load.pid}/cgroup")
    try:
        daemon.start(capture={"mode": "trace"}, triggers={**RULE, "process": "freeze_load", "unit": UNIT},
                     limits={"overall": "none", "daily_bytes": "none"})
        assert daemon.rule("tracepoint")["state"] == "armed", daemon.rule("tracepoint")["reason"]
        times = run_load(daemon, load, 1, ROUNDS)
    finally:
        load.kill()
        daemon.stop()
    return [statistics.median(each) / 1000 for each in times]


def main() -> None:
    programs, within = build("native", "unit-tests"), 0
    print(f"event to freeze, narrowed by process and unit, medians of {ROUNDS}")
    print(f"{'freeze':>21}{'bare wake-up':>20}{'bare listener':>20}")
    for run in range(1, RUNS + 1):
        with tempfile.TemporaryDirectory() as directory:
            ours, peer, listener = one_run(programs, Path(directory))
        within += ours <= TARGET * peer
        print(f"  run {run:<4}{ours:>8.1f} us{peer:>8.1f} us{ours / peer:>8.2f}x{listener:>8.1f} us"
              f"{ours / listener:>8.2f}x", flush=True)
    print(f"  {within} of {RUNS} runs are within {TARGET}x of the bare wake-up; target all")


if __name__ == "__main__":
    if may_trace():
        main()
    else:
        print("the narrowed freeze is skipped: it needs root and perf events")
