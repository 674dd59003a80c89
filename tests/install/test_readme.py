"""The README's two commands, typed into Debian 12 and 13 with nothing but a clone."""

import os
import re
import subprocess

import pytest

from support.programs import TOP

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def commands(checkout, each_root):
    subprocess.run(["git", "clone", "-q", checkout.as_uri(), each_root.path / "root/backtrail"], check=True)
    first_block = re.search(r"\n\n((?: {4}.*\n)+)", (TOP / "README.md").read_text())
    assert first_block
    demo, check = (line.partition("#")[0].strip() for line in first_block[1].splitlines())
    return {"demo": f"cd ~/backtrail && {demo}", "check": f"cd ~/backtrail && {check}"}


def test_the_demo_finds_the_stall(each_root, commands):
    shown = " ".join(each_root.run(commands["demo"]).split())

    assert re.search(r"sampled in [^;]*load_catalogue", shown) and re.search(r"waiting in [^;]*back_off", shown)
    assert re.search(r"exact, in [^;]*load_catalogue", shown)


def test_the_check_passes(each_root, commands):
    """README_CHECK_ARGUMENTS, such as `-k test_unit`, shortens it."""
    output = each_root.run(f"{commands['check']} {os.environ.get('README_CHECK_ARGUMENTS', '')}", timeout=7200)
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed", output.splitlines()[-1])
