"""Runs each C unit test program."""

import os
import subprocess
from pathlib import Path

import pytest

from support.programs import build

NAMES = sorted(path.stem for path in Path(__file__).parent.glob("*.c"))


# The live tracker's test floods the machine with records, which other tests' daemons may then lose.
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.long) if name == "history_tracker" else name
                                  for name in NAMES])
def test_unit(build_kind, backtrail, name, tmp_path):
    program = build(build_kind, "unit-tests") / "tests/unit" / name
    environment = {key: value for key, value in backtrail.environment.items() if not key.startswith("BACKTRAIL_")}
    if name == "store":
        # Only the slow unwinder sees far enough into GLib for leaks.supp.
        environment["ASAN_OPTIONS"] += ":fast_unwind_on_malloc=0"
    # The live tracker's tests can tell when another process's flood has cost them records.
    for _ in range(10):
        done = subprocess.run([program], cwd=tmp_path, env=dict(environment, TMPDIR=str(tmp_path)), text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", timeout=300)
        if done.returncode != os.EX_TEMPFAIL:
            break
    assert done.returncode == 0 and "\nok " in done.stdout, done.stdout
