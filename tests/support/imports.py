"""What the tests of imports and exports share: a small traced program, and ways to look into a store."""

import functools
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from support.generated import Generated, compile_static, generate
from support.perf_data import Recording, unit
from support.programs import TOP, Argument, Backtrail

SOURCE = TOP / "tests/workloads/lines.c"
ROUNDS = 1000
SCRATCH = tempfile.TemporaryDirectory(prefix="backtrail-tests-")

SNAPSHOT_FILES = {
    "snapshot.ini": "[snapshot]\nversion=1.0\n[device_list]\nd0=cpu.ini\nd1=ete.ini\n[trace]\nmetadata=trace.ini\n",
    "cpu.ini": "[device]\nname=cpu_0\nclass=core\ntype=Cortex-A510\n[regs]\nPC(size:64)=0x0\n"
               "[dump1]\nfile=memory/code.bin\naddress=0x400000\n",
    "ete.ini": "[device]\nname=ETE_0\nclass=trace_source\ntype=ETE\n[regs]\nTRCCONFIGR(id:0x4)=0x841\n"
               "TRCTRACEIDR(0x010)=0x10\nTRCIDR0=0x2801cea1\nTRCIDR1=0x4100fff0\nTRCIDR2=0x488\n",
    "trace.ini": "[trace_buffers]\nbuffers=b0\n[b0]\nname=ETB_0\nfile=trace.bin\nformat=source_data\n"
                 "[source_buffers]\nETE_0=ETB_0\n[core_trace_sources]\ncpu_0=ETE_0\n",
}


@functools.cache
def traced(level: str = "-O2") -> Generated:
    directory = Path(SCRATCH.name) / level
    compile_static([SOURCE], directory / "symfs/program", "-g", level)
    return generate(directory, ROUNDS, options="ts=500,sync=512")


def recording_of(program: Generated, **options: Any) -> Recording:
    """Everything but the trace."""
    recording = Recording(**options)
    recording.info(unit())
    recording.program(program.symfs / "program")
    return recording


def load(backtrail: Backtrail, data: bytes, *options: Argument, status: int = 0) -> str:
    """Import these bytes with the program's symfs, and return the messages."""
    path = backtrail.store.parent / "input.data"
    path.write_bytes(data)
    return backtrail.run("import", path, "--symfs", traced().symfs, *options, status=status).stderr


def stored(backtrail: Backtrail, query: str, suffix: str = "db", session: int = 0) -> list[Any]:
    """Rows from a file of a session, by default the last."""
    session = session or int((backtrail.store / "last-id").read_text())
    with closing(sqlite3.connect(f"file:{backtrail.store}/{session}.{suffix}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def totals(backtrail: Backtrail) -> Any:
    return stored(backtrail, "SELECT sum(ranges), sum(instructions) FROM streams")[0]


def assert_no_session(backtrail: Backtrail) -> None:
    left = [path.name for path in backtrail.store.rglob("*")]
    assert sorted(left) == ["images", "staging"], "a refused file should leave nothing, and use up no id"
