"""Sampling while the kernel denies it memory or rings, and after."""

import subprocess

import pytest

from support.daemon import eventually
from support.programs import TOP

SLOW, FAST = {"mode": "sampled", "frequency": 50}, {"mode": "sampled", "frequency": 200}


@pytest.fixture
def shortages(daemon, open_path):
    """The directory whose files tell shortage.c what to deny the daemon."""
    library = open_path / "shortage.so"
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", TOP / "tests/faults/shortage.c", "-o", library], check=True)
    options = daemon.backtrail.environment.get("ASAN_OPTIONS", "")
    daemon.wrapper = ("env", f"SHORTAGES={open_path}", f"LD_PRELOAD={library}",
                      f"ASAN_OPTIONS={options}:verify_asan_link_order=0")
    return open_path


def test_a_cpu_whose_ring_could_not_be_had_is_tried_again(daemon, shortages):
    daemon.start(capture=SLOW)
    (shortages / "rings").touch()
    daemon.reload(capture=FAST)
    assert daemon.status()["state"] == "failed"
    (shortages / "rings").unlink()
    eventually(lambda: daemon.status()["reason"] is None, timeout=30)
    assert daemon.status()["recording"]


def test_a_reload_without_memory_keeps_the_capture_that_works(daemon, shortages):
    daemon.start(capture=SLOW)
    (shortages / "memory").touch()
    daemon.reload(capture=FAST)
    status = daemon.status()
    assert (status["recording"], status["frequency"]) == (True, 50)
    assert "Cannot allocate memory" in status["config"]["error"] and "Cannot allocate memory" in daemon.log
    (shortages / "memory").unlink()
    daemon.reload(capture=FAST)
    status = daemon.status()
    assert (status["recording"], status["frequency"], status["config"]["error"]) == (True, 200, None)


def test_a_start_without_memory_is_made_good_by_reloading_the_same_file(daemon, shortages):
    (shortages / "memory").touch()
    daemon.start(capture=SLOW)
    assert "Cannot allocate memory" in daemon.status()["reason"]
    (shortages / "memory").unlink()
    daemon.reload(capture=SLOW)
    assert daemon.status()["recording"]
