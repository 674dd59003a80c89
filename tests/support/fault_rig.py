"""A store, a daemon and three jobs on them, with an injector in all of their programs."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, Iterator

import pytest

from support import store_audit
from support.daemon import Daemon, eventually_empty, may_trace
from support.generated import random_trace
from support.injector import CLIENT, DAEMON, WORKER, Injector
from support.programs import Argument, Backtrail

JOBS = {"trigger": DAEMON | WORKER, "import": WORKER, "delete": CLIENT}
# Retention leaves only the newest and the kept, so each trigger also deletes.
SETTINGS: dict[str, Any] = {"capture": {"mode": "sampled", "kernel": False, "memory": "1M"},
                            "store": {"max_size": "1K", "keep_free": 0}}
CALLS = "SELECT name, calls, self_instructions FROM functions ORDER BY 1, 2, 3"


class Rig:
    def __init__(self, programs: Path, directory: Path, service: Path):
        self.injector = Injector(programs, directory / "programs")
        self.store, self.service = directory / "store", service
        self.backtrail = Backtrail(self.injector.programs, self.store)
        self.daemon = Daemon(self.backtrail)
        self.trace = random_trace(1, 20)
        self.import_arguments: list[Argument] = ["import", self.trace.perf_data, "--symfs", self.trace.symfs]
        self.kept = int(self.backtrail.run(*self.import_arguments).stdout)
        self.backtrail.run("keep", self.kept)
        self.calls = self.calls_of(self.kept)
        self.variants = 0

    def calls_of(self, session: int) -> list[Any]:
        return store_audit.query(self.store / f"{session}.db", CALLS)

    def begin(self, *arguments: Argument) -> "subprocess.Popen[str]":
        return subprocess.Popen(self.backtrail.command(*arguments), env=self.backtrail.environment, text=True,
                                errors="replace", stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def new_build_of(self, program: Path, copy: Path) -> Path:
        """The same code in a file that the store has not got."""
        self.variants += 1
        copy.parent.mkdir(exist_ok=True)
        copy.unlink(missing_ok=True)
        copy.write_bytes(program.read_bytes() + str(self.variants).encode())
        copy.chmod(0o755)
        return copy

    def new_import(self) -> list[Argument]:
        symfs = self.new_build_of(self.trace.symfs / "program", self.store.parent / "symfs/program").parent
        return [*self.import_arguments[:-1], symfs, "--threads", 2]

    def prepare(self, job: str) -> list[Argument]:
        """Do all that comes before the job, and return its arguments."""
        if job == "trigger":
            if not self.daemon.process:
                self.daemon.start(**SETTINGS)
            self.daemon.reload(**SETTINGS, history={"image_quota": "8M", "max_image_size": "100K", "max_jit_size": 0})
            return ["trigger", "--wait"]
        self.daemon.stop()
        if job == "import":
            return self.new_import()
        return ["delete", int(self.backtrail.run(*self.new_import()).stdout)]

    def run_new_program(self) -> None:
        subprocess.run([self.new_build_of(self.service, self.service.with_suffix(".new")), "request", "5"],
                       env=self.backtrail.environment, stdout=subprocess.DEVNULL, check=True)

    def assert_safe(self, printed: str) -> None:
        """Every session is whole, and the kept one and that whose id was printed are there."""
        store_audit.assert_all_whole(self.store)
        assert {self.kept, *map(int, printed.split())} <= set(store_audit.sessions_in(self.store))
        assert self.calls_of(self.kept) == self.calls

    def assert_recovers(self) -> None:
        """A new daemon, which copies no files of its own, decodes everything and clears up."""
        self.daemon.stop()
        self.daemon.start(**SETTINGS)
        vdso = self.vdso_names()
        eventually_empty(lambda: [*store_audit.undecoded_in(self.store),
                                  *set(store_audit.litter_in(self.store)) - vdso])
        assert self.daemon.status()["recording"]

    @staticmethod
    def vdso_names() -> set[str]:
        """The daemon keeps a copy of the vdso whatever its quota."""
        with open("/proc/self/maps") as maps, open("/proc/self/mem", "rb") as memory:
            start, end = (int(bound, 16) for line in maps if "[vdso]" in line for bound in line.split()[0].split("-"))
            return {f"images/{store_audit.name_of(os.pread(memory.fileno(), end - start, start))}"}


@pytest.fixture
def rig(programs: Path, open_path: Path, built_service: Path) -> Iterator[Rig]:
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    rig = Rig(programs, open_path, Path(shutil.copy(built_service, open_path)))
    yield rig
    rig.injector.disarm()
    rig.daemon.stop()
