import os
import subprocess

import pytest

from support.debian_root import OWN_SUITE, SUITES, Root
from support.programs import TOP


@pytest.fixture(scope="session")
def checkout():
    if not (TOP / ".git").exists():
        pytest.skip("this is no git checkout")
    return TOP


@pytest.fixture(scope="session")
def packages():
    subprocess.run([TOP / "bootstrap", "packages"], check=True)
    return TOP / "build/packages"


def fresh_root(tmp_path_factory, suite):
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    root = Root(tmp_path_factory.mktemp("debian") / "root", suite)
    yield root
    root.remove()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A fresh Debian of this machine's release, which the tests of a file share."""
    yield from fresh_root(tmp_path_factory, OWN_SUITE)


@pytest.fixture(scope="module", params=SUITES)
def each_root(tmp_path_factory, request):
    """The same for each release."""
    yield from fresh_root(tmp_path_factory, request.param)
