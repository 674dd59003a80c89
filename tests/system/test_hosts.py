"""Trace as it comes from a host of virtual machines, and from one whose CPU has fallen silent."""

import re
import sqlite3
from struct import pack

import pytest

from support.cut_trace import OPTIONS, timestamp
from support.generated import random_trace
from support.perf_data import SYNC, TID, Recording, framed, padded, unit

CONTEXT = re.compile(rb"(\x04?)(\x85.{8})\xb0\xe8\x03\x00\x00", re.DOTALL)
TRACE_ON, IN_VMID, GUEST_KERNEL = b"\x04", 0x70, 1
BOOTED_NS = 10**12
SWITCH_OUT = 0x2000


@pytest.fixture
def program():
    return random_trace(11, 6000, options=OPTIONS)


@pytest.fixture
def periods(program):
    return [SYNC + rest for rest in program.trace.read_bytes().split(SYNC)[1:]]


def imported(backtrail, program, recording):
    path = backtrail.store.parent / "host.data"
    path.write_bytes(recording.as_file())
    return backtrail.import_(path, "--symfs", program.symfs)


def reasons(backtrail, session):
    return [row["reason"] for row in backtrail.sql(session, "SELECT reason FROM gaps")]


def at_el2(period, level=0, tid=TID, trace_on=False):
    """With the thread in the VMID, as a kernel at EL2 has it."""
    return CONTEXT.sub(lambda found: (TRACE_ON if trace_on else found[1]) + found[2]
                       + pack("<BI", IN_VMID | level, tid),
                       period)


def instructions_of(backtrail, program, periods):
    recording, registers = Recording(), unit()
    registers[3], registers[7] = 0x8881, 0x40001088
    recording.info(registers)
    recording.program(program.symfs / "program")
    recording.run(padded(b"".join(periods), filler=b"\x70"), cpu=-1)
    session = imported(backtrail, program, recording)
    return backtrail.sql(session, "SELECT sum(instructions) AS n FROM streams")[0]["n"], reasons(backtrail, session)


def plain_periods(periods, count):
    """The first of so many in a row that have no Trace On, and so no system call."""
    return next(at for at in range(2, len(periods))
                if all([found[1] for found in CONTEXT.finditer(period)] == [b""] for period in periods[at:at + count]))


@pytest.mark.parametrize("guest_tid, trace_on", [(TID, True), (TID + 1, False)])
def test_host_code_after_a_guest_is_decoded(backtrail, program, periods, guest_tid, trace_on):
    at = plain_periods(periods, 2)
    trace = [at_el2(period) for period in periods]
    trace[at:at + 2] = at_el2(periods[at], GUEST_KERNEL, guest_tid), at_el2(periods[at + 1], trace_on=trace_on)
    count, gaps = instructions_of(backtrail, program, trace)
    assert "guest" in gaps
    assert count == program.instructions - (timestamp(periods[at + 1]) - timestamp(periods[at]))


def test_a_guests_user_space_is_not_taken_for_the_hosts(backtrail, program, periods):
    at = plain_periods(periods, 3)
    trace = [at_el2(period) for period in periods]
    trace[at], trace[at + 2] = at_el2(periods[at], GUEST_KERNEL), at_el2(periods[at + 2], trace_on=True)
    count, _ = instructions_of(backtrail, program, trace)
    assert count == program.instructions - (timestamp(periods[at + 2]) - timestamp(periods[at]))


def cpu_wide(program, zero_ns, *units):
    recording = Recording()
    recording.add(79, pack("<3Q", 0, 1, zero_ns))
    recording.info(*units)
    recording.time = BOOTED_NS - 10**6
    recording.program(program.symfs / "program")
    return recording


def test_a_guests_clock_does_not_cost_the_host_its_times(backtrail, periods):
    program = random_trace(11, 60000, options="ts=1000000000,sync=4096")
    periods = [SYNC + rest for rest in program.trace.read_bytes().split(SYNC)[1:]]
    ahead = 1 << 35

    def on_host_clock(period):
        ticks = timestamp(period) + ahead
        stamp = bytes(0x80 | ticks >> 7 * index & 0x7F for index in range(8))
        return re.sub(rb"(\x85.{8}\xb0.{4}\x02).{8}", lambda found: found[1] + stamp, period, count=1, flags=re.DOTALL)

    host = len(periods) // 4
    assert len(b"".join(periods)) > 4 * 32768
    trace = padded(b"".join([*map(on_host_clock, periods[:host]), *periods[host:]]), filler=b"\x70")
    recording = cpu_wide(program, BOOTED_NS - ahead - timestamp(periods[0]), unit())
    recording.start()
    recording.time = BOOTED_NS + program.instructions
    recording.aux(0, len(trace))
    recording.trace(trace, tid=-1)
    session = imported(backtrail, program, recording)
    assert backtrail.sql(session, "SELECT time_source FROM streams") == [{"time_source": "counter"}]


def test_a_cpu_that_ran_a_thread_and_gave_no_trace_was_not_idle(backtrail, program, periods):
    at = next(at for at in range(len(periods) // 2, len(periods)) if CONTEXT.search(periods[at])[1] == b"")
    resumed = CONTEXT.sub(lambda found: TRACE_ON + found[0], periods[at], count=1)
    trace = framed(b"".join([*periods[:at], resumed, *periods[at + 1:]]), 0x10)
    recording = cpu_wide(program, BOOTED_NS - timestamp(periods[0]), unit(0, 0x10), unit(1, 0x12))
    back_ns = BOOTED_NS + timestamp(periods[at]) - timestamp(periods[0])

    def switch(cpu, old, new, ns):
        recording.event(15, pack("<ii", new, new), SWITCH_OUT, cpu, old, ns)
        recording.event(15, pack("<ii", old, old), 0, cpu, new, ns)

    recording.start()
    switch(0, 0, TID, BOOTED_NS - 1000)
    switch(1, 1, 0, BOOTED_NS - 1000)
    for cpu, old, new, early_ns in (0, TID, 0, 4), (1, 0, TID, 3), (1, TID, 0, 2), (0, 0, TID, 1):
        switch(cpu, old, new, back_ns - early_ns)
    recording.time = BOOTED_NS + program.instructions
    recording.aux(0, len(trace), flags=0)
    recording.trace(trace, tid=-1)
    session = imported(backtrail, program, recording)
    # perf's trace may have been filtered, and the daemon's never is. Only the daemon sets an origin.
    assert "unseen" not in reasons(backtrail, session)
    raw = backtrail.store / f"{session}.raw"
    raw.chmod(0o600)
    with sqlite3.connect(raw) as database:
        database.execute("UPDATE session SET origin_ns = ?", [recording.time])
    backtrail.run("decode", session)
    assert "unseen" in reasons(backtrail, session)
