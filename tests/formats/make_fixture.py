"""Usage: PYTHONPATH=tests python3 tests/formats/make_fixture.py VERSION

Writes VERSION.tar.zst beside this file: a store and a bundle as this checkout writes them.
Run it when a format gets a new version. The fixtures of released versions never change.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.generated import compile_static, generate
from support.programs import Backtrail, build

HERE = Path(__file__).resolve().parent


def main(version: str, scratch: Path) -> None:
    compile_static([HERE / "program.c"], scratch / "symfs/program", "-O0", "-nostdlib", "-Wl,-z,max-page-size=4096")
    generate(scratch, options="ts=50")
    backtrail = Backtrail(build("native"), scratch / "store")
    backtrail.run("import", "perf.data", "--symfs", "symfs", cwd=scratch)
    backtrail.run("keep", 1)
    backtrail.run("export", 1, "--format", "bundle", "-o", scratch / "bundle")
    subprocess.run(["tar", "-c", "--zstd", "--numeric-owner", "-f", HERE / f"{version}.tar.zst", "-C", scratch,
                    "store", "bundle", "trace.ete.truth"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], Path(directory))
