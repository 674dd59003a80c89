"""SIGKILL before each step that changes the store."""

import contextlib
import itertools
import os
import random
import signal

import pytest

from support.daemon import eventually
from support.fault_rig import JOBS, SETTINGS
from support.injector import CHANGE, CLIENT, DAEMON, NEVER, NEW_SITE, WORKER

# The job, whose steps are counted, and who is killed there.
CASES = [("trigger", DAEMON, "daemon"), ("trigger", WORKER, "daemon"), ("trigger", WORKER, "holder"),
         ("import", WORKER, "holder"), ("delete", CLIENT, "holder")]


def run_until_held(rig, job, programs, step):
    arguments = rig.prepare(job)
    rig.injector.arm(CHANGE, programs & JOBS[job], step, hold=True)
    if job == "trigger":
        rig.run_new_program()
    client = rig.begin(*arguments)
    eventually(lambda: rig.injector.hit_pid or client.poll() is not None)
    return client


def count_steps(rig, job, programs):
    for _ in range(2):  # the second trigger has a session to delete
        client = run_until_held(rig, job, programs, NEVER)
        client.communicate()
        assert client.returncode == 0
    return rig.injector.plan.steps


def kill_at(rig, job, programs, victim, step):
    """Returns False if the job took fewer steps this time."""
    client = run_until_held(rig, job, programs, step)
    holder = rig.injector.hit_pid
    if holder and victim == "daemon":
        rig.daemon.kill()
    elif holder:
        os.kill(holder, signal.SIGKILL)
    rig.injector.disarm()
    printed, _ = client.communicate(timeout=120)
    rig.assert_safe(printed)
    rig.assert_recovers()
    rig.assert_safe(printed)
    return bool(holder)


@contextlib.contextmanager
def naming_the_step(rig, case):
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{case}: killed at {rig.injector.where()}\n{rig.daemon.log[-2000:]}") from error


@pytest.mark.parametrize("kills", [6, pytest.param(500, marks=pytest.mark.long)])
def test_a_kill_loses_nothing_saved_and_a_restart_finishes_the_work(rig, kills):
    counts = {(job, programs): count_steps(rig, job, programs) for job, programs in dict.fromkeys(
        case[:2] for case in CASES)}
    cases = [(*case, step) for case in CASES for step in range(counts[case[:2]])]
    assert all(counts.values())
    print(f"steps: {counts}")
    random.Random(kills).shuffle(cases)
    if kills >= 500:
        kills = max(kills, len(cases))
    for case in itertools.cycle(cases):
        with naming_the_step(rig, case):
            kills -= kill_at(rig, *case)
        if not kills:
            break
    assert rig.daemon.trigger() > rig.kept


@pytest.mark.long
def test_a_child_that_has_not_become_the_worker_yet_keeps_no_new_daemon_out(rig):
    while True:
        client = run_until_held(rig, "trigger", DAEMON, NEW_SITE)
        assert rig.injector.hit_pid, "no step was taken in a child"
        if rig.injector.hit_pid != rig.daemon.process.pid:
            break
        rig.injector.disarm()
        client.communicate(timeout=120)
    rig.daemon.kill()
    rig.daemon.start(**SETTINGS)
    rig.injector.disarm()
    client.communicate(timeout=120)
    assert rig.daemon.trigger() > rig.kept
