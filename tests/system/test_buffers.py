"""Formatter frames, barriers, and trace that stops OpenCSD, in snapshot directories that are made here."""

import os
import random
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from support.generated import path_hash, random_trace

ENGINES = ["fast", "opencsd"]
BARRIER = b"\xff\xff\xff\x7f" * 4
PROGRAM_ADDRESS, NOP_ADDRESS = 0x400000, 0x10000000
REGISTERS = ("TRCCONFIGR=0x841\nTRCDEVARCH=0x47705a13\n"
             "TRCIDR0=0x2801cea1\nTRCIDR1=0x4100fff0\nTRCIDR2=0x488\nTRCIDR8=0\n")


@pytest.fixture
def program():
    return random_trace(11, 6000)


def framed(parts):
    """Formatter frames for (trace id, bytes) in turn. An id that falls on an odd byte is given early."""
    items = [(source, byte) for source, data in parts for byte in data][::-1]
    frames, current = bytearray(), None
    while items:
        frame, extra = bytearray(), 0
        for pair in range(8):
            source, byte = items[-1] if items else (0, 0)
            following = items[-2][0] if len(items) > 1 else 0
            if source != current or (pair < 7 and following != source):
                extra |= (source == current) << pair
                current = following if source == current else source
                frame.append(current << 1 | 1)
            else:
                frame.append(byte & 0xFE)
                extra |= (byte & 1) << pair
                del items[-1:]
            if pair < 7:
                frame.append(items.pop()[1] if items else 0)
        frames += frame + bytes([extra])
    return bytes(frames)


def interleaved(trace, seed):
    """The trace under two ids, in short turns."""
    chance, parts, done = random.Random(seed), [], {0x10: 0, 0x12: 0}
    while min(done.values()) < len(trace):
        source, size = chance.choice(list(done)), chance.randrange(1, 40)
        parts.append((source, trace[done[source]:done[source] + size]))
        done[source] += size
    return parts


def write_snapshot(directory, program, buffer, nops=0):
    files = {
        "snapshot.ini": "[snapshot]\nversion=1.0\n[device_list]\n"
                        + "".join(f"{name}={name}.ini\n" for name in ("cpu0", "cpu1", "ete0", "ete1"))
                        + "[trace]\nmetadata=trace.ini\n",
        "trace.ini": "[trace_buffers]\nbuffers=b\n[b]\nname=etr\nfile=trace.bin\nformat=coresight\n"
                     "[source_buffers]\nete0=etr\nete1=etr\n[core_trace_sources]\ncpu0=ete0\ncpu1=ete1\n",
    }
    for n in range(2):
        files[f"cpu{n}.ini"] = (f"[device]\nname=cpu{n}\nclass=core\ntype=ARM-AA64\n"
                                f"[dump1]\nfile=program\naddress={PROGRAM_ADDRESS:#x}\n"
                                f"[dump2]\nfile=nops\naddress={NOP_ADDRESS:#x}\n")
        files[f"ete{n}.ini"] = (f"[device]\nname=ete{n}\nclass=trace_source\ntype=ETE\n"
                                f"[regs]\n{REGISTERS}TRCTRACEIDR={0x10 + 2 * n:#x}\n")
    for name, text in files.items():
        (directory / name).write_text(text)
    (directory / "program").write_bytes((program.symfs / "program").read_bytes())
    (directory / "nops").write_bytes(struct.pack("<I", 0xD503201F) * (nops + 1))
    (directory / "trace.bin").write_bytes(buffer)
    return directory


def stream_ranges(backtrail, session, trace_id):
    stream = backtrail.value(session, f"SELECT id FROM streams WHERE trace_id = {trace_id}")
    return backtrail.run("export", session, "--format", "ranges", "--stream", stream).stdout.splitlines()


def test_interleaved_sources_come_apart(backtrail, program, tmp_path):
    session = backtrail.import_(write_snapshot(tmp_path, program, framed(interleaved(program.trace.read_bytes(), 1))))
    assert [path_hash(stream_ranges(backtrail, session, source)) for source in (0x10, 0x12)] == [program.path_hash] * 2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_barrier_resets_the_decoder_and_invents_no_branch(backtrail, program, tmp_path, engine):
    frames = framed([(0x10, program.trace.read_bytes())])
    truth = stream_ranges(backtrail, backtrail.import_(write_snapshot(tmp_path, program, frames)), 0x10)
    assert path_hash(truth) == program.path_hash

    trace = program.trace.read_bytes()
    cut = framed([(0x10, trace[:len(trace) // 3])]) + BARRIER + framed([(0x10, trace[len(trace) // 2:])])
    session = backtrail.import_(write_snapshot(tmp_path, program, cut), "--engine", engine)
    found = stream_ranges(backtrail, session, 0x10)
    before = next(i for i, (ours, true) in enumerate(zip(found, truth)) if ours != true)

    assert len(truth) / 10 < before < len(found) < len(truth)
    assert found[before:] == truth[before - len(found):]
    assert {row["reason"] for row in backtrail.sql(session, "SELECT reason FROM gaps")} == {"overwritten"}


def endless_walks(program, directory):
    """Beside a sound stream, one in which OpenCSD walks 16 MiB of NOPs for each of 5,000 atoms."""
    start = bytes(11) + b"\x80\x01\x01\x00\x04\x85" + struct.pack("<HIH", 0, NOP_ADDRESS >> 16, 0) + b"\x30"
    parts = [(0x10, program.trace.read_bytes()), (0x12, start + b"\xf7\x90" * 5000)]
    return write_snapshot(directory, program, framed(parts), nops=4 << 20)


def assert_only_that_stream_is_lost(backtrail, program):
    assert backtrail.sql("last", "SELECT trace_id, reason FROM gaps JOIN streams ON streams.id = stream") == \
        [{"trace_id": 0x12, "reason": "decoder-failed"}]
    assert path_hash(stream_ranges(backtrail, "last", 0x10)) == program.path_hash


def test_a_hang_in_opencsd_is_a_gap(backtrail, program, tmp_path):
    backtrail.import_(endless_walks(program, tmp_path), "--engine", "opencsd")
    assert_only_that_stream_is_lost(backtrail, program)


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]) / os.sysconf("SC_CLK_TCK")


def test_a_crash_in_opencsd_is_a_gap(backtrail, program, tmp_path):
    command = backtrail.command("import", endless_walks(program, tmp_path), "--engine", "opencsd", "--threads", 1)
    with subprocess.Popen(command, env=backtrail.environment) as worker:
        children = Path(f"/proc/{worker.pid}/task/{worker.pid}/children")
        while not (busy := [int(pid) for pid in children.read_text().split() if cpu_seconds(pid) > 1.5]):
            assert worker.poll() is None
            time.sleep(0.05)
        os.kill(busy[0], signal.SIGSEGV)
    assert worker.returncode == 0
    assert_only_that_stream_is_lost(backtrail, program)
