"""What keeping history costs, on this machine's own kernel. It needs the right to follow every process."""

import json
import mmap
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Iterator

from support.programs import Argument, Backtrail, build

STORM = 20000
ROUNDS = 3
IDLE_SECONDS = 10
CROWD = 5000
MILLION = 1000000
BACKLOG = 24
BACKLOG_FILE_SIZE = 64 << 20
MAPPINGS = [60, 600, 6000, 60000]

PROGRAMS = build("native", "unit-tests")
LOAD = PROGRAMS / "tests/bench/process_load"


def row(what: str, figure: str, target: str = "") -> None:
    print(f"  {what:<52}{figure:>26}" + (f"  target {target}" if target else ""), flush=True)


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


class Daemon:
    def __init__(self, backtrail: Backtrail, pid: int):
        self.backtrail, self.pid = backtrail, pid

    def history(self) -> Any:
        done = subprocess.run(self.backtrail.command("--json", "status"), env=self.backtrail.environment,
                              capture_output=True, text=True)
        return json.loads(done.stdout).get("history", {}) if done.stdout else {}

    def settle(self) -> None:
        while (history := self.history()).get("images_pending", 1):
            time.sleep(0.2)
        if history.get("problem"):
            sys.exit(f"skipped: {history['problem']}")

    def mib(self) -> float:
        """What is resident, but for the perf rings, and with each shared library's page counted in full."""
        total, ring = 0, False
        for line in Path(f"/proc/{self.pid}/smaps").read_text().splitlines():
            if not line.split()[0].endswith(":"):
                ring = "perf_event" in line
            elif line.startswith("Rss:") and not ring:
                total += int(line.split()[1])
        return total / 1024


@contextmanager
def running_daemon(scratch: Path) -> Iterator[Daemon]:
    backtrail = Backtrail(PROGRAMS, scratch / "store")
    (scratch / "config").write_text("triggers: []\n")
    with subprocess.Popen([PROGRAMS / "backtraild", "--config", scratch / "config", "--store", backtrail.store,
                           "--socket", backtrail.environment["BACKTRAIL_SOCKET"]],
                          stderr=subprocess.DEVNULL) as process:
        try:
            daemon = Daemon(backtrail, process.pid)
            daemon.settle()
            yield daemon
        finally:
            process.terminate()


def load(*arguments: Argument, cwd: Path | None = None) -> str:
    return subprocess.run([LOAD, *map(str, arguments)], cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


def storm_under_daemon(scratch: Path) -> tuple[float, int, float]:
    """CPU seconds, lost records, and processes a second."""
    with running_daemon(scratch) as daemon:
        before, began = cpu_seconds(daemon.pid), time.perf_counter()
        load("storm", STORM)
        rate = STORM / (time.perf_counter() - began)
        return cpu_seconds(daemon.pid) - before, daemon.history()["lost_records"], rate


def storm_under_perf(scratch: Path) -> tuple[float, float]:
    """CPU seconds while the storm lasts, and for the whole command."""
    perf = subprocess.Popen(["perf", "record", "-q", "-N", "-a", "-e", "dummy", "-o", scratch / "perf.data"])
    time.sleep(2)
    before = cpu_seconds(perf.pid)
    load("storm", STORM)
    during = cpu_seconds(perf.pid) - before
    perf.send_signal(signal.SIGINT)
    usage = os.wait4(perf.pid, 0)[2]
    return during, usage.ru_utime + usage.ru_stime


def bench_storm(scratch: Path) -> None:
    rounds = [(*storm_under_daemon(scratch), *storm_under_perf(scratch)) for _ in range(ROUNDS)]
    ours, _, rate, during, whole = (statistics.median(column) for column in zip(*rounds))
    row(f"storm of {STORM:,} programs, {rate:,.0f} a second: lost records", str(sum(each[1] for each in rounds)), "0")
    row("CPU time / perf record -a -e dummy", f"{ours:.3f} / {whole:.3f} s = {ours / whole:.2f}", "at most 1")
    row("  without perf's start and its last pass", f"{ours:.3f} / {during:.3f} s = {ours / during:.2f}")


def bench_idle(scratch: Path) -> None:
    """Any process of the machine can wake the daemon, so the quietest stretch is the idle one."""
    with running_daemon(scratch) as daemon:
        readings = []
        for _ in range(3 * IDLE_SECONDS + 1):
            readings.append(cpu_seconds(daemon.pid))
            time.sleep(1)
        share = min(end - start for start, end in zip(readings, readings[IDLE_SECONDS:])) / IDLE_SECONDS
        row(f"idle for {IDLE_SECONDS} s: share of a core", f"{share:.3%}", "0.1%")


def bench_crowd(scratch: Path) -> None:
    with subprocess.Popen([LOAD, "crowd", str(CROWD)], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as crowd:
        assert crowd.stdout
        crowd.stdout.readline()
        with running_daemon(scratch) as daemon:
            row(f"memory with {daemon.history()['processes']:,} processes", f"{daemon.mib():.1f} MiB", "64 MiB")
            load("storm", STORM)
            row("  and a full log", f"{daemon.mib():.1f} MiB", "64 MiB")


def bench_million(scratch: Path) -> None:
    with running_daemon(scratch) as daemon:
        sizes = []
        for _ in range(10):
            load("forks", MILLION // 10 - MILLION // 1000)
            load("storm", MILLION // 1000)
            sizes.append(daemon.mib())
        row("memory after 200,000 and 1,000,000 processes", f"{sizes[1]:.1f}, {sizes[-1]:.1f} MiB", "flat")


def grace_row(what: str, scratch: Path, files: int) -> None:
    delays = sorted(int(line) / 1000 for line in load("grace", files, cwd=scratch).split())
    row(f"a new file is opened after, {what}", f"{statistics.median(delays):.2f} ms, at most {delays[-1]:.1f}")


def bench_grace(scratch: Path) -> None:
    with running_daemon(scratch):
        grace_row("idle", scratch, 100)
        with subprocess.Popen([LOAD, "storm", str(5 * STORM)], start_new_session=True) as storm:
            try:
                grace_row("in a storm", scratch, 100)
            finally:
                os.killpg(storm.pid, signal.SIGKILL)


def reply_ms(daemon: Daemon) -> float:
    """The median time of `status`, which the main loop answers."""
    def once() -> float:
        began = time.perf_counter()
        daemon.history()
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(21))


def freeze_ms(daemon: Daemon) -> float:
    session = int(daemon.backtrail.run("trigger", "--wait").stdout)
    return float(daemon.backtrail.value(session, "SELECT (freeze_ns - event_ns) / 1e6 FROM triggers"))


def bench_backlog(scratch: Path) -> None:
    with running_daemon(scratch) as daemon, ExitStack() as mappings:
        idle, idle_freeze = reply_ms(daemon), freeze_ms(daemon)
        for _ in range(BACKLOG):
            with tempfile.TemporaryFile(dir=scratch) as file:
                file.truncate(BACKLOG_FILE_SIZE)
                mappings.enter_context(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC))
        busy = reply_ms(daemon)
        grace_row("behind 1.5 GiB of copies", scratch, 10)
        pending, freeze = daemon.history()["images_pending"], freeze_ms(daemon)
        row("status while it copies / idle", f"{busy:.1f} / {idle:.1f} ms = {busy / idle:.2f}", "about 1")
        row(f"freeze with {pending} copies left, and idle", f"{freeze:.3f}, {idle_freeze:.3f} ms", "alike")


def snapshot_seconds(scratch: Path, mappings: int) -> float:
    with running_daemon(scratch) as daemon:
        load("wide", mappings)
        daemon.settle()
        began = time.perf_counter()
        daemon.backtrail.run("trigger", "--wait")
        return time.perf_counter() - began


def bench_wide_forks(scratch: Path) -> None:
    few, many = (snapshot_seconds(scratch, mappings) for mappings in (MAPPINGS[0], MAPPINGS[-1]))
    row("  a decoded snapshot of 2,000 such forks", f"{many:.2f} / {few:.2f} s = {many / few:.2f}")


def bench_structure(_: Path) -> None:
    lines = subprocess.run([PROGRAMS / "tests/bench/history_structure", *map(str, MAPPINGS)], check=True, text=True,
                           stdout=subprocess.PIPE).stdout.splitlines()
    forks, lookups = zip(*(map(int, line.split()) for line in lines))
    row("fork with 60,000 mappings / with 60", f"{forks[-1]} / {forks[0]} ns = {forks[-1] / forks[0]:.2f}", "1")
    row("lookup among 60, 600, 6,000 and 60,000", f"{', '.join(map(str, lookups))} ns", "O(log n)")


BENCHES = {"structure": bench_structure, "forks": bench_wide_forks, "idle": bench_idle, "grace": bench_grace,
           "backlog": bench_backlog, "storm": bench_storm, "crowd": bench_crowd, "million": bench_million}

if __name__ == "__main__":
    # In a PID namespace of their own, neither the daemon nor perf follows the machine's other work.
    if os.getpid() != 1:
        os.execvp("unshare", ["unshare", "--pid", "--mount-proc", "--kill-child", sys.executable, "-B", *sys.argv])
    print("history")
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or BENCHES:
            BENCHES[name](Path(directory))
