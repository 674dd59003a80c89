"""The Debian packages: under lintian, in a fresh Debian, and on the board. The tests run in order."""

import shutil
import subprocess

import pytest

from support.board import Board
from support.debian_root import OWN_SUITE
from support.generated import random_trace
from support.installing import MAIN_JOB, OWN, VERSION, compile_busy
from support.programs import TOP

pytestmark = pytest.mark.long

APT = "apt-get -qq -y --no-install-recommends"
ON_BOARD = """
# The guest was only unpacked, so dpkg knows none of its packages. A bare `dpkg` is BusyBox's.
mkdir -p /var/lib/dpkg /etc/backtrail
echo 'capture: {memory: 512K, kernel: false}' >/etc/backtrail/backtrail.yaml
/usr/bin/dpkg --force-depends,confold --install backtrail_*.deb backtrail-daemon_*.deb
step active systemctl is-active backtrail
step timer systemctl is-enabled backtrail-push.timer
step trigger backtrail trigger --wait --when 'function: {image: /tmp/work/calls, name: on_signal}' &
trigger=$!
until [ -e $BACKTRAIL_STORE/1.raw ]; do kill -0 $trigger; ./calls; sleep 3; done
wait $trigger
step tail backtrail tail last -n 1000
/usr/bin/dpkg --force-depends --purge backtrail-daemon backtrail
step stopped systemctl is-active backtrail
"""


def debs(packages, architecture):
    return [packages / f"{name}_{VERSION}_{architecture}.deb" for name in ("backtrail", "backtrail-daemon")]


@pytest.mark.parametrize("architecture", sorted({OWN, "arm64"}))
def test_lintian_finds_nothing(packages, architecture):
    done = subprocess.run(["lintian", "--allow-root", "--fail-on", "error,warning",
                           packages / f"backtrail_{VERSION}_{architecture}.changes"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_client_alone_imports_and_answers(packages, root):
    trace = random_trace(1, 1)
    shutil.copytree(trace.directory, root.path / "srv/trace")
    for deb in debs(packages, OWN):
        shutil.copy(deb, root.path / "srv")
    root.run(f"""chmod -R a+rX /srv; useradd -m reader; apt-get -qq update; {APT} install /srv/backtrail_*.deb
                 ! command -v backtraild""")

    answer = root.run("""runuser -l reader -c 'backtrail import /srv/trace/perf.data --symfs /srv/trace/symfs >&2 &&
                         backtrail --json sql last "SELECT sum(instructions) AS n FROM streams"'""")
    assert "".join(answer.split()) == f'[{{"n":{trace.instructions}}}]'


def test_the_daemon_records_and_its_store_outlives_it(packages, root):
    compile_busy(root.path / "srv")
    root.run(f"{APT} install /srv/*.deb")
    assert root.run("stat -c '%a %U %G' /var/lib/backtrail") == "750 root backtrail\n"
    assert [link.name for link in root.path.glob("etc/systemd/system/*.wants/backtrail*")] == ["backtrail.service"]
    root.run(f"cd /srv; config=/etc/backtrail/backtrail.yaml; {MAIN_JOB}")

    sums = "cd /var/lib/backtrail && find . -type f | sort | xargs sha256sum"
    before = root.run(sums)
    assert "./1.db" in before
    for removal in ("remove", "purge"):
        root.run(f"{APT} {removal} backtrail backtrail-daemon")
        assert root.run(sums) == before
    assert not (root.path / "etc/backtrail").exists() and not (root.path / "usr/bin/backtrail").exists()


def test_the_arm64_service_traces_on_the_board(packages, tmp_path, monkeypatch):
    """This guest has only what the packages depend on, so that it shows a dependency that they lack."""
    board = Board(tmp_path / "share")
    board.compile("calls", TOP / "tests/board/workloads/calls.c", "-static")
    wanted = {"dpkg", "dash", "diffutils", "init-system-helpers", "libc-bin", "perl-base", "systemd"}
    for deb in debs(packages, "arm64"):
        shutil.copy(deb, board.files)
        depends = subprocess.check_output(["dpkg-deb", "--field", deb, "Depends"], text=True)
        wanted |= {item.split()[0] for item in depends.split(",")} - {"backtrail"}
    monkeypatch.setenv("BOARD_CACHE", str(tmp_path / "board"))
    monkeypatch.setenv("BOARD_RELEASE", OWN_SUITE)
    subprocess.run([TOP / "tests/board/build", "--with", ",".join(wanted)], check=True)
    board.run(ON_BOARD, "--systemd", timeout=1800, bare=True)
    shutil.rmtree(tmp_path / "board")

    assert board.output("active") == "active\n" and board.output("stopped", 3) == "inactive\n"
    assert board.output("timer", 1) == "disabled\n"
    assert "fib" in board.output("tail")
    assert board.backtrail.value(board.session("trigger"), """
        SELECT count(*) FROM calls WHERE function = 'fib' AND tid = (SELECT tid FROM triggers)""") == 177
