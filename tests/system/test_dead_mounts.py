"""A filesystem that stops answering costs only its own files. Here it is FUSE, in a private mount namespace."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.daemon import eventually
from support.daemon_fixtures import compile_workload
from support.imports import stored

# Every daemon on this machine meets the mount too, and cannot exit while it is dead.
pytestmark = pytest.mark.long

# The JIT code of whatever else runs here may be read first.
HISTORY = {"max_image_size": "64K", "max_jit_size": "2G"}
SAMPLED = {"mode": "sampled", "frequency": 499}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}


class Mount:
    """Shows the files of `behind` at root/tmp, to the daemon and to tenants."""

    def __init__(self, directory, cleanup):
        self.behind, self.root, self.path = directory / "behind", directory / "root", directory / "root/tmp"
        self.behind.mkdir()
        self.path.mkdir(parents=True)
        self.cleanup, self.program = cleanup, compile_workload("tenant.c", directory / "tenant", "-w")
        program = compile_workload("dying_mount.c", directory / "server", "-w")
        self.server = subprocess.Popen(["unshare", "--mount", program, self.behind, self.path], **PIPES)
        if not self.server.stdout.readline():
            pytest.skip("FUSE cannot be mounted here")
        self.enter = ("nsenter", f"--target={self.server.pid}", "--mount", "--root")

    def add(self, name):
        (self.behind / name).write_bytes(os.urandom(4096))
        return self.path / name

    def tenant(self, *lines, program=None):
        process = self.cleanup.enter_context(subprocess.Popen([*self.enter, program or self.program], **PIPES))
        self.cleanup.callback(process.kill)
        tell(process, *lines)
        return process

    def die(self):
        self.server.send_signal(signal.SIGUSR1)
        assert self.server.stdout.readline() == "dead\n"


def tell(process, *lines):
    for line in lines:
        print(line, file=process.stdin)
        assert process.stdout.readline() == "done\n"


@pytest.fixture
def mount(daemon, open_path):
    with ExitStack() as cleanup:
        mount = Mount(open_path, cleanup)
        daemon.wrapper = mount.enter
        yield mount
        mount.server.kill()
        mount.server.communicate()


def image(daemon, path):
    (row,) = stored(daemon.backtrail, f"SELECT content, missing FROM images WHERE path = '{path}'", "raw")
    return row


def notes(daemon):
    return "\n".join(text for (text,) in stored(daemon.backtrail, "SELECT text FROM notes", "raw"))


def test_files_on_a_dead_mount_hold_up_no_other_copy_nor_a_session_nor_the_stop(daemon, mount, open_path):
    sound, doomed = open_path / "sound", [mount.add(f"library{number}") for number in range(4)]
    sound.write_bytes(os.urandom(4096))
    daemon.start(capture=SAMPLED, history=HISTORY)
    tenant = mount.tenant(*(f"open {path}" for path in [*doomed, sound]))
    mount.die()
    tell(tenant, *["map"] * 5, "spin")
    assert daemon.trigger() == 1
    assert (daemon.backtrail.store / "images" / image(daemon, sound)[0]).read_bytes() == sound.read_bytes()
    assert {image(daemon, path) for path in doomed} == {(None, "it was still waiting to be copied")}
    daemon.process.terminate()
    eventually(lambda: "\nState:\tZ" in Path(f"/proc/{daemon.process.pid}/status").read_text())


def test_a_dead_jitdump_and_perf_map_cost_only_names(daemon, mount):
    daemon.start(capture=SAMPLED, history=HISTORY)
    tenant = mount.tenant(f"open {mount.add('jit-1.dump')}", "map", "jit", f"chroot {mount.root}", "spin")
    mount.die()
    for session in (1, 2):
        assert daemon.trigger() == session
        for what in ("jitdump", "perf map"):
            assert f"The {what} of process {tenant.pid} could not be read in time" in notes(daemon)
        assert stored(daemon.backtrail, f"SELECT 1 FROM changes JOIN images ON id = image WHERE pid = {tenant.pid}"
                      " AND late AND content NOTNULL", "raw")


def test_a_process_that_is_stuck_with_its_mappings_locked_is_passed_over(daemon, mount):
    daemon.start(capture=SAMPLED, history=HISTORY)
    tenant = mount.tenant(f"dirty {mount.add('data')}", "jit", "spin")
    mount.die()
    tell(tenant, "wedge")
    eventually(lambda: "\nState:\tD" in Path(f"/proc/{tenant.pid}/status").read_text())
    assert daemon.trigger() == 1
    assert f"The JIT code of process {tenant.pid} could not be read in time" in notes(daemon)


def test_a_debug_link_into_a_dead_mount_does_not_hold_up_decoding(daemon, mount):
    subprocess.run(["objcopy", "--only-keep-debug", mount.program, mount.behind / "tenant.debug"], check=True)
    subprocess.run(["objcopy", "--strip-debug", f"--add-gnu-debuglink={mount.behind}/tenant.debug", mount.program],
                   check=True)
    (mount.program.parent / "tenant.debug").symlink_to(mount.path / "tenant.debug")
    daemon.start(capture=SAMPLED, history=HISTORY)
    tenant = mount.tenant()
    for debug_file in (f"{mount.program}.debug", None):
        tell(tenant, "spin")
        session = daemon.trigger()
        used = stored(daemon.backtrail, f"SELECT debug_file FROM images WHERE path = '{mount.program}'")
        assert used == [(debug_file,)]
        assert daemon.backtrail.sql(session, f"SELECT 1 FROM samples WHERE tid = {tenant.pid} AND function = 'spin'")
        mount.die()


def test_a_function_rule_on_a_dead_mount_leaves_the_other_rules_working(daemon, mount):
    shutil.copy(mount.program, mount.behind)
    mount.die()
    daemon.start(triggers=[{"name": "dead", "function": {"image": str(mount.path / "tenant"), "name": "spin"}}])
    assert "its filesystem does not answer" in daemon.rule("dead")["reason"]
    assert daemon.trigger("--when", "timer: 10ms") == 1
