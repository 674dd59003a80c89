"""What the project is shipped as, and the job that every installation has to do."""

import re
import subprocess
from pathlib import Path

from support.programs import TOP, build

VERSION = re.findall(r"AC_INIT\(\[backtrail\], \[(.*?)\]", (TOP / "configure.ac").read_text())[0]
OWN = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()

# For bash, with the programs in PATH, ./busy at hand, and $config where the daemon reads it.
# A loaded machine may not have sampled the program by the first trigger.
MAIN_JOB = """
echo '{capture: {mode: sampled}, history: {max_image_size: 4M}, store: {keep_free: 0}, triggers: []}' >"$config"
backtraild 2>daemon.log &
daemon=$!
./busy count 1000000000 &
busy=$!
trap 'kill $busy $daemon; wait; cat daemon.log >&2' EXIT
until backtrail status >/dev/null 2>&1; do kill -0 $daemon; sleep 0.1; done
for _ in $(seq 30); do
    sleep 1
    backtrail trigger --wait >&2
    if backtrail tail last --pid $busy | grep -w leaf; then exit 0; fi
done
exit 1
"""


def tarball() -> Path:
    return build("native", "dist") / f"backtrail-{VERSION}.tar.gz"


def compile_busy(directory: Path) -> None:
    subprocess.run(["gcc", "-O2", "-g", "-fno-omit-frame-pointer", "-pthread", TOP / "tests/workloads/sampled/busy.c",
                    "-o", directory / "busy"], check=True)
