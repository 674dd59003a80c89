"""Usage: PYTHONPATH=CHECKOUT/tests python3 tests/formats/make_fixture.py VERSION imported|recorded

Writes a store and bundles beside this file, as the programs of CHECKOUT write them: VERSION.tar.zst of an import,
or VERSION.recorded.tar.zst of a traced and a sampled session from the board, with what those programs say of them.
Make both when a format gets a new version. The fixtures of released versions never change.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from support.board import Board
from support.generated import compile_static, generate
from support.programs import Backtrail, build

HERE = Path(__file__).resolve().parent
WORKLOAD = HERE.parent / "workloads/fixture.c"
SMALL = "-O0", "-nostdlib", "-Wl,-z,max-page-size=4096"
# Only the program runs on CPU 1, and the kernel is left out, so that the sessions need no other image.
RECORDING = """
taskset -p 1 $$
session=0
for mode in auto sampled; do
    start_daemon "capture: {mode: $mode, cpus: [1], kernel: false, memory: 4M, frequency: 997}
history: {max_image_size: 8K}
triggers: {name: crash, signal: SIGSEGV}"
    ./recorded || await_session $((session += 1))
    stop_daemon
done
"""
QUESTIONS = [["top"], ["tree"], ["tail"], ["maps"], ["sql", "SELECT * FROM samples"], ["sql", "SELECT * FROM triggers"],
             ["sql", "SELECT * FROM streams"], ["sql", "SELECT * FROM gaps"]]


def pack(name: str, directory: Path, *files: str) -> None:
    subprocess.run(["tar", "-c", "--zstd", "--numeric-owner", "-f", HERE / name, "-C", directory, *files], check=True)


def make_imported(version: str, scratch: Path) -> None:
    compile_static([HERE / "program.c"], scratch / "symfs/program", *SMALL)
    generate(scratch, options="ts=50")
    backtrail = Backtrail(build("native"), scratch / "store")
    backtrail.run("import", "perf.data", "--symfs", "symfs", cwd=scratch)
    backtrail.run("keep", 1)
    backtrail.run("export", 1, "--format", "bundle", "-o", scratch / "bundle")
    pack(f"{version}.tar.zst", scratch, "store", "bundle", "trace.ete.truth")


def make_recorded(version: str, scratch: Path) -> None:
    board = Board(scratch)
    board.compile("recorded", WORKLOAD, "-static", *SMALL, f"-ffile-prefix-map={WORKLOAD.parent}=.")
    board.run(RECORDING, "--sink", "trbe")
    answers = {}
    for session, name in enumerate(("traced", "sampled"), 1):
        answers[name] = [(view, arguments, board.backtrail.json(view, session, *arguments))
                         for view, *arguments in QUESTIONS]
        board.backtrail.run("export", session, "--format", "bundle", "-o", scratch / name)
    (scratch / "answers").write_text(json.dumps(answers))
    pack(f"{version}.recorded.tar.zst", scratch, "store", "traced", "sampled", "answers")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"imported": make_imported, "recorded": make_recorded}[sys.argv[2]](sys.argv[1], Path(temporary))
