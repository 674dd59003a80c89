"""The scanner against OpenCSD's packet processor, packet for packet."""

import subprocess
from struct import unpack_from

import pytest

from support.generated import random_trace
from support.scanner import scanned_share
from support.scene import load_recorded

# The others have what Linux makes no A64 unit emit, or are damaged.
FROM_LINUX = {"bench", "bugfix-exact-match", "csal-juno", "juno_r1_1", "pixel4a-self", "pixel5-kernel"}


def test_every_public_trace(traces, backtrail, build_kind):
    cases = [*traces.glob("public/et*/*"), *traces.glob("public/perf/*/perf.data"), traces / "bench/perf.data"]
    shares = {(case if case.is_dir() else case.parent).name:
              scanned_share(backtrail.store / f"{backtrail.import_(case)}.raw", build_kind) for case in cases}
    assert {name: shares[name] for name in FROM_LINUX} == dict.fromkeys(FROM_LINUX, 1)
    assert shares["ete_spec_1"] == shares["armv8_1m_branches"] == 0


def test_a_recording_from_the_board(backtrail, build_kind):
    load_recorded(backtrail)
    assert scanned_share(backtrail.store / "1.raw", build_kind) == 1


@pytest.mark.parametrize("engine", ["fast", "opencsd"])
def test_a_crash_in_our_own_code_is_not_blamed_on_opencsd(backtrail, tmp_path, engine):
    """A new block's function is found by this hash of its offset, also when OpenCSD calls back."""
    program = random_trace(1, 300)
    elf = (program.symfs / "program").read_bytes()
    entry, segments = unpack_from("<2Q", elf, 24)
    offset = entry - unpack_from("<Q", elf, segments + 16)[0]
    (tmp_path / "crash.c").write_text("int raise(int); unsigned g_int64_hash(const long *key)"
                                      f"{{ return *key == {offset} ? raise(11) : *key; }}")
    subprocess.run(["gcc", "-shared", "-fPIC", "crash.c", "-o", "crash.so"], cwd=tmp_path, check=True)
    environment = dict(backtrail.environment, LD_PRELOAD=str(tmp_path / "crash.so"),
                       ASAN_OPTIONS="verify_asan_link_order=0")
    backtrail.run("import", program.perf_data, "--symfs", program.symfs, "--engine", engine, env=environment)
    gaps, shown = backtrail.sql(1, "SELECT DISTINCT reason FROM gaps"), backtrail.run("show", 1).stdout
    backtrail.run("delete", 1)
    assert gaps == [{"reason": "internal-error"}] and "Backtrail's own code" in shown
