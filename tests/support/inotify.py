"""The names that a directory gains and loses, in the order in which it does."""

import ctypes
import os
from contextlib import contextmanager
from pathlib import Path
from struct import unpack_from
from typing import Iterator

MOVED_TO, DELETED = 0x80, 0x200


@contextmanager
def changes_in(directory: Path) -> Iterator[list[tuple[int, str]]]:
    """The list is filled on the way out."""
    libc, changes = ctypes.CDLL(None), list[tuple[int, str]]()
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(directory), MOVED_TO | DELETED) > 0
        yield changes
        data = events.read() or b""
    while data:
        _, kind, _, size = unpack_from("<4I", data)
        changes.append((kind, data[16:16 + size].rstrip(b"\0").decode()))
        data = data[16 + size:]
