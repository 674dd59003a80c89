"""Other versions of OpenCSD than the one that Debian 12 has."""

import os
import subprocess

import pytest

from support.debian_root import OWN_SUITE, mirror
from support.generated import path_hash, random_trace, ranges_of
from support.programs import TOP, Backtrail, build

BUILT_WITH = subprocess.check_output(["pkg-config", "--modversion", "libopencsd"], text=True).strip()


@pytest.mark.parametrize("minor_step, patch_step, refused", [(0, 1, False), (1, 0, True), (-1, 0, True)])
def test_a_library_with_other_structures_is_refused(tmp_path, minor_step, patch_step, refused):
    major, minor, patch = map(int, BUILT_WITH.split("."))
    minor, patch = minor + minor_step, patch + patch_step
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "version.so"], check=True, text=True,
                   input=f"""unsigned ocsd_get_version(void) {{ return {major << 16 | minor << 8 | patch}; }}
                             const char *ocsd_get_version_str(void) {{ return "{major}.{minor}.{patch}"; }}""")
    client = Backtrail(build("native"), tmp_path / "store")
    client.environment["LD_PRELOAD"] = str(tmp_path / "version.so")

    errors = client.run("import", "nothing", status=1).stderr
    assert (f"built for OpenCSD {BUILT_WITH}, but {major}.{minor}.{patch} is installed" in errors) == refused
    assert ("nothing" in errors) != refused


@pytest.fixture(scope="module")
def later_programs(tmp_path_factory):
    """The programs, with the OpenCSD of Debian 13. Its binaries need a newer libc, so it is built too."""
    if OWN_SUITE == "trixie":
        return build("native")
    work = tmp_path_factory.mktemp("opencsd")
    (work / "sources.list").write_text(f"deb-src {mirror()} trixie main\n")
    (work / "apt.conf").write_text(f"""#clear APT::Update;
        Dir::State "{work}"; Dir::Cache "{work}"; Dir::Etc::SourceList "{work}/sources.list";
        Dir::Etc::SourceParts "{work}/none"; APT::Sandbox::User "root";""")
    build("native")
    subprocess.run(["bash", "-ec", f"""
        mkdir -p lists/partial none programs
        apt-get -qq -c apt.conf update
        apt-get -qq -c apt.conf source libopencsd
        make -s -j{os.cpu_count()} -C libopencsd-*/decoder/build/linux libs
        ln -s libopencsd-*/decoder/include include
        ln -s libopencsd-*/decoder/lib/builddir lib
        cd programs
        {TOP}/configure -q --enable-werror CPPFLAGS='-isystem {work}/include' \\
            LDFLAGS='-L{work}/lib -Wl,--disable-new-dtags,-rpath,{work}/lib'
        make -s -j{os.cpu_count()}
    """], cwd=work, check=True)
    return work / "programs"


@pytest.mark.long
@pytest.mark.parametrize("engine", ["fast", "opencsd"])
def test_a_later_version_decodes_what_ran(later_programs, tmp_path, engine):
    client, trace = Backtrail(later_programs, tmp_path / "store"), random_trace(1, 20)
    session = client.import_(trace.perf_data, "--symfs", trace.symfs, "--engine", engine)

    assert "OpenCSD 1.5." in client.value(session, "SELECT decoder_version FROM session")
    assert path_hash(ranges_of(client, session)) == trace.path_hash
