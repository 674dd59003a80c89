"""What the daemon removes from the store, and what it never does."""

import fcntl
import os
import shutil
import subprocess
import time

import pytest

from support.daemon import Daemon, eventually
from support.programs import Backtrail

MIB = 1 << 20


def plant(store, session, rule, size=MIB, age=0, image=None):
    """The files of a session that the daemon has no reason to open."""
    for name in ("images", f"{session}.images"):
        (store / name).mkdir(parents=True, exist_ok=True)
    (store / f"{session}.raw").write_bytes(b"r" * size)
    (store / f"{session}.db").touch()
    (store / f"{session}.rule").write_text(rule)
    os.utime(store / f"{session}.raw", (time.time() - age,) * 2)
    if image:
        (store / "images" / image).write_bytes(b"i" * MIB)
        os.utime(store / "images" / image, (time.time() - 3600,) * 2)
        os.link(store / "images" / image, store / f"{session}.images" / image)


def settle(daemon, **store):
    daemon.start(store={"keep_free": 0, **store})
    eventually(lambda: daemon.status()["store"]["max_bytes"])


def test_a_noisy_rule_pushes_out_only_its_own_oldest(daemon):
    for session, rule in enumerate(["crash", "manual"] + ["noisy"] * 8, 1):
        plant(daemon.backtrail.store, session, rule)
    settle(daemon, max_size="5.5M")
    assert daemon.sessions() == [1, 2, 8, 9, 10]
    assert daemon.status()["store"]["bytes"] <= 5.5 * MIB


def test_a_rule_is_charged_for_its_images_and_shared_ones_are_divided(daemon):
    """Their own files make `manual` the larger rule, and their images `noisy`."""
    store = daemon.backtrail.store
    for session in range(1, 4):
        plant(store, session, "manual", size=MIB // 4, image="0" * 40 if session == 1 else None)
    for session in range(4, 9):
        plant(store, session, "noisy", size=1, image=str(session) * 40)
    for session in range(2, 9):
        os.link(store / "images" / ("0" * 40), store / f"{session}.images" / ("0" * 40))
    settle(daemon, max_size="4M")
    assert daemon.sessions() == [1, 2, 3, 7, 8]


def test_kept_sessions_and_the_newest_stay(daemon):
    for session in range(1, 5):
        plant(daemon.backtrail.store, session, "crash", age=86400 * 30 if session == 1 else 0)
    daemon.backtrail.run("keep", 1)
    settle(daemon, max_size="1K")
    assert daemon.sessions() == [1, 4]
    assert daemon.trigger() == 5
    assert daemon.sessions() == [1, 5]


def test_the_images_that_the_history_holds_push_out_no_session(daemon):
    store = daemon.backtrail.store
    for session in range(1, 4):
        plant(store, session, "crash", size=MIB // 8)
    settings = {"store": {"max_size": "1M", "keep_free": 0}, "history": {"image_quota": "8M", "max_jit_size": 0}}
    daemon.start(**settings)
    eventually(lambda: not daemon.status()["history"]["images_pending"])
    assert MIB // 4 < sum(image.stat().st_blocks * 512 for image in (store / "images").iterdir()) <= MIB * 5 // 8
    daemon.backtrail.run("keep", 3)
    eventually(lambda: daemon.status()["store"]["kept"])
    assert daemon.sessions() == [1, 2, 3]


def test_an_import_under_way_does_not_count_as_the_newest(daemon):
    store = daemon.backtrail.store
    for session in (1, 2):
        plant(store, session, "crash")
    (store / "staging/3.new-import").mkdir(parents=True)
    stage = os.open(store / "staging/3.new-import", os.O_RDONLY)
    fcntl.flock(stage, fcntl.LOCK_EX)
    settle(daemon, max_size="1M")
    os.close(stage)
    assert daemon.sessions() == [2]


def test_sessions_go_as_they_reach_their_age(daemon):
    for session, age in enumerate([4000, 3599, 0], 1):
        plant(daemon.backtrail.store, session, "crash", age=age)
    settle(daemon, max_age="1h")
    eventually(lambda: daemon.sessions() == [3], timeout=30)
    assert "session 1 was removed to keep to store.max_age" in daemon.log


def test_an_image_goes_with_the_last_session_that_needs_it(daemon):
    store = daemon.backtrail.store
    for session, image in enumerate(["a" * 40, "b" * 40, "b" * 40, "c" * 40], 1):
        plant(store, session, "crash", age=4000 if session < 3 else 0, image=image)
    settle(daemon, max_age="1h")
    assert [(store / "images" / (letter * 40)).exists() for letter in "abc"] == [False, True, True]
    daemon.backtrail.run("delete", 4)
    eventually(lambda: not (store / "images" / ("c" * 40)).exists(), timeout=30)


@pytest.fixture
def small_disk(daemon, programs, open_path):
    """A daemon whose store is a filesystem of 40 MiB in a mount namespace of its own."""
    store = open_path / "store"
    store.mkdir()
    script = f"mount -t tmpfs -o size=40M tmpfs {store} && echo && read -r _"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("cannot mount a filesystem in a namespace")
        inside = Daemon(Backtrail(programs, store), ("nsenter", f"--target={holder.pid}", "--mount", "--root"))
        inside.backtrail.store = type(store)(f"/proc/{holder.pid}/root{store}")
        yield inside
        inside.stop()


def fill(store, leaving):
    (store / ".filler").write_bytes(b"f" * (shutil.disk_usage(store).free - leaving))


def test_free_space_is_restored_oldest_first(small_disk):
    store = small_disk.backtrail.store
    for session in range(1, 7):
        plant(store, session, "crash")
    fill(store, MIB + MIB // 2)
    settle(small_disk, max_size="100%", keep_free="10%")
    assert small_disk.sessions() == [4, 5, 6]


def test_when_no_removal_would_restore_free_space_a_session_frees_only_its_own_size(daemon):
    store = daemon.backtrail.store
    for session in range(1, 6):
        plant(store, session, "crash", size=20 * MIB)
    (store / "5.db").rename(store / "5.failed")
    daemon.start(capture={"mode": "trace"}, store={"keep_free": "1000T"})
    eventually(lambda: "session 5 could not be decoded" in daemon.log)
    assert daemon.sessions() == [1, 2, 3, 4, 5]
    assert daemon.trigger() == 6
    assert daemon.sessions() == [2, 3, 4, 5, 6]


def test_a_full_disk_costs_only_the_new_session(small_disk):
    store = small_disk.backtrail.store
    for session in (1, 2):
        plant(store, session, "crash", size=MIB // 8)
    small_disk.start(store={"max_size": "100%"})
    fill(store, 0)
    message = small_disk.backtrail.run("trigger", status=1).stderr
    assert "No space left" in message or "disk is full" in message
    status = small_disk.status()["store"]
    assert status["save_failures"] == 1 and "could not be saved" in status["last_error"] and "could not be saved" in \
        small_disk.log
    assert small_disk.sessions() == [1, 2] and not list((store / "staging").iterdir())
    (store / ".filler").unlink()
    assert small_disk.trigger() > 2
