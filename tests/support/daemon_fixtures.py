"""Fixtures for native tests of the daemon."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

import pytest

from support.daemon import Daemon, may_trace
from support.programs import TOP, Argument, Backtrail

WORKLOADS = TOP / "tests/workloads/daemon"


def compile_workload(source: str, program: Path, *flags: Argument) -> Path:
    subprocess.run(["g++" if source.endswith(".cc") else "gcc", "-O2", "-g", "-pthread", f"-I{TOP}", WORKLOADS / source,
                    "-o", program, *map(str, flags)], check=True)
    return program


def open_directory() -> Iterator[Path]:
    """A directory that other users can reach, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="backtrail-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


open_path = pytest.fixture(open_directory, name="open_path")


@pytest.fixture(scope="module")
def module_open_path(build_kind: str) -> Iterator[Path]:
    yield from open_directory()


@pytest.fixture
def daemon(programs: Path, open_path: Path) -> Iterator[Daemon]:
    """A daemon that is not yet started."""
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    daemon = Daemon(Backtrail(programs, open_path / "store"))
    yield daemon
    daemon.stop()


@pytest.fixture(scope="session")
def built_service(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_workload("service.c", tmp_path_factory.mktemp("service") / "service")


@pytest.fixture
def service(built_service: Path, open_path: Path) -> Path:
    """service.c under a name of its own, so that rules can leave out the rest of the machine."""
    return Path(shutil.copy(built_service, open_path / f"s{open_path.name[-8:]}"))
