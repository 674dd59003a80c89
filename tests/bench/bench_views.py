"""The views against perf, and against the size of a session and of a store. CPU time, the best of several runs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench.bench_decode import generate_bench, measure, row
from support.programs import SHARED, Argument, Backtrail, build

BENCH = SHARED / "traces/bench"
RUNS, SESSIONS = 15, 1000
USUAL, TENFOLD, HUNDREDFOLD = 1, 2, 3
VIEWS = [["tail"], ["top"], ["stack"], ["latency", "handle_request"], ["latency", "handle_request", "--explain"]]


def seconds(command: list[str], environment: dict[str, str], runs: int = RUNS) -> float:
    def once() -> float:
        child = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        return usage.ru_utime + usage.ru_stime

    return min(once() for _ in range(runs))


def answer(backtrail: Backtrail, *arguments: Argument) -> float:
    return seconds(backtrail.command(*arguments), backtrail.environment)


def ms(duration: float) -> str:
    return f"{duration * 1000:.1f} ms"


def compare_with_perf(backtrail: Backtrail) -> None:
    peer = seconds(["perf", "script", "-i", f"{BENCH}/perf.data", "--symfs", f"{BENCH}/symfs", "--itrace=b"],
                   backtrail.environment, runs=1)
    for view, *rest in VIEWS:
        ours = answer(backtrail, view, USUAL, *rest)
        row(" ".join([view, *rest[1:], "/ perf script"]), ms(ours), f"{peer:.2f} s", peer / ours, "200")


def compare_sizes(backtrail: Backtrail) -> None:
    for view in ("tail", "stack"):
        small, large = (answer(backtrail, view, session) for session in (USUAL, TENFOLD))
        row(f"{view}, ten times the session", ms(large), ms(small), large / small, "at most 2")
    for view, *rest in (["latency", "rare_path"], ["tree", "--depth", "3"]):
        small, large = (answer(backtrail, view, session, *rest) for session in (USUAL, HUNDREDFOLD))
        row(f"{view} {' '.join(rest)}, 100 times the session", ms(large), ms(small), large / small, "at most 10")


def compare_export_memory(backtrail: Backtrail, scratch: Path) -> None:
    for name in ("html", "perfetto", "folded", "ndjson", "sqlite"):
        output = f"{scratch}/export" if name == "sqlite" else os.devnull
        small, large = (measure([*backtrail.command("export", session, "--format", name, "-o", output)],
                                backtrail.environment) for session in (USUAL, TENFOLD))
        row(f"{name} ({small.cpu:.1f} s), ten times: peak memory", f"{large.peak_mib:.0f} MiB",
            f"{small.peak_mib:.0f} MiB", large.peak_mib / small.peak_mib, "bounded")
    (scratch / "export").unlink()


def compare_with_opening(backtrail: Backtrail, scratch: Path) -> None:
    """The sessions are links to one, so that both sides find them in memory."""
    many = Backtrail(backtrail.programs, scratch / "many")
    many.store.mkdir()
    for session in range(1, SESSIONS + 1):
        for suffix in ("raw", "db"):
            os.link(backtrail.store / f"{USUAL}.{suffix}", many.store / f"{session}.{suffix}")
    (scratch / "open.sql").write_text("".join(f".open file:{path}?immutable=1\nSELECT id FROM session;\n"
                                              for path in many.store.glob("*.db")))
    peer = seconds(["sqlite3", "-bail", ":memory:", f".read {scratch}/open.sql"], many.environment)
    for function, found in (("rare_path", SESSIONS), ("never_path", 0)):
        assert len(many.json("list", "--function", function)) == found
        ours = answer(many, "list", "--function", function)
        row(f"list --function, {found} found / opening them", ms(ours), ms(peer), ours / peer, "at most 3")


def main(scratch: Path) -> None:
    backtrail = Backtrail(build("native"), scratch / "store")
    backtrail.import_(BENCH / "perf.data", "--symfs", BENCH / "symfs")
    for times in 10, 100:
        larger = generate_bench(scratch / "larger", 2000 * times, "ts=2000")
        backtrail.import_(larger.perf_data, "--symfs", larger.symfs)
        shutil.rmtree(larger.directory)
    usual, large = (backtrail.value(session, "SELECT sum(calls) FROM threads") for session in (USUAL, TENFOLD))
    print(f"Views of traces/bench: {usual:,} calls; ten times that: {large:,}")
    compare_with_perf(backtrail)
    compare_sizes(backtrail)
    compare_with_opening(backtrail, scratch)
    compare_export_memory(backtrail, scratch)


if __name__ == "__main__":
    if BENCH.is_dir():
        with tempfile.TemporaryDirectory() as directory:
            main(Path(directory))
    else:
        print("The views are skipped: traces/bench is not in ../shared")
