"""More sessions with known answers, for the timelines."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from support import scene
from support.generated import compile_static, generate
from support.programs import TOP, Backtrail

MS = 1_000_000
NESTED, CROWD, IDLE = range(scene.HOSTILE + 1, scene.HOSTILE + 4)  # sessions, after those of scene.load_all()
TRACED_CRASH, SAMPLED_CRASH = 1, 2  # in the recorded store
WORKERS = range(11, 18)  # thread ids
# Each worker is sampled every 10 ms of the last second. In the first half its stack has 16 frames of `deep`, and in
# the second 4, under which are 12 of the kernel's.
CROWD_ROWS = f"""
INSERT INTO sources VALUES ('samples', 0, {-1000 * MS}, 0, 100);
INSERT INTO functions(id, name) VALUES (901, 'deep'), (902, 'in_kernel');
CREATE TEMP TABLE numbers AS WITH RECURSIVE up(n) AS (SELECT 1 UNION SELECT n + 1 FROM up LIMIT 100) SELECT n FROM up;
INSERT INTO threads(id, tid, pid, comm, from_ns, until_ns)
    SELECT n, n, n, 'worker', {-1000 * MS}, 0 FROM numbers WHERE n BETWEEN {WORKERS[0]} AND {WORKERS[-1]};
INSERT INTO frames SELECT n, nullif(n - 1, 0), 901, 0 FROM numbers WHERE n <= 16;
INSERT INTO frames SELECT n, iif(n = 17, 4, n - 1), 902, 1 FROM numbers WHERE n BETWEEN 17 AND 28;
INSERT INTO sample_rows SELECT id, (n - 101) * {10 * MS}, 0, iif(n <= 50, 16, 28), 0, NULL FROM threads, numbers
    WHERE comm = 'worker';
"""


def load_nested(backtrail: Backtrail) -> int:
    directory = backtrail.store.parent / "nested"
    compile_static([TOP / "tests/workloads/views/nested.c"], directory / "symfs/program", "-O1")
    run = generate(directory, options="ts=50")
    return backtrail.import_(run.perf_data, "--symfs", run.symfs)


def load_crowd(backtrail: Backtrail) -> int:
    """The traced server, which triggers, above the workers."""
    session = scene.load(backtrail, {scene.SERVER: scene.run_of(scene.SERVER).trace.read_bytes()}, scene.program())
    scene.add_trigger(backtrail, session, scene.in_rebuild(backtrail, session))
    with closing(sqlite3.connect(backtrail.store / f"{session}.db")) as db, db:
        db.executescript(CROWD_ROWS)
    return session


def load_idle(backtrail: Backtrail) -> int:
    """The server's trace, of CPU 0, and the longer one of the batch job, of CPU 1, as those of the idle threads."""
    session = scene.load_both(backtrail)
    scene.amend(backtrail, session, "UPDATE threads SET tid = 0, pid = 0, comm = 'swapper'")
    return session


def load_all(backtrail: Backtrail) -> Backtrail:
    scene.load_all(backtrail)
    assert [load(backtrail) for load in (load_nested, load_crowd, load_idle)] == [NESTED, CROWD, IDLE]
    return backtrail


def unpack_recorded(programs: Path, directory: Path) -> Backtrail:
    """What the daemon recorded, with every source, of two crashes of workloads/fixture.c."""
    subprocess.run(["tar", "-x", "--no-same-owner", "-f", TOP / "tests/formats/2.recorded.tar.zst", "-C", directory],
                   check=True)
    return Backtrail(programs, directory / "store")
