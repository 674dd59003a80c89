"""Building Go programs. BACKTRAIL_TEST_GO names another release's `go` to test with."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.programs import TOP

GO = os.environ.get("BACKTRAIL_TEST_GO", "go")
needs_go = pytest.mark.skipif(not shutil.which(GO), reason="there is no Go")
GOROUTINES = TOP / "tests/workloads/daemon/goroutines.go"
STRIPPED = "-ldflags=-s -w"


def build_go(source: Path, program: Path, *flags: str, **environment: str) -> Path:
    subprocess.run([GO, "build", *flags, "-o", program, source], check=True,
                   env={**os.environ, "GOCACHE": str(TOP / "build/go-cache"), "CGO_ENABLED": "0", **environment})
    return program


def line_of(source: Path, text: str) -> int:
    (number,) = (number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line)
    return number
