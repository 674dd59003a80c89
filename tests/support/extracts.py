"""Bundles of one process: what is in them, and whether they answer as their session does."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

from support.programs import Argument, Backtrail

ANOTHER_TID = 2**31 - 1
SECRET = "confidant"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def extract(backtrail: Backtrail, session: Argument, pid: int, *options: str) -> Path:
    path = backtrail.store.parent / f"{Path(str(session)).name}-{pid}{''.join(options)}.bundle"
    backtrail.run("export", session, "--format", "bundle", "--pid", pid, *options, "-o", path)
    return path


def rows(path: Path, query: str) -> list[Any]:
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def inflate(frames: list[bytes]) -> bytes:
    return subprocess.run(["zstd", "-dc"], input=b"".join(frames), stdout=subprocess.PIPE, check=True).stdout


def unpacked(bundle: Path) -> bytes:
    """The file, and after it everything that any table holds compressed."""
    tables = [name for (name,) in rows(bundle, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    values = [value for table in tables for row in rows(bundle, f"SELECT * FROM {table}") for value in row]
    return bundle.read_bytes() + inflate([v for v in values if isinstance(v, bytes) and v.startswith(ZSTD_MAGIC)])


def answer(backtrail: Backtrail, session: Argument, pid: int, columns: str, relation: str, where: str = "1") -> Any:
    """The rows of the process, in the order of each thread."""
    found = backtrail.sql(session, f"SELECT tid, {columns} FROM {relation} WHERE {where}"
                                   f" AND tid IN (SELECT tid FROM threads WHERE pid = {pid})")
    return sorted(found, key=lambda row: row["tid"])
