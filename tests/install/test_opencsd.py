"""Other versions of OpenCSD than the one that Debian 12 has."""

import subprocess

import pytest

from support.programs import Backtrail, build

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
