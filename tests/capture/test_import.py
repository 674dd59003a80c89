"""Files that perf records on the board, imported to their workloads' known counts."""

import shutil
import subprocess

import pytest

from support.generated import ranges_of
from support.imports import stored
from support.programs import TOP, Backtrail, build

pytestmark = pytest.mark.long

BOARD = TOP / "tests/board"
CALLS = {"outer": 100, "leaf": 300, "even": 50, "odd": 50, "fib": 177, "on_signal": 1}
THREADS = {"step": 10000}
RELOAD = {"a_step": 150, "b_step": 200}
SCRIPT = """set -e
record() { taskset -c 0 perf record -q -N --no-bpf-event "$@" 2>errors || { cat errors >&2; exit 1; }; }
record -o kcore.data --kcore -e cs_etm/@trbe0/ --per-thread ./calls
record -o compressed.data -z -e cs_etm//u -a ./threads
record -o - -e cs_etm//u ./calls >pipe.data
record -o inherited.data -e cs_etm//u ./threads
record -o build-ids.data --buildid-mmap -e cs_etm//u -a ./reload
chmod -R a+rX .
"""


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    build("arm64")
    subprocess.run([BOARD / "test/record-examples", directory], check=True)
    shutil.copytree(directory / "symfs/share", directory, dirs_exist_ok=True)
    (directory / "script").write_text(SCRIPT)
    subprocess.run([BOARD / "run", "--share", directory, "--", "sh", "script"], check=True)
    return directory


@pytest.fixture
def load(examples, tmp_path):
    def session(name):
        backtrail = Backtrail(build("native"), tmp_path / "store")
        backtrail.import_(examples / f"{name}.data", "--symfs", examples / "symfs")
        return backtrail
    return session


def perf_branches(data, symfs, *options):
    return sorted(subprocess.run(["perf", "script", "-f", "-i", data, "--symfs", symfs, "--itrace=b", "-F",
                                  "tid,ip,addr", *options], stdout=subprocess.PIPE, check=True).stdout.splitlines())


@pytest.mark.parametrize("name, counts", [
    *((f"{sink}-{mode}", counts) for sink in ("trbe", "etr")
      for mode, counts in (("per-thread", CALLS), ("cpu-wide", THREADS), ("reload", RELOAD))),
    ("kcore", CALLS), ("compressed", THREADS), ("pipe", CALLS), ("inherited", THREADS), ("build-ids", RELOAD)])
def test_known_counts(load, name, counts):
    calls = dict(stored(load(name), "SELECT name, calls FROM functions WHERE image LIKE '/share/%'"))
    assert {function: calls.get(function) for function in counts} == counts


@pytest.mark.parametrize("sink", ["trbe", "etr"])
def test_a_snapshot_is_the_end_of_the_truth(load, examples, sink):
    backtrail = load(f"{sink}-snapshot")
    truth = [line.split()[3:5] for line in (examples / f"{sink}-snapshot.truth").read_text().splitlines()]
    truth = [span for span in truth if span and int(span[0], 16) < 1 << 32 and span[0] != span[1]]
    ranges = [line.split()[:2] for line in ranges_of(backtrail, 1)]
    ((size,),) = stored(backtrail, "SELECT sum(size) FROM runs", "raw")

    assert ranges == truth[len(truth) - len(ranges):]
    assert len(ranges) >= (size - 8192) // 4, "only the bytes before a sync point may be left out"


def test_kcore_gives_the_kernel_and_its_modules(load):
    backtrail = load("kcore")

    assert stored(backtrail, "SELECT reason FROM gaps WHERE address < 0 AND reason != 'filtered'") == []
    assert stored(backtrail, "SELECT image FROM functions WHERE name IN ('do_el0_svc', 'etm_event_stop') ORDER BY 1") \
        == [("[kernel.kallsyms]",), ("[modules]",)]


@pytest.mark.parametrize("name", ["trbe-per-thread", "etr-per-thread", "trbe-cpu-wide", "etr-cpu-wide"])
def test_perf_finds_the_same_branches_in_an_export(load, examples, tmp_path, name):
    load(name).run("export", 1, "--format", "perf", "-o", tmp_path / "out")
    branches = perf_branches(tmp_path / "out", tmp_path / "out.symfs")
    assert len(branches) > 3000 and branches == perf_branches(examples / f"{name}.data", examples / "symfs")


def test_perf_follows_the_kernel_in_an_export(load, tmp_path):
    backtrail = load("kcore")
    backtrail.run("export", 1, "--format", "perf", "-o", tmp_path / "out")
    ends = {int(line.split()[1], 16) - 4 for line in ranges_of(backtrail, 1)}
    sources = {int(line.split()[1], 16) for line in perf_branches(tmp_path / "out", tmp_path / "out.symfs")}
    in_kernel = {address for address in sources if address >> 63}

    assert len(in_kernel) > 1000 and len(in_kernel - ends) < len(in_kernel) / 100
