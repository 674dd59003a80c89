"""Import and decode against perf and OpenCSD. Times are CPU seconds, the best of several runs."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional

from support.generated import Generated, compile_static, generate
from support.programs import SHARED, TOP, Argument, Backtrail, build
from support.scanner import scanned_share

RUNS = 5
EXPORT_TO_SQLITE = "/usr/lib/perf-core/scripts/python/export-to-sqlite.py"
SQLITE_JOB = """
CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 8000)
    SELECT i, i * 7919 % 1000 AS k, printf('%x', i * 2654435761) AS s FROM n;
CREATE INDEX by_k ON t(k);
SELECT k, count(*), max(s) FROM t GROUP BY k ORDER BY 3 LIMIT 3;
SELECT count(*) FROM t AS a JOIN t AS b ON a.k = b.k WHERE a.s LIKE '%a%' AND b.s < a.s;
"""


@dataclass
class Cost:
    cpu: float
    wall: float
    peak_mib: float


@dataclass
class Recording:
    name: str
    path: Path
    symfs: Optional[Path] = None


def measure(command: list[Argument], environment: Optional[dict[str, str]] = None) -> Cost:
    """Through GNU time, since a child of this script would start with the script's own peak memory."""
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.perf_counter()
        child = subprocess.Popen(["/usr/bin/time", "-f", "%M", "-o", report.name, *map(str, command)], env=environment,
                                 stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, int(report.read()) / 1024)


def best(run: Callable[[], Cost], runs: int = RUNS) -> Cost:
    costs = [run() for _ in range(runs)]
    return Cost(min(c.cpu for c in costs), min(c.wall for c in costs), min(c.peak_mib for c in costs))


def row(what: str, ours: str, peer: str, ratio: float, target: str) -> None:
    print(f"  {what:<44}{ours:>11}{peer:>11}{ratio:>8.2f}x  target {target}", flush=True)


def import_cost(backtrail: Backtrail, recording: Recording, *options: Argument, runs: int = RUNS) -> Cost:
    symfs: list[Argument] = ["--symfs", recording.symfs] if recording.symfs else []
    return best(lambda: measure([*backtrail.command("import", recording.path, *symfs, *options)],
                                backtrail.environment), runs)


def decode_alone(backtrail: Backtrail) -> None:
    session = backtrail.value("last", "SELECT id FROM session")
    tid = backtrail.value("last", "SELECT coalesce(tid, -1) FROM threads ORDER BY instructions DESC LIMIT 1")
    command = [f"{backtrail.programs}/tests/bench/decode_alone", str(backtrail.store), str(session), str(tid)]
    runs = [subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout.split() for _ in range(3)]
    assert runs[0][0] == runs[0][2], f"the engines found {runs[0][0]} and {runs[0][2]} ranges"
    ours, peer = (min(float(run[column]) for run in runs) for column in (1, 3))
    row("decode alone / OpenCSD's full decoder", f"{ours:.3f} s", f"{peer:.3f} s", peer / ours, "25")


def compare_size(backtrail: Backtrail, perf: list[Argument], scratch: Path) -> None:
    session = backtrail.value("last", "SELECT id FROM session")
    ours = sum((backtrail.store / f"{session}.{suffix}").stat().st_size for suffix in ("raw", "db"))
    if not Path("/usr/lib/python3/dist-packages/PySide2").exists():
        print("the size is skipped: perf's export needs PySide 2, which Debian 12 has and 13 does not")
        return
    database = scratch / "perf.db"
    measure([*perf, "--itrace=b", "-s", EXPORT_TO_SQLITE, database, "branches", "calls"],
            dict(os.environ, PATH="/usr/bin"))
    peer = database.stat().st_size
    database.unlink()
    row("session size / export-to-sqlite.py", f"{ours / 1e6:.2f} MB", f"{peer / 1e6:.0f} MB", peer / ours, "50")


def compare_with_perf(backtrail: Backtrail, recording: Recording, target: int, size_in: Optional[Path] = None) -> None:
    """perf does the least that gives the same calls."""
    perf: list[Argument] = ["perf", "script", "-i", recording.path, "--symfs", str(recording.symfs)]
    reference = import_cost(backtrail, recording, "--threads", 1, "--engine", "opencsd", runs=1)
    one, two = (import_cost(backtrail, recording, "--threads", threads) for threads in (1, 2))
    peer = measure([*perf, "--itrace=cr", "-F", "ip"])
    totals = backtrail.sql("last", "SELECT sum(bytes) AS bytes, sum(instructions) AS instructions FROM streams")[0]
    print(f"{recording.name}: {totals['bytes']:,} bytes of trace, {totals['instructions']:,} instructions")
    row("import / perf script --itrace=cr -F ip", f"{two.cpu:.3f} s", f"{peer.cpu:.2f} s", peer.cpu / two.cpu,
        str(target))
    row("import / --engine opencsd", f"{one.cpu:.3f} s", f"{reference.cpu:.2f} s", reference.cpu / one.cpu, "6")
    decode_alone(backtrail)
    row("wall time, two threads / one", f"{two.wall:.3f} s", f"{one.wall:.3f} s", one.wall / two.wall, "1.7")
    assert scanned_share(backtrail.store / f"{backtrail.value('last', 'SELECT id FROM session')}.raw") == 1
    if size_in and "--quick" not in sys.argv:
        compare_size(backtrail, perf, size_in)


def compare_sizes(backtrail: Backtrail, usual: Recording, tenfold: Recording) -> None:
    small, large = (import_cost(backtrail, recording, runs=3) for recording in (usual, tenfold))
    row("ten times the trace: time", f"{large.cpu:.2f} s", f"{small.cpu:.3f} s", large.cpu / small.cpu, "at most 11")
    row("ten times the trace: peak memory", f"{large.peak_mib:.0f} MiB", f"{small.peak_mib:.0f} MiB",
        large.peak_mib / small.peak_mib, "at most 1.5")


def record_sqlite(scratch: Path) -> Recording:
    """The sqlite3 shell and the kernel under it, on the board, with a timestamp for each branch."""
    share = scratch / "share"
    share.mkdir()
    (share / "job.sql").write_text(SQLITE_JOB)
    build("arm64")
    script = "taskset -c 0 perf record -q -N --no-bpf-event --kcore -o job.data -m,256M " \
             "-e cs_etm/@trbe0,timestamp=1,contextid=1/ --per-thread sqlite3 <job.sql >/dev/null 2>&1; chmod -R a+rX ."
    subprocess.run([TOP / "tests/board/run", "--timestamps", "1", "--share", share, "--", "sh", "-c", script],
                   check=True)
    root = Path(subprocess.run([TOP / "tests/board/build", "--sysroot"], check=True, text=True,
                               stdout=subprocess.PIPE).stdout.strip())
    return Recording("sqlite3 and the kernel on the board", share / "job.data", root)


def generate_bench(directory: Path, requests: int, options: str) -> Generated:
    compile_static([SHARED / "traces/bench/workload.c"], directory / "symfs/program")
    return generate(directory, requests, options=options)


def main(scratch: Path) -> None:
    backtrail = Backtrail(build("native", "unit-tests"), scratch / "store")
    traces = SHARED / "traces"
    if traces.is_dir():
        bench = Recording("traces/bench", traces / "bench/perf.data", traces / "bench/symfs")
        compare_with_perf(backtrail, bench, 35, size_in=scratch)
        tenfold = generate_bench(scratch / "tenfold", 20000, "ts=2000")
        compare_sizes(backtrail, bench, Recording("", tenfold.perf_data, tenfold.symfs))
        shutil.rmtree(tenfold.directory)
        dense = generate_bench(scratch / "dense", 2000, "ts=7")
        compare_with_perf(backtrail, Recording("the same with dense timestamps", dense.perf_data, dense.symfs), 25)
        print("bugfix-exact-match")
        backtrail.import_(traces / "public/etmv4/bugfix-exact-match")
        decode_alone(backtrail)
    else:
        print("traces/bench and bugfix-exact-match are skipped: they are not in ../shared/traces")
    compare_with_perf(backtrail, record_sqlite(scratch), 25)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
