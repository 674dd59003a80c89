"""Each parser under libFuzzer, for FUZZ_SECONDS (default: 600); and a replay of the inputs that once broke one.

To keep an input that the fuzzer found, put it in inputs/TARGET/, named for what is wrong with it.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.fuzz_seeds import SEEDS
from support.programs import build

INPUTS = Path(__file__).parent / "inputs"


def make_corpus(target, directory):
    directory.mkdir()
    for number, seed in enumerate(SEEDS[target]()):
        (directory / f"seed-{number}").write_bytes(seed)
    for kept in INPUTS.glob(f"{target}/*"):
        shutil.copy(kept, directory)
    return directory


def run_target(target, command, environment):
    """In memory, since the targets sync what they write."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        return subprocess.run(command, cwd=directory, stderr=subprocess.PIPE, text=True, errors="replace",
                              env=dict(environment, FUZZ_TARGET=target, TMPDIR=directory, G_SLICE="always-malloc",
                                       G_DEBUG="fatal-warnings"))


@pytest.mark.parametrize("target", SEEDS)
def test_seeds_and_past_findings(build_kind, backtrail, tmp_path, target):
    inputs = sorted(make_corpus(target, tmp_path / "corpus").iterdir())
    replay = build(build_kind, "unit-tests") / "tests/fuzz/replay"
    done = run_target(target, ["prlimit", "--cpu=20", replay, *inputs], backtrail.environment)
    assert done.returncode == 0 and done.stderr.count("running ") == len(inputs) > 0, done.stderr


@pytest.mark.long
@pytest.mark.parametrize("target", SEEDS)
def test_fuzz(tmp_path, target):
    done = run_target(target, [build("fuzz", "tests/fuzz/fuzzer") / "tests/fuzz/fuzzer",
                               make_corpus(target, tmp_path / "corpus"), f"-artifact_prefix={tmp_path}/",
                               "-timeout=20", "-rss_limit_mb=1024", "-len_control=100",
                               "-detect_leaks=0",  # after each input, that is; they are still looked for at the end
                               f"-max_total_time={os.environ.get('FUZZ_SECONDS', 600)}"],
                      dict(os.environ, ASAN_OPTIONS="quarantine_size_mb=32:malloc_context_size=6"))
    print(*done.stderr.splitlines()[-80:], sep="\n")
    assert done.returncode == 0, f"the input is in {tmp_path}"


def test_trace_that_crashes_opencsd_is_a_gap(backtrail, tmp_path):
    names = "snapshot.ini", "cpu.ini", "ete.ini", "trace.ini", "trace.bin", "code.bin"
    for name, content in zip(names, (INPUTS / "snapshot-that-crashes-opencsd").read_bytes().split(b"\f")):
        (tmp_path / name).write_bytes(content)
    reasons = {row["reason"] for row in backtrail.sql(backtrail.import_(tmp_path), "SELECT reason FROM gaps")}
    survives = subprocess.run(["pkg-config", "--atleast-version=1.5", "libopencsd"]).returncode == 0
    assert reasons == ({"damaged", "unmapped"} if survives else {"decoder-failed"})
