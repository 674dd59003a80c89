"""Programs that crash, and what a session says of them."""

import re
import shutil
from pathlib import Path
from typing import Any, Callable

import pytest

from support.daemon import Daemon
from support.daemon_fixtures import compile_workload
from support.programs import Backtrail

CRASH_SIGNALS = ["segv", "bus", "ill", "fpe", "abrt", "trap", "sys"]
# Tests look at names, so the programs are copied; the defaults of support.daemon copy nothing.
WITH_IMAGES = {"history": {"max_image_size": "16M", "max_jit_size": 0}}
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


class Programs:
    """Copies of faults.c, under names that one pattern takes in and no other process has."""

    def __init__(self, built: Path, directory: Path):
        self.built, self.directory = built, directory
        self.prefix = re.sub(r"[\d_]", "x", directory.name[-6:])

    def __getitem__(self, name: str) -> Path:
        program = self.directory / f"{self.prefix}{name}"
        return program if program.exists() else Path(shutil.copy(self.built, program))

    def rule(self, **more: Any) -> dict[str, Any]:
        return {"name": "crash", "signal": CRASH_SIGNALS, "process": f"{self.prefix}*", "limit": "none", **more}


@pytest.fixture(scope="session")
def built_faults(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_workload("faults.c", tmp_path_factory.mktemp("faults") / "faults")


@pytest.fixture
def crashers(built_faults: Path, open_path: Path) -> Programs:
    return Programs(built_faults, open_path)


def stack(client: Backtrail, session: int) -> list[str]:
    """The functions of the stack that `show` gives, innermost first."""
    return [frame["function"] for frame in client.json("show", session)["stack"]]


def in_order(names: list[str], *wanted: str) -> bool:
    return [name for name in names if name in wanted] == list(wanted)


def seconds_later(reason: str) -> float:
    match = re.search(r"and ([\d.]+) (\w+) later", reason)
    assert match, reason
    return float(match[1]) * SECONDS[match[2]]


def sessions_of(daemon: Daemon, crash: Callable[[], object]) -> list[int]:
    """The sessions that something makes. A manual one after it shows that no more are to come."""
    before = set(daemon.sessions())
    crash()
    last = daemon.trigger()
    return [session for session in daemon.sessions() if session not in before and session != last]
