"""Importing SPE against perf. Times are CPU seconds, the best of several runs."""

import random
import subprocess
import tempfile
from pathlib import Path
from struct import pack

from bench_decode import Recording, best, compare_sizes, import_cost, measure, row

from support.programs import TOP, Backtrail, build
from support.spe import FIRST_TICK, WORKLOAD, Operation, SpeRecording

RECORDS, PER_BUFFER = 500_000, 50_000
CODE, DATA = 0x400800, 0x7000_0000


def write_recording(path: Path, program: Path, count: int) -> Recording:
    """Records of 64 bytes, at 20,000 places of a static program, with data in 64 MiB."""
    chance, recording = random.Random(1), SpeRecording()
    recording.program(program)
    recording.data_map(DATA, 1 << 26, "//anon")
    kinds = ["other", "other", "load", "load", "store", "branch"]
    places = [(CODE + 4 * chance.randrange(60000), chance.choice(kinds)) for _ in range(20000)]
    heads = []
    for _ in range(PER_BUFFER):
        pc, kind = places[int(len(places) * chance.random() ** 3)]
        operand = pc + 64 if kind == "branch" else DATA + chance.randrange(1 << 26)
        heads.append(Operation(pc, kind, operand, 0x16, chance.randrange(5, 300)).encode()[:-1].ljust(55, b"\0"))
    for first in range(0, count, PER_BUFFER):
        recording.run(b"".join(head + pack("<BQ", 0x71, FIRST_TICK + 1000 * (first + number))
                               for number, head in enumerate(heads)), 64 * first, flags=0)
    path.write_bytes(recording.as_file())
    return Recording("", path, program.parent)


def main(scratch: Path) -> None:
    backtrail, program = Backtrail(build("native"), scratch / "store"), scratch / "program"
    subprocess.run(["aarch64-linux-gnu-gcc", "-O1", "-g", "-static", f"-I{TOP}", WORKLOAD, "-o", program], check=True)
    usual, tenfold = (write_recording(scratch / f"{count}.data", program, count) for count in (RECORDS, 10 * RECORDS))
    perf = ["perf", "script", "-i", str(usual.path), "--symfs", str(scratch), "--itrace=i1i"]
    ours, peer = import_cost(backtrail, usual), best(lambda: measure([*perf]), 3)
    listed = subprocess.run(perf, capture_output=True, check=True).stdout.count(b"\n")
    assert backtrail.value("last", "SELECT count(*) FROM operations") == RECORDS <= listed, listed
    print(f"{RECORDS:,} records of SPE")
    row("import / perf script --itrace=i1i", f"{ours.cpu:.3f} s", f"{peer.cpu:.2f} s", peer.cpu / ours.cpu, "5")
    compare_sizes(backtrail, usual, tenfold)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
