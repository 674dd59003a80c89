"""The programs with tests/faults/inject.c preloaded, so that one step of their work fails or waits."""

import ctypes
import mmap
import shutil
import subprocess
from pathlib import Path
from typing import Optional

from support.daemon import Daemon
from support.programs import TOP

CHANGE, OPEN, ALLOCATION = 1, 2, 4
DAEMON, WORKER, CLIENT = 1, 2, 4
NEW_SITE, NEVER = -1, 1 << 30


def preload(daemon: Daemon, source: str, *variables: str) -> None:
    """Have the daemon start with a library from tests/faults, and these NAME=VALUE."""
    library = daemon.backtrail.store.with_name(source).with_suffix(".so")
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", TOP / "tests/faults" / source, "-o", library], check=True)
    options = daemon.backtrail.environment.get("ASAN_OPTIONS", "")
    daemon.wrapper = ("env", *variables, f"LD_PRELOAD={library}", f"ASAN_OPTIONS={options}:verify_asan_link_order=0")


class Plan(ctypes.Structure):
    _fields_ = [*((name, ctypes.c_int) for name in "kinds programs hold skip depth steps claimed hit_pid".split()),
                ("hit", ctypes.c_char * 256), ("sites", ctypes.c_uint64 * 16384)]


class Injector:
    """`programs` is a directory to use in place of the build's. The worker's user must be able to reach it."""

    def __init__(self, build: Path, programs: Path):
        self.programs = programs
        programs.mkdir(mode=0o755)
        library, plan = programs / "inject.so", programs / "plan"
        subprocess.run(["gcc", "-O1", "-shared", "-fPIC", TOP / "tests/faults/inject.c", "-o", library], check=True)
        plan.write_bytes(bytes(ctypes.sizeof(Plan)))
        plan.chmod(0o666)
        with plan.open("r+b") as file:
            self.plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
        self.preload(build, f"{library}", plan)

    def preload(self, build: Path, library: str, plan: Path) -> None:
        """By scripts, since the daemon passes no environment to its worker, which it looks for beside itself."""
        if build.name == "sanitize":
            runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout
            library = f"{runtime.strip()}:{library}"
        for name in ("backtrail", "backtraild", "backtrail-worker"):
            shutil.copy(build / name, self.programs / f"real-{name}")
            (self.programs / name).write_text(
                f'#!/bin/sh\nFAULT_PLAN={plan} LD_PRELOAD={library} exec {self.programs}/real-{name} "$@"\n')
            (self.programs / name).chmod(0o755)

    def arm(self, kinds: int, programs: int, skip: int, hold: bool = False, depth: int = 6) -> None:
        plan = self.plan
        plan.kinds = 0
        plan.programs, plan.skip, plan.hold, plan.depth = programs, skip, hold, depth
        plan.steps = plan.claimed = plan.hit_pid = 0
        plan.kinds = kinds

    def disarm(self) -> None:
        """Also lets a held step go on."""
        self.plan.kinds = self.plan.hold = 0

    @property
    def hit_pid(self) -> Optional[int]:
        return int(self.plan.hit_pid) or None

    def where(self) -> str:
        """The step that was hit, with the functions that led to it."""
        if not self.hit_pid:
            return "no step"
        program, call, *addresses = self.plan.hit.decode().split()
        lines = subprocess.run(["addr2line", "-fipse", self.programs / program, *addresses], capture_output=True,
                               text=True).stdout.splitlines()
        return f"{call} in " + ", ".join(line.strip() for line in lines)
