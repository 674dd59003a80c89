"""Text that a program has moved to other memory, with the real daemon and no trace."""

import subprocess

import pytest

from support.daemon import eventually
from support.programs import TOP
from support.rules import start


@pytest.fixture
def program(open_path):
    path = open_path / f"m{open_path.name[-8:]}"
    subprocess.run(["gcc", "-O1", "-g", TOP / "tests/workloads/names/moved.c", "-o", path], check=True)
    return path


def start_daemon(daemon, program):
    daemon.start(capture={"mode": "sampled"}, history={"max_image_size": "64K", "max_jit_size": 0},
                 triggers={"name": "crash", "signal": "segv", "process": program.name, "limit": "none"})


def stack(daemon, session):
    daemon.triggers(session)
    return [frame["function"] for frame in daemon.backtrail.json("stack", session)]


@pytest.mark.parametrize("is_older", [True, False], ids=["before the daemon", "after it"])
def test_a_copy_keeps_its_names_after_a_crash_and_other_code_gets_none(daemon, program, is_older):
    if not is_older:
        start_daemon(daemon, program)
    processes = {how: start(daemon, program, how) for how in ("copy", "memfd", "fork", "other")}
    pids = {how: int(process.stdout.readline()) for how, process in processes.items()}
    if is_older:
        start_daemon(daemon, program)
    # Copies are compared in order, and a crash leaves no memory to compare.
    eventually(lambda: daemon.backtrail.value(daemon.trigger(), f"""
        SELECT count(*) FROM mappings WHERE pid = {pids['fork']} AND until_ns IS NULL AND path GLOB '*anon*'""") == 0)
    stacks = {}
    for session, (how, process) in enumerate(processes.items(), len(daemon.sessions()) + 1):
        process.communicate()
        stacks[how] = stack(daemon, session)

    assert stacks.pop("other")[0] == "anon+?"
    assert stacks == dict.fromkeys(("copy", "memfd", "fork"), ["serve", "main"])
