"""What sampled mode at its default rate costs a CPU-bound workload, beside perf at the same rate.

Each round runs the workload alone, under the daemon and under perf, in an order that rotates; each
is paired with the run alone. Both recorders stay up, and are switched on and off. The daemon's
history goes on throughout, and costs nothing while no process starts or is switched.
"""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Callable

from support.daemon import Daemon, may_trace
from support.programs import Backtrail, build

ROUNDS = 90
Run = tuple[float, float]  # nanoseconds for a unit of work; the share of the time lost to interruptions


def ask(process: "subprocess.Popen[str]", to: IO[str], text: str = "") -> str:
    assert process.stdout
    print(text, file=to, flush=True)
    return process.stdout.readline()


def measure(load: "subprocess.Popen[str]", switches: dict[str, Callable[[bool], object]]) -> dict[str, list[Run]]:
    assert load.stdin
    names = list(switches)
    runs: dict[str, list[Run]] = {name: [] for name in names}
    for number in range(ROUNDS):
        for name in names[number % len(names):] + names[:number % len(names)]:
            switches[name](True)
            speed, lost = map(float, ask(load, load.stdin).split())
            runs[name].append((speed, lost))
            switches[name](False)
    return runs


def print_line(label: str, percents: list[float], target: str = "") -> None:
    low, median, high = statistics.quantiles(percents, n=4)
    print(f"  {label:<44}{median:>7.2f}%  quartiles {low:>6.2f}% to {high:>5.2f}%  {target}".rstrip())


def report(runs: dict[str, list[Run]], hertz: int) -> None:
    measures: dict[str, Callable[[Run, Run], float]] = {
        "slowdown": lambda run, base: 100 * (run[0] / base[0] - 1),
        "time lost to interruptions": lambda run, base: 100 * (run[1] - base[1])}
    for title, compare in measures.items():
        print(f"sampling at {hertz} Hz: {title}, median of {ROUNDS} interleaved pairs")
        print_line("sampled mode / nothing", list(map(compare, runs["ours"], runs["alone"])), "target under 1%")
        print_line("perf record -a -g --overwrite / nothing", list(map(compare, runs["perf"], runs["alone"])))
        print_line("sampled mode / perf", list(map(compare, runs["ours"], runs["perf"])), "target at most 0%")


def main(scratch: Path) -> None:
    daemon = Daemon(Backtrail(build("native", "unit-tests"), scratch / "store")).start(capture={"mode": "sampled"})
    hertz, cpu = daemon.status()["frequency"], max(os.sched_getaffinity(0))
    daemon.backtrail.run("pause")
    # Its commands come on standard input, and its answers on standard output.
    perf = subprocess.Popen(["perf", "record", "-q", "-a", "-g", "--overwrite", "-F", str(hertz), "-D", "-1", "-N",
                             "-B",
                             "--no-bpf-event", "--control", "fd:0,1", "-o", scratch / "perf.data"],
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    load = subprocess.Popen(["taskset", "-c", str(cpu), daemon.backtrail.programs / "tests/bench/sampled_load"],
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def switch_perf(on: bool) -> None:
        assert perf.stdin and "ack" in ask(perf, perf.stdin, "enable" if on else "disable")

    try:
        report(measure(load, {"alone": lambda on: None, "perf": switch_perf,
                              "ours": lambda on: daemon.backtrail.run("resume" if on else "pause")}), hertz)
    finally:
        for process in load, perf:
            process.kill()
            process.wait()
        daemon.stop()


if __name__ == "__main__":
    if may_trace():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("sampling is skipped: it needs root and perf events")
