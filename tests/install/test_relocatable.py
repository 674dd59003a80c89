"""The relocatable tarball: what it asks of a host, and its job in bare roots and on the board."""

import re
import shutil
import subprocess

import pytest

from support.board import Board
from support.installing import MAIN_JOB, OWN, VERSION, compile_busy
from support.programs import TOP

pytestmark = pytest.mark.long

OF_THE_HOST = re.compile(r"lib(c|m|resolv|gcc_s|stdc\+\+)\.so\.\d|ld-linux-.*")
# RHEL 9's.
NEWEST = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)}
ON_BOARD = """
mkdir -p /opt/elsewhere /etc/backtrail
/usr/bin/tar -x --strip-components=1 -C /opt/elsewhere -f backtrail.tar
echo 'capture: {memory: 512K, kernel: false}' >/etc/backtrail/backtrail.yaml
/opt/elsewhere/install-service
step active systemctl is-active backtrail
step trigger backtrail trigger --wait --when 'function: {image: /tmp/work/calls, name: on_signal}' &
trigger=$!
until [ -e $BACKTRAIL_STORE/1.raw ]; do kill -0 $trigger; ./calls; sleep 3; done
wait $trigger
/opt/elsewhere/install-service --remove
step stopped systemctl is-active backtrail
"""


def archive(packages, architecture):
    return packages / f"backtrail-{VERSION}-linux-{architecture}.tar.gz"


def unpack(packages, architecture, directory):
    directory.mkdir(parents=True)
    subprocess.run(["tar", "-x", "--strip-components=1", "-C", directory, "-f", archive(packages, architecture)],
                   check=True)
    return directory


@pytest.mark.parametrize("architecture", sorted({OWN, "arm64"}))
def test_it_needs_only_old_runtimes(packages, architecture, tmp_path):
    tree = unpack(packages, architecture, tmp_path / "tree")
    libraries = list(tree.glob("lib/*.so*"))
    headers = subprocess.check_output(["aarch64-linux-gnu-objdump", "-p", *tree.glob("bin/*"), *libraries], text=True)

    lacking = set(re.findall(r"NEEDED +(\S+)", headers)) - {library.name for library in libraries}
    assert "libstdc++.so.6" in lacking and [name for name in lacking if not OF_THE_HOST.fullmatch(name)] == []
    versions = {tuple(line.split()[-1].split("_", 1))
                for name, lines in re.findall(r"required from (\S+):\n((?: +0x.*\n)+)", headers) if name in lacking
                for line in lines.splitlines()}
    assert ("GLIBC", "2.34") in versions
    assert [(family, version) for family, version in versions
            if tuple(map(int, version.split("."))) > NEWEST[family]] == []
    assert "RUNPATH" not in headers  # a library with one would not look in lib/


def test_it_records_and_answers_wherever_it_is(packages, each_root):
    unpack(packages, OWN, each_root.path / "srv/any place")
    compile_busy(each_root.path / "srv")
    each_root.run(f"""cd /srv; PATH="/srv/any place/bin:$PATH"; mkdir /etc/backtrail
                      config=/etc/backtrail/backtrail.yaml; {MAIN_JOB}""")
    assert "--url" in each_root.run("'/srv/any place/bin/backtrail' push --help")


def test_the_service_is_installed_only_from_a_fit_place(packages, each_root):
    each_root.run("apt-get -qq update; apt-get -qq -y --no-install-recommends install systemd")
    unpack(packages, OWN, each_root.path / "opt/b")
    for there, back, cause in (("mv /opt/b '/opt/b c'", "mv '/opt/b c' /opt/b", "a unit cannot name /opt/b c"),
                               ("mv /opt/b /home", "mv /home/b /opt", "cannot see /home/b"),
                               ("chown 1 /opt/b/lib", "chown 0 /opt/b/lib", "/opt/b/lib must be root's"),
                               ("chmod o+w /opt", "chmod o-w /opt", "/opt must be root's")):
        assert cause in each_root.run(f"""{there}; ! "$(find /opt /home -name install-service)" 2>&1; {back}""")
    assert not list(each_root.path.glob("etc/systemd/**/backtrail*"))

    each_root.run("/opt/b/install-service; backtraild --check-config")
    assert each_root.run("systemd-analyze verify --man=no /etc/systemd/system/backtrail* 2>&1") == ""
    assert each_root.run("systemctl is-enabled backtrail backtrail-push.timer backtrail-watch") == (
        "enabled\ndisabled\ndisabled\n")
    assert each_root.run("stat -c '%a %U %G' /var/lib/backtrail") == "750 root backtrail\n"
    each_root.run("/opt/b/install-service --remove")
    assert each_root.run("find /etc /usr/local -name 'backtrail*'") == "/etc/backtrail\n/etc/backtrail/backtrail.yaml\n"


def test_the_arm64_service_traces_on_the_board(packages, tmp_path, monkeypatch):
    """This guest has little but systemd and the C++ runtime."""
    board = Board(tmp_path / "share")
    board.compile("calls", TOP / "tests/board/workloads/calls.c", "-static")
    with open(board.files / "backtrail.tar", "wb") as plain:
        subprocess.run(["gzip", "-dc", archive(packages, "arm64")], stdout=plain, check=True)
    monkeypatch.setenv("BOARD_CACHE", str(tmp_path / "board"))
    subprocess.run([TOP / "tests/board/build", "--with", "findutils,libstdc++6,systemd,tar"], check=True)
    board.run(ON_BOARD, "--systemd", timeout=1800, bare=True)
    shutil.rmtree(tmp_path / "board")

    assert board.output("active") == "active\n" and board.output("stopped", 3) == "inactive\n"
    assert board.backtrail.value(board.session("trigger"), """
        SELECT count(*) FROM calls WHERE function = 'fib' AND tid = (SELECT tid FROM triggers)""") == 177
