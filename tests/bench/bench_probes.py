"""What a timed call costs the program and the daemon together, beside `perf stat` counting the same probes.

Three copies of one program are probed all along: by perf, by a daemon, and by a daemon that believes in 144
CPUs. They take turns on one CPU, and the extra CPUs' events are on another.
"""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from support.daemon import Daemon, eventually, may_trace
from support.programs import TOP, Backtrail, build

ROUNDS = 25
MANY = 144
SPARE, *_, BUSY = sorted(os.sched_getaffinity(0)) * 2
IN_TRACEFS = ["unshare", "--mount", "sh", "-c", 'mount -t tracefs tracefs /sys/kernel/tracing; exec "$@"', "sh"]


def cpu_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def perf_events(pid: int) -> int:
    return sum("perf_event" in os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir())


def define(lines: list[str]) -> None:
    subprocess.run([*IN_TRACEFS, "dd", "of=/sys/kernel/tracing/uprobe_events", "oflag=append", "conv=notrunc",
                    "status=none"], input="".join(f"{line}\n" for line in lines), text=True, check=True)


@contextlib.contextmanager
def load(program: Path, helper: int) -> Iterator[Callable[[], float]]:
    """Gives what measures the nanoseconds of one call, with those that the process `helper` spends on it."""
    with subprocess.Popen(["taskset", "-c", str(BUSY), program], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as process:
        def measure() -> float:
            assert process.stdout
            before = cpu_ns(helper)
            print(file=process.stdin, flush=True)
            calls, own = map(int, process.stdout.readline().split())
            time.sleep(0.02)
            return (own + cpu_ns(helper) - before) / calls
        yield measure


@contextlib.contextmanager
def daemon_on(program: Path, wrapper: tuple[str, ...] = ()) -> Iterator[Any]:
    daemon = Daemon(Backtrail(build("native"), Path(f"{program}.store")), wrapper)
    try:
        yield daemon.start(capture={"mode": "trace"}, triggers={
            "name": "f", "max_overhead": "none",
            "function": {"image": str(program), "name": "timed_call", "slower_than": "20ms"}, "limit": "0/h"})
    finally:
        daemon.stop()


@contextlib.contextmanager
def perf_on(program: Path, like: int) -> Iterator[int]:
    """`perf stat` on the places that the daemon `like` probes."""
    listed = subprocess.check_output([*IN_TRACEFS, "cat", "/sys/kernel/tracing/uprobe_events"], text=True)
    offsets = re.findall(rf"^p:backtrail/pid{like}_\S+ \S+:(0x\w+)", listed, re.MULTILINE)
    names = [f"bench_{os.getpid()}/point{number}" for number in range(len(offsets))]
    define([f"p:{name} {program}:{offset}" for name, offset in zip(names, offsets)])
    perf = subprocess.Popen([*IN_TRACEFS, "perf", "stat", "-a", "-o", os.devnull, "-e",
                             ",".join(names).replace("/", ":")])
    try:
        eventually(lambda: perf_events(perf.pid) >= 2 * len(names))
        yield perf.pid
    finally:
        perf.kill()
        perf.wait()
        define([f"-:{name}" for name in names])


def with_many_cpus(scratch: Path) -> tuple[str, ...]:
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", TOP / "tests/bench/many_cpus.c", "-o", scratch / "many.so"],
                   check=True)
    (scratch / "online").write_text(f"0-{MANY - 1}\n")
    return ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys/devices/system/cpu/online && exec "$@"',
            str(scratch / "online"), "env", f"LD_PRELOAD={scratch}/many.so", f"REAL_CPUS={os.cpu_count()}",
            f"SPARE_CPU={SPARE}")


def writers_wait_ms(program: Path) -> float:
    start = time.monotonic()
    program.open("r+b").close()
    return 1000 * (time.monotonic() - start)


def compare(label: str, ours: list[float], peer: list[float], target: str) -> None:
    low, median, high = statistics.quantiles([a / b for a, b in zip(ours, peer)], n=4)
    print(f"  {label:<40}{statistics.median(ours) / 1000:>7.2f} us{statistics.median(peer) / 1000:>7.2f} us"
          f"{median:>7.2f}x  quartiles {low:.2f} to {high:.2f}  {target}".rstrip())


def main(scratch: Path) -> None:
    built = build("native", "unit-tests") / "tests/bench/probed_load"
    few, many, counted = (Path(shutil.copy(built, scratch / name)) for name in ("few", "many", "counted"))
    with daemon_on(few) as small, daemon_on(many, with_many_cpus(scratch)) as large, \
            perf_on(counted, small.process.pid) as perf:
        assert perf_events(large.process.pid) >= MANY
        with load(few, small.process.pid) as on_few, load(many, large.process.pid) as on_many, \
                load(counted, perf) as on_counted:
            rounds = [(on_few(), on_many(), on_counted()) for _ in range(ROUNDS)]
        with_few, with_many, with_perf = ([times[column] for times in rounds] for column in range(3))
        rule = small.rule("f")
        assert rule["hits"] and large.rule("f")["hits"]
        print(f"CPU time of a timed call, median of {ROUNDS} interleaved rounds")
        compare("program and daemon / perf stat", with_few, with_perf, "target at most 2")
        compare(f"{MANY} CPUs' events / {os.cpu_count()} CPUs'", with_many, with_few, "target 1")
        compare("the estimate in status / the measure", [2 * rule["cost_ns"] / rule["hits"]] * ROUNDS, with_few, "")
        print(f"  a writer waits {writers_wait_ms(many):.0f} ms with {MANY} CPUs' events, and "
              f"{writers_wait_ms(few):.0f} ms with {os.cpu_count()}")


if __name__ == "__main__":
    if may_trace() and SPARE != BUSY:
        with tempfile.TemporaryDirectory() as directory:
            os.chmod(directory, 0o755)
            main(Path(directory))
    else:
        print("probes are skipped: they need root, perf events and two CPUs")
