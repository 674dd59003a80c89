"""Recording while the kernel denies it memory or rings, and after."""

import pytest

from support.board import Board
from support.daemon import eventually
from support.injector import preload
from support.programs import TOP

SLOW, FAST = {"mode": "sampled", "frequency": 50}, {"mode": "sampled", "frequency": 200}
WITHOUT_MEMORY = """
first='{capture: {mode: trace, memory: 1M}, triggers: [], history: {image_quota: 0}}'
second='{capture: {mode: trace, memory: 1M, kernel: false}, triggers: [], history: {image_quota: 0}}'
touch memory
SHORTAGES=$PWD LD_PRELOAD=$PWD/shortage.so start_daemon "$first"
step start backtrail status --json
rm memory
reload_daemon "$first"
step same-file backtrail status --json
touch memory
reload_daemon "$second"
step refused backtrail status --json
rm memory
reload_daemon "$second"
step taken backtrail status --json
"""


@pytest.fixture
def shortages(daemon, open_path):
    """The directory whose files tell shortage.c what to deny the daemon."""
    preload(daemon, "shortage.c", f"SHORTAGES={open_path}")
    return open_path


def test_a_cpu_whose_ring_could_not_be_had_is_tried_again(daemon, shortages):
    daemon.start(capture=SLOW)
    (shortages / "rings").touch()
    daemon.reload(capture=FAST)
    assert daemon.status()["state"] == "failed"
    (shortages / "rings").unlink()
    eventually(lambda: daemon.status()["reason"] is None, timeout=30)
    assert daemon.status()["recording"]


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    """Only trace has memory for a snapshot."""
    board = Board(tmp_path_factory.mktemp("shortages"))
    board.compile("shortage.so", TOP / "tests/faults/shortage.c", "-shared", "-fPIC")
    board.run(WITHOUT_MEMORY)
    return board


def test_a_start_without_memory_is_made_good_by_reloading_the_same_file(boot):
    assert "Cannot allocate memory" in boot.json("start", status=1)["reason"]
    assert boot.json("same-file")["recording"]


def test_a_reload_without_memory_keeps_the_capture_that_works(boot):
    refused, taken = boot.json("refused"), boot.json("taken")
    assert (refused["recording"], refused["kernel"]) == (True, True)
    assert "Cannot allocate memory" in refused["config"]["error"] and "Cannot allocate memory" in boot.daemon_log
    assert (taken["recording"], taken["kernel"], taken["config"]["error"]) == (True, False, None)
