"""What must not stop the saving of sessions, and how a delay shows."""

import concurrent.futures
import fcntl
import os
import re
import shutil
import time

import pytest

from support import store_audit
from support.daemon import eventually
from support.fault_rig import SETTINGS
from support.injector import CHANGE, CLIENT, DAEMON, NEW_SITE, OPEN, WORKER

CAPTURE = SETTINGS["capture"]


@pytest.mark.parametrize("what", ["its files", "itself"])
def test_the_store_is_removed(daemon, what):
    store = daemon.backtrail.store
    daemon.start(capture=CAPTURE)
    for expected in 1, 2, 3:
        assert daemon.trigger() == expected
        store_audit.assert_whole(store, expected)
        for path in store.iterdir() if what == "its files" else [store]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    eventually(lambda: (store / "last-id").exists() and not daemon.status()["store"]["sessions"], timeout=20)
    daemon.stop()
    daemon.start(capture=CAPTURE)
    assert daemon.trigger() == 4 and store.stat().st_mode & 0o007 == 0


def test_the_store_is_emptied_during_a_save(rig):
    rig.daemon.start(**SETTINGS)
    for step in range(1000):
        rig.injector.arm(CHANGE, DAEMON, step, hold=True)
        client = rig.begin("trigger", "--wait")
        eventually(lambda: rig.injector.hit_pid)
        if is_saving := "save_incident" in rig.injector.where():
            for path in rig.store.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        rig.injector.disarm()
        printed, complaint = client.communicate(timeout=120)
        assert client.returncode == 0, complaint
        if is_saving:
            break
    store_audit.assert_whole(rig.store, int(printed))


@pytest.mark.parametrize("verb, kinds, depth", [
    ("delete", CHANGE, 4), ("keep", CHANGE | OPEN, 1),
    *(pytest.param(verb, CHANGE | OPEN, 4, marks=pytest.mark.long) for verb in ("delete", "import", "decode"))])
def test_a_client_is_suspended_at_any_step(rig, verb, kinds, depth):
    """The daemon's worker is the same program as the client's, so the client is held first."""
    rig.daemon.start(capture=CAPTURE)
    ids, places = [], 0
    while True:
        ids.append(int(rig.backtrail.run(*rig.new_import()).stdout))
        rig.injector.arm(kinds, CLIENT | WORKER, NEW_SITE, hold=True, depth=depth)
        client = rig.begin(*(rig.new_import() if verb == "import" else [verb, ids[-1]]))
        eventually(lambda: rig.injector.hit_pid or client.poll() is not None)
        if held := rig.injector.hit_pid:
            ids.append(int(rig.backtrail.run("trigger", "--wait", timeout=30).stdout))
            assert client.poll() is None
        rig.injector.disarm()
        printed, complaint = client.communicate(timeout=120)
        assert client.returncode == 0, complaint
        ids += [int(printed)] if verb == "import" else []
        assert len(set(ids)) == len(ids)
        if not held:
            break
        places += 1
    store_audit.assert_all_whole(rig.store)
    assert places >= 3


def test_a_kept_lock_shows_and_is_then_broken(daemon):
    daemon.start(capture=CAPTURE)
    assert daemon.trigger() == 1
    metrics = daemon.socket.with_name("backtrail.prom")
    assert (daemon.status()["store"]["held_up"], daemon.status()["store"]["save_wait_ns"]) == (None, 0)
    with concurrent.futures.ThreadPoolExecutor() as pool, (daemon.backtrail.store / "last-id").open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.write("7\n")
        lock.flush()
        session = pool.submit(daemon.trigger)
        eventually(lambda: "holds the lock" in (daemon.status()["store"]["held_up"] or ""), timeout=30)
        eventually(lambda: re.search(r"^backtrail_save_wait_seconds [1-9]", metrics.read_text(), re.M), timeout=30)
        assert session.result(timeout=60) == 8 and "holds the lock" in daemon.log
        assert daemon.trigger() == 9 and daemon.log.count("does not let go") == 1
    assert daemon.status()["store"]["held_up"] is None


def test_a_clean_up_that_takes_for_ever(rig):
    """At the start, and held after some of its removals."""
    expired = time.time() - 30 * 86400
    for session in range(2, 202):
        (rig.store / f"{session}.raw").touch()
        (rig.store / f"{session}.db").touch()
        os.utime(rig.store / f"{session}.raw", (expired, expired))
    rig.injector.arm(CHANGE, DAEMON, 250, hold=True)
    rig.daemon.start(capture=CAPTURE)
    eventually(lambda: rig.injector.hit_pid)
    assert "store_delete" in rig.injector.where()
    assert rig.daemon.trigger() == 202 and (rig.store / "201.raw").exists()
    rig.injector.disarm()
    eventually(lambda: rig.daemon.sessions() == [rig.kept, 202])
