"""The comparison of the scanner with OpenCSD's packet processor."""

import subprocess
from pathlib import Path

from support.programs import build


def scanned_share(raw: Path, kind: str = "native") -> float:
    """Fails if any packet of a session differs. Returns how much of its trace was not left to OpenCSD."""
    program = build(kind, "unit-tests") / "tests/support/compare_scanner"
    scanned, total = map(int, subprocess.run([program, raw], check=True, stdout=subprocess.PIPE).stdout.split())
    return scanned / max(total, 1)
