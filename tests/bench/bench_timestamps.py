"""What each rate of timestamps costs in trace, and how far the times of calls then are from the board's truth."""

import sqlite3
import statistics
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from support.board import Board
from support.programs import TOP

RATES = ["dense", "sparse", "off"]
STEPS = 100_000
# The calls that make one stretch, whose duration is compared.
STRETCH = 200
SCRIPT = f"""
remove_worker
taskset -p -c 0 $$ >/dev/null
start_daemon
for rate in {' '.join(RATES)}; do
    reload_daemon "capture: {{cpus: 1, kernel: false, memory: 64M, timestamps: $rate}}"
    step tid-$rate taskset -c 1 ./wander {STEPS}
    step $rate backtrail trigger
    await_session $(cat $results/$rate.out)
done
"""


def true_starts(board: Board, tid: int) -> list[int]:
    """The tick at the end of the first range of each call of step()."""
    symbols = subprocess.run(["nm", board.files / "wander"], check=True, text=True, stdout=subprocess.PIPE).stdout
    address = next(line.split()[0].lstrip("0") for line in symbols.splitlines() if line.endswith(" step"))
    with board.truth.open() as truth:
        return [int(line.split()[6]) for line in truth if line.startswith(f"1 0 {tid} {address} ")]


def report(board: Board, rate: str) -> None:
    session, tid = board.session(rate), int(board.output(f"tid-{rate}"))
    board.backtrail.run("decode", session)
    with closing(sqlite3.connect(f"file:{board.backtrail.store}/{session}.raw?immutable=1", uri=True)) as raw:
        mult, shift = raw.execute("SELECT mult, shift FROM clock").fetchone()
    size = board.backtrail.value(session, "SELECT total(bytes) / total(instructions) FROM streams")
    starts = [row["start_ns"] for row in board.backtrail.sql(
        session, f"SELECT start_ns FROM calls WHERE function = 'step' AND tid = {tid} ORDER BY id")]
    truth = [tick * mult >> shift for tick in true_starts(board, tid)]
    count = min(len(starts), len(truth))
    errors = [abs((starts[i + STRETCH] - starts[i]) / (truth[i + STRETCH] - truth[i]) - 1)
              for i in range(0, count - STRETCH, STRETCH)]
    print(f"  {rate:<8}{size:.2f} bytes an instruction; {len(starts):,} calls; the time of {STRETCH} is off by"
          f" {statistics.median(errors):.1%} in the median, and at most {max(errors):.1%}")


def main(directory: Path) -> None:
    board = Board(directory)
    board.compile("wander", TOP / "tests/workloads/daemon/wander.c", "-static")
    board.run(SCRIPT, "--kernel", "newest", "--timestamps", "driver", "--truth", board.truth,
              "--truth-tail", 2_000_000)
    print("timestamps on the board, at the rate that the newest kernel programs")
    for rate in RATES:
        report(board, rate)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
