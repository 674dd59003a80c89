"""Damaged trace and wrong code become gaps, and the rest is kept."""

import struct
import subprocess

import pytest

from support.damage import Corrupter
from support.generated import build_random, compile_static, generate, random_functions, random_trace, ranges_of, wrap
from support.retimed import encode, is_sync, packets_of

ENGINES = ["fast", "opencsd"]
ASYNC = bytes(11) + b"\x80"
OVERFLOW = b"\x00\x05"
NOP = struct.pack("<I", 0xD503201F)
SEED = 7
# A timestamp that is still between its neighbours cannot be told from a sound one.
TOLERANCE_NS = 1000
FUNCTIONS = random_functions(SEED)


@pytest.fixture
def program():
    return random_trace(SEED, 9000, "-Wl,--build-id=none")


def load(backtrail, program, *options, symfs=None):
    return backtrail.import_(program.perf_data, "--symfs", symfs or program.symfs, *options)


def load_edited(backtrail, program, directory, trace, *options):
    (directory / "edited.ete").write_bytes(trace)
    wrap(directory / "edited.ete", program.symfs, directory / "edited.data")
    return backtrail.import_(directory / "edited.data", "--symfs", program.symfs, *options)


def reasons(backtrail, session):
    return {row["reason"] for row in backtrail.sql(session, "SELECT reason FROM gaps")}


def wrong_and_missing(found, truth):
    """What is left of each once the start and the end that they share are taken off."""
    most = min(len(found), len(truth))
    start = next((i for i in range(most) if found[i] != truth[i]), most)
    end = next((i for i in range(most - start) if found[-1 - i] != truth[-1 - i]), most - start)
    return len(found) - start - end, len(truth) - start - end


def sync_points(trace):
    return [at for at in range(len(trace)) if trace.startswith(ASYNC, at)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("inserted, reason", [(OVERFLOW, "overflow"), (b"\x84", "damaged"), (b"\x2d\x01", "damaged")])
def test_a_bad_packet_costs_one_sync_period(backtrail, program, tmp_path, engine, inserted, reason):
    truth = ranges_of(backtrail, load(backtrail, program))
    trace = program.trace.read_bytes()
    points = sync_points(trace)
    # In place of a whole period, so that the packet starts on a packet's boundary.
    edited = trace[:points[8]] + inserted + trace[points[9]:]
    session = load_edited(backtrail, program, tmp_path, edited, "--engine", engine)
    wrong, missing = wrong_and_missing(ranges_of(backtrail, session), truth)

    assert reasons(backtrail, session) == {reason}
    assert wrong == 0 and 0 < missing < 3 * len(truth) / len(points)


def test_the_time_of_lost_trace_goes_to_the_gap(backtrail, program, tmp_path):
    trace = program.trace.read_bytes()
    points = sync_points(trace)
    session = load_edited(backtrail, program, tmp_path, trace[:points[8]] + OVERFLOW + trace[points[12]:])
    sound = load(backtrail, program)
    whole = "SELECT instructions, until_ns - from_ns AS ns FROM streams"
    (truth,), (found,) = backtrail.sql(sound, whole), backtrail.sql(session, whole)
    # The generator's clock counts instructions.
    lost_ns = truth["ns"] * (1 - found["instructions"] / truth["instructions"])
    assert backtrail.value(session, "SELECT until_ns - from_ns FROM gaps") == pytest.approx(lost_ns, rel=0.1)


def test_a_new_thread_after_a_loss_is_no_damage(backtrail, program, tmp_path):
    """Silicon may write an atom between a sync point and its context."""
    packets = packets_of(program)
    at = [at for at, packet in enumerate(packets) if is_sync(packet)][8]
    trace = encode(packets[:at]) + OVERFLOW + encode([packets[at], b"\xf7", *packets[at + 1:]], 1001)
    assert reasons(backtrail, load_edited(backtrail, program, tmp_path, trace)) == {"overflow"}


def assert_strictly_right(verdicts, share):
    assert verdicts.keys() <= {"gap", "harmless", "wrong with no gap"}
    assert verdicts["wrong with no gap"] <= share * verdicts.total()


def test_a_corrupt_byte_is_noticed(program, tmp_path):
    assert_strictly_right(Corrupter(program, tmp_path).count(60, TOLERANCE_NS), 0.04)


@pytest.mark.long
@pytest.mark.parametrize("symbols", ["kept", "stripped"])
def test_at_most_1_percent_of_corrupt_bytes_go_unnoticed(traces, tmp_path, symbols):
    compile_static([traces / "bench/workload.c"], tmp_path / "symfs/program", *["-s"] * (symbols == "stripped"))
    workload = generate(tmp_path, 20)
    assert_strictly_right(Corrupter(workload, tmp_path).count(1000, TOLERANCE_NS), 0.01)


def with_added_branch(index):
    changed = FUNCTIONS[index].replace("{ ", "{ if (next() == 12345) x += getpid(); ", 1)
    return FUNCTIONS[:index] + [changed] + FUNCTIONS[index + 1:]


REBUILDS = {
    "O0": (FUNCTIONS, "-O0"),
    "O1": (FUNCTIONS, "-O1"),
    "O3": (FUNCTIONS, "-O3"),
    "Os": (FUNCTIONS, "-Os"),
    "sorted-sections": (FUNCTIONS, "-ffunction-sections", "-Wl,--sort-section=name"),
    "unordered-blocks": (FUNCTIONS, "-fno-reorder-blocks"),
    "no-tail-calls": (FUNCTIONS, "-fno-optimize-sibling-calls"),
    "branch-in-first": (with_added_branch(0),),
    "branch-in-middle": (with_added_branch(12),),
    "branch-in-last": (with_added_branch(23),),
}


@pytest.mark.parametrize("name", REBUILDS)
def test_another_build_is_reported_and_not_shown(backtrail, program, tmp_path, name):
    functions, *flags = REBUILDS[name]
    build_random(tmp_path, functions, "-Wl,--build-id=none", *flags)
    for engine in ENGINES:
        done = backtrail.run("import", program.perf_data, "--symfs", tmp_path / "symfs", "--engine", engine)
        assert "/program does not match the trace" in done.stderr
        assert reasons(backtrail, "last") == {"mismatch"}
        assert backtrail.value("last", "SELECT ranges FROM streams") == 0

    backtrail.run("decode", "last", "--symfs", program.symfs)
    assert backtrail.value("last", "SELECT ranges FROM streams") == program.ranges


def overwrite_code(program, directory, word):
    """A symfs in which the program has @word for every instruction."""
    (directory / "symfs").mkdir()
    subprocess.run(["aarch64-linux-gnu-objcopy", "-O", "binary", "-j", ".text", program.symfs / "program",
                    directory / "text"], check=True)
    text = (directory / "text").read_bytes()
    (directory / "symfs/program").write_bytes((program.symfs / "program").read_bytes()
                                              .replace(text, word * (len(text) // 4)))
    return directory / "symfs"


@pytest.mark.parametrize("engine", ENGINES)
def test_an_image_of_zeros_is_a_mismatch(backtrail, program, tmp_path, engine):
    session = load(backtrail, program, "--engine", engine, symfs=overwrite_code(program, tmp_path, bytes(4)))
    assert reasons(backtrail, session) == {"mismatch"}
    assert backtrail.value(session, "SELECT ranges FROM streams") == 0
