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
