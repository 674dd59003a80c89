import os

import pytest

from support.debian_root import Root
from support.programs import TOP


@pytest.fixture(scope="session")
def checkout():
    if not (TOP / ".git").exists():
        pytest.skip("this is no git checkout")
    return TOP


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A fresh Debian, which the tests of a file share."""
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    root = Root(tmp_path_factory.mktemp("debian") / "root")
    yield root
    root.remove()
