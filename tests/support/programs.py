"""Building the project's programs and running the client."""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any, Union

TOP = Path(__file__).resolve().parents[2]
SHARED = TOP.parent / "shared"

Argument = Union[str, int, Path]


@functools.cache
def build(kind: str, *targets: str) -> Path:
    """Bring a build up to date, once, and return its directory."""
    subprocess.run([TOP / "bootstrap", "build", kind, *targets], check=True)
    return TOP / "build" / kind


class Backtrail:
    """The client of one build, on one store."""

    def __init__(self, programs: Path, store: Path):
        self.programs, self.store = programs, store
        self.environment = dict(os.environ, BACKTRAIL_STORE=str(store), BACKTRAIL_SOCKET=f"{store}.socket",
                                XDG_CACHE_HOME=f"{store}.cache", G_SLICE="always-malloc",
                                ASAN_OPTIONS="exitcode=99", UBSAN_OPTIONS="exitcode=99:print_stacktrace=1",
                                LSAN_OPTIONS=f"print_suppressions=0:suppressions={TOP}/tests/support/leaks.supp")
        self.environment.pop("DEBUGINFOD_URLS", None)

    def command(self, *arguments: Argument) -> list[str]:
        return [str(self.programs / "backtrail"), *map(str, arguments)]

    def run(self, *arguments: Argument, status: int = 0, **options: Any) -> "subprocess.CompletedProcess[str]":
        """Run a verb, and fail unless it exits with this status."""
        options = {"env": self.environment, "timeout": 300, **options}
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True, errors="surrogateescape",
                              **options)
        assert done.returncode == status, f"{done.args} exited with {done.returncode}:\n{done.stderr}"
        return done

    def json(self, *arguments: Argument) -> Any:
        return json.loads(self.run("--json", *arguments).stdout)

    def import_(self, path: Path, *arguments: Argument) -> int:
        return int(self.run("import", path, *arguments).stdout)

    def sql(self, session: Argument, query: str) -> list[dict[str, Any]]:
        return self.json("sql", session, query)

    def value(self, session: Argument, query: str) -> Any:
        """The one value that a query returns."""
        (row,) = self.sql(session, query)
        (value,) = row.values()
        return value
