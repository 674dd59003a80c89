"""What samples and waits cost a host: in switching threads, and in a session of a busy minute.

The peer for switching is the daemon of the build in $BACKTRAIL_PEER, such as the last release's. Without one it is
this daemon with `mode: trace`, which on a machine with no trace unit keeps only its history and its switches.
"""

import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Optional

from support.daemon import Daemon, may_trace
from support.programs import TOP, Backtrail, build
from support.waits import SLEEPY

ROUNDS = 30
ROUND_TRIPS = 10_000
# On one CPU a round trip is two switches and little else, so no load suffers more.
PLACEMENTS = {"on any CPUs": list[str](), "on one CPU": ["taskset", "-c", str(max(os.sched_getaffinity(0)))]}
BUSY_S = 62
SLEEPERS = 50  # each sleeps for 11 ms, again and again
MIB = 1 << 20


def round_trips_us(daemon: Optional[Daemon], capture: dict[str, str]) -> list[float]:
    """One for each placement. Real-time priority keeps the machine's other work out of them."""
    if daemon:
        daemon.start(capture=capture)
    try:
        outputs = [subprocess.check_output([*placement, "chrt", "-f", "1", "perf", "bench", "sched", "pipe",
                                            "-l", str(ROUND_TRIPS)], text=True) for placement in PLACEMENTS.values()]
    finally:
        if daemon:
            daemon.stop()
    return [float(re.findall(r"([\d.]+) usecs/op", output)[0]) for output in outputs]


def report_switching(runs: dict[str, list[float]]) -> None:
    print("  a round trip: " + ", ".join(f"{name} {statistics.median(times):.2f} us" for name, times in runs.items()))
    for name, base, target in ("peer", "alone", ""), ("ours", "alone", ""), ("ours", "peer", "  target at most 1.10"):
        low, median, high = statistics.quantiles((a / b for a, b in zip(runs[name], runs[base])), n=4)
        print(f"  {name} / {base:<8}{median:6.2f}  quartiles {low:.2f} to {high:.2f}{target}")


def switching(ours: Daemon, scratch: Path) -> None:
    other = os.environ.get("BACKTRAIL_PEER")
    peer = Daemon(Backtrail(Path(other) if other else ours.backtrail.programs, scratch / "peer"))
    setups: dict[str, tuple[Optional[Daemon], dict[str, str]]] = {
        "alone": (None, {}), "peer": (peer, {} if other else {"mode": "trace"}), "ours": (ours, {})}
    names = list(setups)
    runs: dict[str, list[list[float]]] = {name: [] for name in names}
    for number in range(ROUNDS):
        for name in names[number % len(names):] + names[:number % len(names)]:
            runs[name].append(round_trips_us(*setups[name]))
    for i, placement in enumerate(PLACEMENTS):
        print(f"perf bench sched pipe {placement}, {ROUNDS} interleaved rounds; peer: {other or 'mode: trace'}")
        report_switching({name: [times[i] for times in runs[name]] for name in names})


def share_of_a_core(daemon: Daemon, seconds: int) -> float:
    before = daemon.status()["daemon"]["cpu_ns"]
    time.sleep(seconds)
    return float(daemon.status()["daemon"]["cpu_ns"] - before) / (seconds * 1e9)


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def busy(daemon: Daemon, scratch: Path) -> None:
    client, cpus = daemon.backtrail, len(os.sched_getaffinity(0))
    for name, source in ("sleepy", SLEEPY), ("busy", TOP / "tests/workloads/sampled/busy.c"):
        subprocess.run(["gcc", "-O2", "-pthread", source, "-o", scratch / name], check=True)
    daemon.start(history={"max_image_size": "4M", "max_jit_size": 0})
    commands = [[f"{scratch}/sleepy", "chatter", str(SLEEPERS), "1000000"],
                *[[f"{scratch}/busy", "work", "1000000"]] * cpus]
    loads = [subprocess.Popen(command) for command in commands]
    try:
        share = share_of_a_core(daemon, BUSY_S)
        resident = daemon.status()["daemon"]["resident_bytes"]
        session = daemon.trigger()
    finally:
        for load in loads:
            load.kill()
            load.wait()
        daemon.stop()
    before = children_cpu_s()
    client.run("decode", session)
    decode_s = children_cpu_s() - before
    print(f"a minute of {cpus} busy CPUs and {SLEEPERS} threads that keep sleeping for 11 ms")
    print(f"  the daemon: {share:.2%} of a core; {resident / MIB:.0f} MiB resident")
    for kind in "samples", "waits":
        reach_ns = client.value(session, f"SELECT max(from_ns) FROM sources WHERE kind = '{kind}'")
        count = client.value(session, f"SELECT count(*) FROM {kind}")
        print(f"  {count:,} {kind}, complete for {-reach_ns / 1e9:.0f} s")
    sizes = [f"ID.{end} {(client.store / f'{session}.{end}').stat().st_size / MIB:.1f} MiB" for end in ("raw", "db")]
    print(f"  {', '.join(sizes)}; decoding takes {decode_s:.2f} s of CPU time")


def main(scratch: Path) -> None:
    scratch.chmod(0o755)
    daemon = Daemon(Backtrail(build("native"), scratch / "store"))
    try:
        switching(daemon, scratch)
        busy(daemon, scratch)
    finally:
        daemon.stop()


if __name__ == "__main__":
    if may_trace():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("waits are skipped: they need root and perf events")
