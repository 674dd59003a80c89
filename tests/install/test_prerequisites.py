"""What bootstrap and configure say on a machine that lacks something."""

import os
import subprocess

import pytest

from support.programs import TOP, build


def test_bootstrap_names_the_packages_on_another_system(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("a mount of its own needs root")
    (tmp_path / "os-release").write_text('ID=rhel\nVERSION_ID="9.4"\n')
    for absent in ("dpkg-query", "apt-get"):
        (tmp_path / absent).symlink_to("/bin/false")
    done = subprocess.run(["unshare", "--mount", "sh", "-ec", 'mount --bind os-release /etc/os-release; "$0" demo',
                           TOP / "bootstrap"], cwd=tmp_path, env={"PATH": f"{tmp_path}:/usr/bin"},
                          capture_output=True, text=True)

    assert done.returncode == 1 and "not Debian 12 or 13" in done.stderr
    assert {"clang", "libopencsd-dev", "protobuf-c-compiler"} <= set(done.stderr.split())


@pytest.mark.long
@pytest.mark.parametrize("headers, setting, named", [
    ([], "MAKE=false", "GNU make"),
    ([], "ac_cv_prog_PROTOC_GEN_C=", "protobuf-c's compiler"),
    ([], "BPF_CC=gcc", "BPF target"),
    (["opencsd/c_api/opencsd_c_api.h"], "", "OpenCSD's C interface"),
    (["libiberty/demangle.h"], "", "libiberty"),
    (["perfmon/pfmlib_perf_event.h"], "", "libpfm4"),
    (["libiberty/demangle.h"], "CPPFLAGS=-I. -I/usr/include/libiberty", None),
])
def test_configure_names_what_is_missing(tmp_path, headers, setting, named):
    build("native")
    for header in headers:
        (tmp_path / header).parent.mkdir(parents=True)
        (tmp_path / header).write_text("#error absent\n")
    done = subprocess.run([TOP / "configure", "-q", "CPPFLAGS=-I.", *filter(None, [setting])], cwd=tmp_path,
                          capture_output=True, text=True)

    assert (done.returncode == 1 and named in done.stderr) if named else done.returncode == 0, done.stderr
