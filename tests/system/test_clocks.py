"""Clocks that jump, stall and run backwards: the path stays whole, times never fall, and memory stays bounded."""

import random
import re
import subprocess

import pytest

from support.call_tree import assert_well_nested
from support.generated import A_SYNC, build_random, generate, random_functions, random_trace, ranges_of
from support.many_streams import FIRST_TICK, write_recording
from support.perf_data import TID
from support.programs import Backtrail, build
from support.retimed import Machine, encode, is_sync, packets_of, timestamps_in

FULL_TIMESTAMP = re.compile(rb"(?<=\x85.{8}\xb0.{4}\x02).{8}", re.DOTALL)
STEP = 20000
CALLS = f"SELECT group_concat(depth || function || instructions || ' ' || flags) FROM calls WHERE tid = {TID}"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Between its start and its end it makes no system call, and so has timestamps only at sync points."""
    directory = tmp_path_factory.mktemp("clocks")
    build_random(directory, [function.replace("getppid()", "1") for function in random_functions(1)])
    return generate(directory, 9000, options="ts=0,sync=512")


def with_clock(periods, times):
    def encode(ticks):
        return bytes(ticks >> shift & 0x7F | 0x80 for shift in range(0, 56, 7))

    return b"".join(FULL_TIMESTAMP.sub(lambda _: encode(ticks), period, 1) for period, ticks in zip(periods, times))


def load(backtrail, program, trace, cpus=1, *options):
    path = write_recording(backtrail.store.parent / "clock.data", trace, program.symfs / "program", cpus)
    return backtrail.import_(path, "--symfs", program.symfs, *options)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_clock_does(backtrail, program, seed):
    chance = random.Random(seed)
    periods = [A_SYNC + rest for rest in program.trace.read_bytes().split(A_SYNC)[10:-3]]
    times = [FIRST_TICK + STEP * number for number in range(len(periods))]
    goes_back = False
    for at in sorted(chance.sample(range(2, len(times) - 2), 3)):
        change = chance.choice(["jump", "stall", "back"] if seed % 2 else ["jump", "stall"])
        goes_back |= change == "back"
        length = chance.randrange(1, len(times) // 2)
        if change == "stall":
            times[at:at + length] = [times[at]] * len(times[at:at + length])
        else:
            shift = STEP * length if change == "jump" else times[at - 1] - times[at] - STEP * length
            times[at:] = [time + shift for time in times[at:]]
    sessions = [load(backtrail, program, with_clock(periods, times), 1, "--engine", engine)
                for engine in ("fast", "opencsd")]

    assert ranges_of(backtrail, sessions[0]) == ranges_of(backtrail, load(backtrail, program, b"".join(periods)))
    assert_well_nested(backtrail, sessions[0])
    starts, others = ([row["start_ns"] for row in backtrail.sql(session, "SELECT start_ns FROM calls")]
                      for session in sessions)
    assert starts == sorted(starts) == others
    assert ("bad-time" in {row["reason"] for row in backtrail.sql(sessions[0], "SELECT reason FROM gaps")}) == goes_back
    assert ("some times are estimates" in backtrail.run("top", sessions[0]).stdout) == goes_back


@pytest.mark.parametrize("cpus", [1, 2])
def test_memory_is_bounded_when_the_clock_starts_again(program, tmp_path, cpus):
    backtrail = Backtrail(build("native"), tmp_path / "store")

    def peak_kib(copies):
        path = write_recording(tmp_path / "data", program.trace.read_bytes() * copies, program.symfs / "program", cpus)
        command = backtrail.command("import", path, "--symfs", program.symfs)
        done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], env=backtrail.environment, check=True,
                              capture_output=True, text=True)
        return int(done.stderr.split()[-1])

    assert peak_kib(160 // cpus) < 1.5 * peak_kib(16 // cpus)


@pytest.fixture
def calling():
    """It makes system calls."""
    return random_trace(1, 9000, "-O2", options="ts=500")


def reasons(backtrail, session):
    return {row["reason"] for row in backtrail.sql(session, "SELECT reason FROM gaps")}


@pytest.mark.parametrize("oddity", ["zero first", "before the address"])
def test_a_sound_clock_is_not_doubted(backtrail, calling, oddity):
    packets = packets_of(calling)
    if oddity == "zero first":
        packets.insert(timestamps_in(packets)[0], 0)
    for at in timestamps_in(packets) if oddity == "before the address" else []:
        if is_sync(packets[at - 2]):
            packets[at - 1:at + 1] = packets[at], packets[at - 1]
    assert reasons(backtrail, load(backtrail, calling, encode(packets))) == set()


def test_a_call_moves_only_within_a_gap(backtrail, calling):
    """At the first timestamp of a piece too, which dates the end of the piece before."""
    sound, query = packets_of(calling), "SELECT start_ns FROM calls"
    truth = backtrail.sql(load(backtrail, calling, encode(sound)), query)
    starts = [at + 2 for at in range(len(sound) - 2) if is_sync(sound[at])]
    for at, shift in [(at, -100000) for at in starts[6:14]] + [(starts[9], 100000), (timestamps_in(sound)[300], 9000)]:
        session = load(backtrail, calling, encode([*sound[:at], sound[at] + shift, *sound[at + 1:]]))
        gaps = backtrail.sql(session, "SELECT from_ns, coalesce(until_ns, 1e18) AS until_ns FROM gaps")
        moved = [true["start_ns"] for true, found in zip(truth, backtrail.sql(session, query)) if true != found]
        assert gaps and all(any(gap["from_ns"] <= ns <= gap["until_ns"] for gap in gaps) for ns in moved)


@pytest.mark.parametrize("count, is_lost", [(1, False), (200, True)])
def test_a_thread_that_changes_cpus_is_in_order_or_has_gaps(backtrail, calling, count, is_lost):
    truth, machine = backtrail.value(Machine(calling, 1).load(backtrail), CALLS), Machine(calling, 2)
    for at in timestamps_in(machine.streams[0])[300:300 + count]:
        machine.streams[0][at] -= 10**8
    session = machine.load(backtrail)
    assert reasons(backtrail, session) == {"bad-time", *["unseen"] * is_lost}
    assert is_lost or backtrail.value(session, CALLS) == truth


def test_a_bad_clock_does_not_disturb_other_cpus(backtrail, calling):
    truth, packets = backtrail.value(Machine(calling, 1).load(backtrail), CALLS), packets_of(calling) * 4
    for number, at in enumerate(timestamps_in(packets)):
        packets[at] = FIRST_TICK + (packets[at] - FIRST_TICK) * 4 if number < 200 else packets[at] - 10**8
    session = Machine(calling, 2).load(backtrail, encode(packets, TID + 1))
    assert backtrail.value(session, CALLS) == truth
    assert backtrail.value(session, "SELECT instructions FROM streams WHERE cpu = 2") > 3 * calling.instructions
