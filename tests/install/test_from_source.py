"""Installed under a prefix from the tarball and from a clone, with the source then gone."""

import os
import shutil
import subprocess

import pytest

from support.daemon import may_trace
from support.installing import MAIN_JOB, compile_busy, tarball

pytestmark = pytest.mark.long


def unpack_tarball(source, _):
    source.mkdir()
    subprocess.run(["tar", "-x", "--strip-components=1", "-C", source, "-f", tarball()], check=True)


def clone(source, request):
    subprocess.run(["git", "clone", "-q", request.getfixturevalue("checkout").as_uri(), source], check=True)
    subprocess.run(["autoreconf", "-i"], cwd=source, check=True)


@pytest.mark.parametrize("fetch", [unpack_tarball, clone])
def test_it_records_and_answers(fetch, request, tmp_path, open_path):
    if not may_trace():
        pytest.skip("the daemon needs root and perf events")
    source, prefix = tmp_path / "source", open_path / "prefix"
    fetch(source, request)
    (source / "build/release").mkdir(parents=True)
    subprocess.run(f"../../configure --enable-werror --prefix={prefix} && make -j{os.cpu_count()} && make install",
                   shell=True, cwd=source / "build/release", check=True)
    shutil.rmtree(source)

    compile_busy(open_path)
    environment = {"PATH": f"{prefix}/bin:{prefix}/sbin:/usr/bin", "config": f"{prefix}/etc/backtrail/backtrail.yaml",
                   "BACKTRAIL_STORE": f"{open_path}/store", "BACKTRAIL_SOCKET": f"{open_path}/socket"}
    subprocess.run(["bash", "-euc", MAIN_JOB], cwd=open_path, env=environment, check=True, timeout=900)
    for page in ("backtrail", "backtraild", "backtrail.yaml"):
        assert subprocess.check_output(["man", "-w", page], env=environment, text=True).startswith(str(prefix))
