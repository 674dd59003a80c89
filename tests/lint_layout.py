#!/usr/bin/python3
"""Usage: tests/lint_layout.py FILE...

Fails on an include that goes against the order of the folders, which docs/architecture.md gives, and on a
type or an exported function whose name is taken elsewhere. Paths are from the top of the project.
"""

import re
import sys
from pathlib import Path
from typing import Iterator, Optional

# A folder includes common/ and those before it in its row. A program's main.c comes last.
ROWS = {
    "common": "base perf store history cli session",
    "daemon/worker": "formats symbols model decode replay import export gdb verbs main.c",
    "daemon": "runtime config tracker images capture trigger sessions control fetch main.c",
    "client": "support views export control doctor push main.c",
}
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
TYPE = re.compile(r"^\s*(?:static const )?(?:struct|union|enum) (\w+) \{", re.MULTILINE)
FUNCTION = re.compile(r"^(?!static |typedef |main\b)\w[^(;=\n]*?\b(?!main\()(\w+)\([^;{]*\)\n\{", re.MULTILINE)


def row_of(path: str) -> Optional[str]:
    return next((row for row in ROWS if path.startswith(f"{row}/")), None)


def rank(path: str, row: str) -> Optional[int]:
    folders, folder = ROWS[row].split(), path[len(row) + 1:].split("/")[0]
    return folders.index(folder) if folder in folders else None


def include_problems(path: str) -> Iterator[str]:
    row = row_of(path)
    if not row:
        return
    own = rank(path, row)
    if own is None:
        yield f"{path}: it is in none of the folders of {row}/: {ROWS[row]}"
        return
    for header in INCLUDE.findall(Path(path).read_text()):
        other = row_of(header)
        if other == row and (rank(header, row) or 0) > own:
            yield f"{path}: {header} comes later in the order: {ROWS[row]}"
        elif other not in (row, "common", None):
            yield f"{path}: {header} belongs to another program"


def is_compiled_alone(path: Path) -> bool:
    return path.name.endswith((".bpf.c", ".bpf.h")) or path.name == "kernel_types.h"


def name_problems(paths: list[str]) -> Iterator[str]:
    everything = [path for top in ("common", "daemon", "client") for path in sorted(Path(top).rglob("*.[ch]"))
                  if not is_compiled_alone(path) and ".pb-c." not in path.name]
    for kind, pattern in (("type", TYPE), ("function", FUNCTION)):
        homes: dict[str, set[str]] = {}
        for path in everything:
            for name in pattern.findall(path.read_text()):
                homes.setdefault(name, set()).add(str(path))
        for name, files in homes.items():
            if len(files) > 1 and files.intersection(paths):
                yield f"the {kind} {name} is defined in {' and '.join(sorted(files))}"


def main() -> int:
    problems = [problem for path in sys.argv[1:] for problem in include_problems(path)]
    problems += name_problems(sys.argv[1:])
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
