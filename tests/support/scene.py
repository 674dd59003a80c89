"""Sessions with known answers for the views and exports: runs of workloads/views/server.c."""

import functools
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from support.generated import Generated, compile_static, generate
from support.imports import SCRATCH
from support.perf_data import SYNC, Recording, unit
from support.programs import TOP, Backtrail

SERVER, BATCH = 1000, 2000  # thread ids
REQUESTS = {SERVER: 100, BATCH: 1000}
BOTH, TRIGGERED, GAP, NO_CODE, TIMELESS, HOSTILE = range(1, 7)  # sessions
SLOW, REHASHES = 33, 2000
OVERFLOW = b"\x00\x05"
HOSTILE_NAME = "</script><img src=x onerror=alert(1)>\"';DROP TABLE calls;--\x1b[31m\x9b\n%s%n\\"
HOSTILE_COMM = b"</script>';\x1b\n\xff\""


@functools.cache
def program() -> Path:
    path = Path(SCRATCH.name) / "server/symfs/program"
    compile_static([TOP / "tests/workloads/views/server.c"], path, "-g", "-O1")
    return path


@functools.cache
def run_of(tid: int, clock: int = 1) -> Generated:
    directory = Path(SCRATCH.name) / f"server-{tid}-{clock}"
    shutil.copytree(program().parent, directory / "symfs")
    return generate(directory, REQUESTS[tid], options=f"ts=50,sync=512,cid={tid},clock={clock}")


def load(backtrail: Backtrail, traces: dict[int, bytes], binary: Path, comm: bytes = b"server") -> int:
    """A process for each trace, each on a CPU of its own."""
    recording = Recording()
    recording.info(*(unit(cpu, 0x10 + cpu) for cpu in range(len(traces))))
    for tid in traces:
        recording.program(binary, tid=tid, comm=comm if tid == SERVER else b"batch")
    for cpu, (tid, trace) in enumerate(traces.items()):
        recording.run(trace, cpu=cpu, tid=tid)
    path = backtrail.store.parent / "scene.data"
    path.write_bytes(recording.as_file())
    return backtrail.import_(path, "--symfs", binary.parent)


def load_both(backtrail: Backtrail) -> int:
    return load(backtrail, {tid: run_of(tid).trace.read_bytes() for tid in REQUESTS}, program())


def load_with_gap(backtrail: Backtrail) -> int:
    """The server alone. Its trace unit overflows among the requests after the slow one."""
    parts = run_of(SERVER).trace.read_bytes().split(SYNC)
    return load(backtrail, {SERVER: SYNC.join(parts[:-3]) + OVERFLOW + SYNC + SYNC.join(parts[-2:])}, program())


def load_hostile(backtrail: Backtrail) -> int:
    """The server alone, with hostile text for its own name, for that of `rebuild`, and wherever else a user's goes."""
    binary = backtrail.store.parent / "renamed/program"
    binary.parent.mkdir(exist_ok=True)
    name = HOSTILE_NAME.encode()
    subprocess.run(["aarch64-linux-gnu-objcopy", f"--redefine-sym=rebuild={'R' * len(name)}", program(), binary],
                   check=True)
    binary.write_bytes(binary.read_bytes().replace(b"R" * len(name), name))
    session = load(backtrail, {SERVER: run_of(SERVER).trace.read_bytes()}, binary, HOSTILE_COMM)
    add_trigger(backtrail, session, in_rebuild(backtrail, session), HOSTILE_NAME, HOSTILE_NAME)
    for table, column in (("session", "host"), ("threads", "unit"), ("mappings", "path"), ("functions", "image")):
        amend(backtrail, session, f"UPDATE {table} SET {column} = ?", HOSTILE_NAME)
    return session


def amend(backtrail: Backtrail, session: int, statement: str, *values: object) -> None:
    """Give a decoded session what only the daemon records."""
    path = backtrail.store / f"{session}.db"
    path.chmod(0o644)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement, values)


def add_trigger(backtrail: Backtrail, session: int, at_ns: int, rule: str = "slow", reason: str = "it hung") -> None:
    amend(backtrail, session, "INSERT INTO triggers(rule, reason, tid, cpu, event_ns, freeze_ns)"
          " VALUES (?, ?, ?, 0, ?, ?)", rule, reason, SERVER, at_ns, at_ns + 60)


def in_rebuild(backtrail: Backtrail, session: int) -> int:
    """A time in the server's `rebuild`, just after a `rehash` has returned."""
    return backtrail.value(session, f"""
        SELECT start_ns + duration_ns FROM calls WHERE function = 'rehash' AND tid = {SERVER} LIMIT 1 OFFSET 999""")


def load_triggered(backtrail: Backtrail) -> int:
    session = load_both(backtrail)
    add_trigger(backtrail, session, in_rebuild(backtrail, session))
    return session


def load_timeless(backtrail: Backtrail) -> int:
    return load(backtrail, {SERVER: run_of(SERVER, clock=0).trace.read_bytes()}, program())


def load_recorded(backtrail: Backtrail) -> None:
    """Into an empty store: the crashes of workloads/fixture.c on the board, traced (1) and sampled (2)."""
    subprocess.run(["tar", "-x", "--no-same-owner", "-f", TOP / "tests/formats/1.recorded.tar.zst",
                    "-C", backtrail.store.parent], check=True)
    for session in 1, 2:
        backtrail.run("decode", session)


def load_all(backtrail: Backtrail) -> Backtrail:
    """The sessions from BOTH to HOSTILE."""
    load_both(backtrail)
    load_triggered(backtrail)
    load_with_gap(backtrail)
    backtrail.import_(run_of(SERVER).perf_data)
    load_timeless(backtrail)
    load_hostile(backtrail)
    return backtrail
