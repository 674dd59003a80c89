"""Python, Node and OpenJDK, each started before the daemon, with and without their perf maps.

Debian 12's Python is too old. $BACKTRAIL_TEST_PYTHON names one of 3.12 or later, such as conda-forge's.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.daemon import eventually
from support.programs import TOP

pytestmark = pytest.mark.long

WORKLOADS = TOP / "tests/workloads/names"
PYTHON = os.environ.get("BACKTRAIL_TEST_PYTHON", "python3.12")
# The program, the switches that `show` must give, and the planted function.
RUNTIMES = {
    "Python": ([PYTHON, WORKLOADS / "slow.py"], ["-X", "perf"], "py::planted_slow"),
    "JavaScript": (["node", WORKLOADS / "slow.js"], ["--perf-basic-prof", "--interpreted-frames-native-stack"],
                   "plantedSlow"),
    "Java": (["java", "Slow"], ["-XX:+PreserveFramePointer"], "Slow.plantedSlow"),
}


@contextmanager
def serving(language, switches, directory):
    (program, *arguments), _, _ = RUNTIMES[language]
    if not shutil.which(program) or subprocess.run([program, "--version"], capture_output=True).returncode:
        pytest.skip(f"there is no {program}")
    if language == "Java":
        subprocess.run(["javac", "-d", directory, WORKLOADS / "Slow.java"], check=True)
    with subprocess.Popen([program, *switches, *arguments], cwd=directory, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()
            Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)


def await_requests(process, count):
    assert all(process.stdout.readline() for _ in range(count))


@pytest.mark.parametrize("has_names", [True, False], ids=["with names", "without"])
@pytest.mark.parametrize("language", RUNTIMES)
def test_show_names_the_slow_function_or_the_switch(daemon, tmp_path, language, has_names):
    _, switches, planted = RUNTIMES[language]
    with serving(language, switches if has_names else [], tmp_path) as process:
        await_requests(process, 5)
        if language == "Java" and has_names:
            subprocess.run(["jcmd", str(process.pid), "Compiler.perfmap"], check=True)
        daemon.start(capture={"mode": "sampled"}, history={"image_quota": "1G", "max_image_size": "4M"})
        eventually(lambda: not daemon.status()["history"]["images_pending"])
        os.set_blocking(process.stdout.fileno(), False)
        process.stdout.read()
        os.set_blocking(process.stdout.fileno(), True)
        await_requests(process, 5)
        session = daemon.trigger("--pid", str(process.pid))
    shown = " ".join(daemon.backtrail.run("show", session).stdout.split())
    print(daemon.backtrail.run("show", session).stdout)
    lacking = [row["language"] for row in daemon.backtrail.json("show", session)["missing_names"] if "language" in row]

    assert lacking == ([] if has_names else [language])
    assert (planted in shown) == has_names
    assert has_names or f"{language} functions have no names" in shown and " ".join(switches) in shown
    if has_names and language == "Python":
        assert "py::handle_request" in shown, "the stack ends at the first trampoline"
