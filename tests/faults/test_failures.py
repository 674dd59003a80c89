"""One failure at each place where saving, decoding or deleting writes, opens or allocates."""

import itertools
import subprocess

import pytest

from support import store_audit
from support.fault_rig import JOBS
from support.injector import ALLOCATION, CHANGE, NEW_SITE, OPEN

# What fails, and how many of the program's frames tell one place from another.
KINDS = {"change": (CHANGE, 6), "open": (OPEN, 6), "allocation": (ALLOCATION, 2)}


def assert_decoded_rightly(rig, session):
    """Or it says what it lacks."""
    admissions = """SELECT 1 FROM images WHERE problem NOT NULL
                    UNION SELECT 1 FROM gaps WHERE reason = 'decoder-failed'"""
    assert rig.calls_of(session) == rig.calls or store_audit.query(rig.store / f"{session}.db", admissions)


def fail_a_new_place(rig, job, kind):
    arguments = rig.prepare(job)
    rig.injector.arm(KINDS[kind][0], JOBS[job], NEW_SITE, depth=KINDS[kind][1])
    if job == "trigger":
        rig.run_new_program()
    client = rig.begin(*arguments)
    printed, complaint = client.communicate(timeout=120)
    rig.injector.disarm()
    rig.assert_safe(printed)
    assert client.returncode == 0 or complaint or kind == "allocation"
    assert client.returncode in (0, 1) or kind == "allocation", complaint
    if job == "import" and client.returncode == 0:
        assert_decoded_rightly(rig, int(printed))
    if job == "delete" and client.returncode == 0:
        assert arguments[1] not in store_audit.sessions_in(rig.store)
    if job == "trigger" and kind == "allocation":
        rig.daemon.kill()  # it may be dead already: running out of memory ends it
    elif job == "trigger":
        rig.assert_safe(str(rig.daemon.trigger()))
    if job == "trigger":
        rig.assert_recovers()
    return rig.injector.hit_pid


def fail_everywhere(rig, job, kind):
    places = 0
    while True:
        try:
            if not fail_a_new_place(rig, job, kind):
                break
        except (AssertionError, subprocess.TimeoutExpired) as error:
            raise AssertionError(f"after a failed {rig.injector.where()}\n{rig.daemon.log[-2000:]}") from error
        places += 1
        if job != "trigger" and (others := set(store_audit.sessions_in(rig.store)) - {rig.kept}):
            rig.backtrail.run("delete", *others)
    rig.assert_recovers()
    print(f"{job}, {kind}: {places} places")
    return places


@pytest.mark.parametrize("job", ["import", "delete"])
def test_a_failed_change_is_reported_and_spoils_no_session(rig, job):
    assert fail_everywhere(rig, job, "change") >= 3


@pytest.mark.long
@pytest.mark.parametrize("job, kind", [("trigger", "change"), *itertools.product(JOBS, ["open", "allocation"])])
def test_no_failure_spoils_a_session_or_ends_the_recording(rig, job, kind):
    assert fail_everywhere(rig, job, kind) >= 3
