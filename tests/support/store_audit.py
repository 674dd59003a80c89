"""What must hold of a store, checked on its files with Python's own SQLite and SHA-256."""

import contextlib
import glob
import hashlib
import re
import sqlite3
from pathlib import Path
from typing import Any

SESSION_FILE = re.compile(r"(\d+)\.(raw|db|images|keep|rule|failed)")


def query(path: Path, sql: str) -> list[Any]:
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        return db.execute(sql).fetchall()


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]


def sessions_in(store: Path) -> list[int]:
    return sorted(int(path.stem) for path in store.glob("*.raw"))


def undecoded_in(store: Path) -> list[int]:
    return [session for session in sessions_in(store) if not (store / f"{session}.db").exists()]


def assert_whole(store: Path, session: int) -> None:
    raw, db = store / f"{session}.raw", store / f"{session}.db"
    for path in (raw, db) if db.exists() else (raw,):
        assert query(path, "PRAGMA integrity_check") == [("ok",)], path
        assert query(path, "SELECT count(*) FROM session") == [(1,)], path
        for (name,) in query(path, "SELECT content FROM images WHERE content IS NOT NULL"):
            assert name_of((store / f"{session}.images" / name).read_bytes()) == name


def assert_all_whole(store: Path) -> None:
    """A daemon may be at work: a session that it removes meanwhile does not count."""
    for session in sessions_in(store):
        try:
            assert_whole(store, session)
        except (OSError, sqlite3.Error):
            if session in sessions_in(store):
                raise


def litter_in(store: Path) -> list[str]:
    """Temporary files, and what belongs to no session."""
    sessions = sessions_in(store)
    litter = list((store / "staging").iterdir())
    for path in store.iterdir():
        match = SESSION_FILE.fullmatch(path.name)
        if path.name not in ("images", "staging", "last-id") and not (match and int(match[1]) in sessions):
            litter.append(path)
    needed = {Path(path).name for path in glob.glob(f"{store}/*.images/*")}
    litter += [path for path in (store / "images").iterdir() if path.name not in needed]
    return sorted(str(path.relative_to(store)) for path in litter)
