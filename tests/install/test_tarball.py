"""`make dist` and `make distcheck`."""

import re
import subprocess
import tarfile

import pytest

from support.installing import VERSION, tarball
from support.programs import TOP, build


def test_the_tarball_holds_every_tracked_file(checkout):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=checkout, text=True).split("\0")[:-1]
    with tarfile.open(tarball()) as archive:
        modes = {member.name.partition("/")[2]: member.mode for member in archive if member.isfile()}

    assert [name for name in tracked if name not in modes] == []
    assert [name for name in tracked if ((TOP / name).stat().st_mode ^ modes[name]) & 0o100] == []
    assert {"configure", "man/backtrail.1"} <= set(modes)
    assert [name for name in modes if re.search(r"^build/|__pycache__|\.o$", name)] == []


def test_the_debian_version_is_the_projects():
    assert (TOP / "debian/changelog").read_text().startswith(f"backtrail ({VERSION}) ")


@pytest.mark.long
def test_distcheck():
    build("native", "distcheck")
