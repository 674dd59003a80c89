"""Many CPUs: the cost of each byte, the memory, and how soon the triggering thread has its answer."""

import subprocess
import tempfile
import time
from pathlib import Path

from bench.bench_decode import Recording, generate_bench, import_cost, row
from support.generated import Generated
from support.many_streams import first_bytes, make_saved, write_recording
from support.programs import SHARED, Backtrail, build

FEW, MANY, RING = 12, 192, 4 << 20


def recording_of(workload: Generated, cpus: int) -> Recording:
    trace = first_bytes(workload.trace.read_bytes(), RING)
    path = write_recording(workload.directory / "cpus.data", trace, workload.symfs / "program", cpus)
    return Recording("", path, workload.symfs)


def compare_streams(backtrail: Backtrail, workload: Generated) -> None:
    few, many = (import_cost(backtrail, recording_of(workload, cpus), runs=2) for cpus in (FEW, MANY))
    row(f"{MANY} streams / {FEW}, time for each MiB", f"{many.cpu / MANY * 250:.1f} ms",
        f"{few.cpu / FEW * 250:.1f} ms",
        many.cpu / MANY / (few.cpu / FEW), "at most 1.1")
    row(f"{MANY} streams / {FEW}, peak memory", f"{many.peak_mib:.0f} MiB", f"{few.peak_mib:.0f} MiB",
        many.peak_mib / few.peak_mib, "at most 128 MiB")


def time_first_answer(backtrail: Backtrail) -> None:
    session = backtrail.value("last", "SELECT id FROM session")
    make_saved(backtrail, session, MANY // 2)
    start = time.perf_counter()
    with subprocess.Popen(backtrail.command("decode", session), env=backtrail.environment, stdout=subprocess.DEVNULL):
        while not any((backtrail.store / f"{session}.{suffix}").exists() for suffix in ("early", "db")):
            time.sleep(0.005)
        assert all("handle_request" in backtrail.run(view, session).stdout for view in ("show", "stack", "tail"))
        first = time.perf_counter() - start
    whole = time.perf_counter() - start
    row("show, stack and tail / decoding all (wall)", f"{first:.2f} s", f"{whole:.1f} s", first / whole, "at most 0.1")


def main(scratch: Path) -> None:
    backtrail = Backtrail(build("native"), scratch / "store")
    print("Full rings of 4 MiB, each with the workload of traces/bench")
    compare_streams(backtrail, generate_bench(scratch / "workload", 800, "ts=2000"))
    time_first_answer(backtrail)


if __name__ == "__main__":
    if (SHARED / "traces/bench").is_dir():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("The streams are skipped: traces/bench is not in ../shared")
