"""Runs each C unit test program."""

import os
import subprocess
from pathlib import Path

import pytest

from support.programs import build

NAMES = sorted(path.stem for path in Path(__file__).parent.glob("*.c"))


@pytest.mark.parametrize("name", NAMES)
def test_unit(build_kind, name, tmp_path):
    program = build(build_kind, "unit-tests") / "tests/unit" / name
    done = subprocess.run([program], cwd=tmp_path, env=dict(os.environ, G_SLICE="always-malloc", TMPDIR=str(tmp_path)),
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", timeout=300)
    assert done.returncode == 0 and "\nok " in done.stdout, done.stdout
