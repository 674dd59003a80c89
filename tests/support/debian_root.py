"""A minimal Debian from debootstrap, to install into in place of this machine."""

import fcntl
import os
import platform
import shutil
import subprocess
from pathlib import Path

from support.programs import TOP

SUITES = ["bookworm", "trixie"]
OWN_SUITE = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
PRISTINE = TOP / "build/debootstrap"

# The mounts are private and end with the script, so that removing a root never reaches through one.
ENTER = """
mount --rbind "$1" "$1"
mount -t proc proc "$1/proc"
mount --bind -o ro "$1/proc/sys" "$1/proc/sys"
mount --rbind /sys "$1/sys"
mount --rbind /dev "$1/dev"
exec chroot "$1" /usr/bin/env -i HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin /bin/bash -euc "$2"
"""


def mirror() -> str:
    """Where this machine's apt gets Debian from."""
    return subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                                    f"Codename: {OWN_SUITE}"], text=True).split()[0]


def pristine(suite: str) -> Path:
    """debootstrap's result, made once and never entered."""
    PRISTINE.mkdir(parents=True, exist_ok=True)
    root, unfinished = PRISTINE / suite, PRISTINE / "unfinished"
    with open(PRISTINE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            subprocess.run(["unshare", "--mount", "debootstrap", "--variant=minbase", suite, unfinished, mirror()],
                           check=True, stdout=subprocess.DEVNULL)
            unfinished.rename(root)
    return root


class Root:
    """A copy of the pristine root, which reaches the mirror as this machine does and starts no service."""

    def __init__(self, path: Path, suite: str):
        self.path = path
        subprocess.run(["cp", "-a", pristine(suite), path], check=True)
        for name in ("etc/resolv.conf", "etc/hosts"):
            shutil.copy(f"/{name}", path / name)
        (path / "etc/apt/apt.conf.d/50host").write_bytes(subprocess.check_output(
            ["apt-config", "dump", "--no-empty", "Acquire::http", "Acquire::https", "Acquire::Check-Valid-Until",
             "Acquire::Check-Date"]))
        policy = path / "usr/sbin/policy-rc.d"
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)

    def run(self, script: str, timeout: int = 1800) -> str:
        """Run a script as root under `set -eu`, and return its standard output."""
        done = subprocess.run(["unshare", "--mount", "sh", "-ec", ENTER, "sh", self.path, script], timeout=timeout,
                              stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if os.environ.get("BOARD_VERBOSE"):
            print(done.stdout, done.stderr)
        assert done.returncode == 0, f"{script}\nended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def remove(self) -> None:
        shutil.rmtree(self.path)
