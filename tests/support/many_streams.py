"""A machine on each of whose CPUs one process runs the same generated trace, at the same time."""

import sqlite3
from contextlib import closing
from pathlib import Path
from struct import pack

from support.perf_data import SYNC, TID, Recording, unit
from support.programs import Backtrail

FIRST_TICK, END = 10**9, 2 * 10**9  # the generator's clock starts at the first


def write_recording(path: Path, trace: bytes, program: Path, cpus: int, name: str = "/program") -> Path:
    """CPU n has the thread TID + n."""
    recording = Recording()
    recording.add(79, pack("<5QB7x", 0, 1, 0, 0, 0, 1))  # a tick is a nanosecond
    recording.info(*(unit(cpu, 1 + cpu % 111) for cpu in range(cpus)))
    for cpu in range(cpus):
        recording.program(program, name, tid=TID + cpu)
    for cpu in range(cpus):
        own = trace.replace(pack("<BI", 0xB0, TID), pack("<BI", 0xB0, TID + cpu))
        recording.event(12, pack("<ii", TID + cpu, TID + cpu), cpu=cpu, tid=TID + cpu, time=FIRST_TICK - 1000)
        recording.event(11, pack("<3Q", 0, len(own), 0x100), cpu=cpu, tid=TID + cpu, time=END)
        recording.trace(own, cpu=cpu, tid=-1)
    path.write_bytes(recording.as_file())
    return path


def first_bytes(trace: bytes, size: int) -> bytes:
    return trace[:trace.rindex(SYNC, 0, size)]


def make_saved(backtrail: Backtrail, session: int, cpu: int, more: str = "") -> None:
    """Turn an import of such a recording into a snapshot, not yet decoded, that the thread of this CPU triggered."""
    tid = TID + cpu
    with closing(sqlite3.connect(backtrail.store / f"{session}.raw", isolation_level=None)) as db:
        db.executescript(f"""
            ATTACH '{backtrail.store}/{session}.db' AS decoded;
            UPDATE main.images SET content = (SELECT max(content) FROM decoded.images);
            DETACH decoded;
            UPDATE session SET source = 'trace', origin_ns = {END};
            INSERT INTO triggers(rule, reason, tid, pid, cpu, event_ns, freeze_ns)
                VALUES ('manual', 'why', {tid}, {tid}, {cpu}, {END}, {END});
            INSERT INTO switches SELECT cpu, {FIRST_TICK - 1000}, 0, {TID} + cpu FROM units;
            INSERT INTO switch_spans SELECT cpu, 0, {END} FROM units; {more}""")
    (backtrail.store / f"{session}.db").unlink()
