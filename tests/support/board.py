"""Running the three programs on the virtual board, and looking at what they did from outside.

A boot takes seconds, so a module-scoped fixture runs one script, and many tests read its results:

    board = Board(directory)
    board.compile("calls", TOP / "tests/board/workloads/calls.c", "-static")
    board.run('''
        start_daemon 'capture: {memory: 4M}'
        ./calls
        step first backtrail trigger --wait
        stop_daemon
    ''', "--sink", "trbe")
    board.backtrail.sql(board.session("first"), "SELECT ...")

The script's functions are in board.sh. Its working directory is a copy of board.files.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from support.programs import TOP, Argument, Backtrail, build

KERNEL_COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|Call trace:|cut here|cma: .*failed")


class Board:
    """One boot."""

    def __init__(self, directory: Path):
        self.share = directory
        self.files, self.results, self.truth = directory / "files", directory / "results", directory / "truth"
        self.files.mkdir(parents=True)
        self.results.mkdir()

    def compile(self, name: str, source: Path, *flags: Argument) -> Path:
        """Cross-compile C or C++ into the guest's working directory."""
        compiler = "aarch64-linux-gnu-g++" if source.suffix == ".cc" else "aarch64-linux-gnu-gcc"
        subprocess.run([compiler, "-O1", "-g", "-fno-optimize-sibling-calls", "-pthread", f"-I{TOP}", source,
                        "-o", self.files / name, *map(str, flags)], check=True)
        return self.files / name

    def command(self, script: str, *options: Argument, timeout: int = 600, bare: bool = False) -> list[str]:
        """What runs a shell script under `set -e`, with these options of tests/board/run.

        A `bare` board does not have the programs. SPE slows the board, so only one with --spe-truth has it.
        """
        shutil.copy(Path(__file__).with_suffix(".sh"), self.share / "board.sh")
        (self.share / "script").write_text(f". /share/board.sh\n{script}\n")
        if "--kernel" in options:
            series = str(options[options.index("--kernel") + 1])
            subprocess.run([TOP / "tests/board/build", "--kernel", series], check=True)
        runner: list[Argument] = [TOP / "tests/board/run"] if bare else [TOP / "bootstrap", "board"]
        return list(map(str, [*runner, "--share", self.share, "--timeout", timeout, *options,
                              *([] if "--spe-truth" in options else ["--no-spe"]),
                              "--", "sh", "/share/script"]))

    def run(self, script: str, *options: Argument, timeout: int = 600, bare: bool = False) -> None:
        done = subprocess.run(self.command(script, *options, timeout=timeout, bare=bare), stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT, text=True, errors="replace")
        if os.environ.get("BOARD_VERBOSE"):
            print(done.stdout)
        assert done.returncode == 0, f"the script ended with {done.returncode}:\n{done.stdout}\n{self.daemon_log}"
        self.unpack_stores()

    def unpack_stores(self) -> None:
        for archive in self.results.glob("*.tar"):
            (self.share / archive.stem).mkdir()
            subprocess.run(["tar", "-x", "--no-same-owner", "--warning=no-timestamp", "-f", archive,
                            "-C", self.share / archive.stem], check=True)
            archive.unlink()

    def read(self, name: str) -> str:
        """A file that the script wrote in $results."""
        return (self.results / name).read_text(errors="surrogateescape")

    def status(self, step: str) -> int:
        return int(self.read(f"{step}.status"))

    def errors(self, step: str) -> str:
        return self.read(f"{step}.err")

    def output(self, step: str, status: int = 0) -> str:
        """What a step printed. Fails unless it exited with this status."""
        assert self.status(step) == status, f"{step} exited with {self.status(step)}:\n{self.errors(step)}"
        return self.read(f"{step}.out")

    def json(self, step: str, status: int = 0) -> Any:
        return json.loads(self.output(step, status))

    def session(self, step: str) -> int:
        """The id that a step printed."""
        return int(self.output(step))

    def store(self, name: str) -> Backtrail:
        """The native client, on a store that the script carried off with save_store."""
        return Backtrail(build("native"), self.share / name)

    @property
    def backtrail(self) -> Backtrail:
        """The same for the store as the script left it."""
        return self.store("store")

    @property
    def daemon_log(self) -> str:
        return self.read("daemon.log") if (self.results / "daemon.log").exists() else ""

    @property
    def kernel_complaints(self) -> list[str]:
        return [line for line in self.read("dmesg").splitlines() if KERNEL_COMPLAINT.search(line)]
