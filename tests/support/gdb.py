"""Driving the real gdb through `backtrail gdb`."""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Sequence

from support.programs import Argument, Backtrail

MARK = "@@@"
# Each stop of a command that is repeated until the thread stays put: the pc of each of the machine's frames.
WALK = """
import json
def frames(frame):
    while frame and frame.name() != "[no known caller]":
        if frame.type() != gdb.INLINE_FRAME:
            yield frame.pc()
        frame = frame.older()
def walk(command, limit=10**9):
    stops, before = [], None
    gdb.execute("set backtrace past-main")
    while len(stops) < limit and before != (now := str(gdb.parse_and_eval("$instruction"))):
        stops.append(list(frames(gdb.newest_frame())))
        gdb.execute("with suppress-cli-notifications -- " + command, to_string=True)
        before = now
    print(json.dumps(stops))
"""


def gdb_arguments(commands: Sequence[str]) -> list[str]:
    return ["-batch", "-nx", *(word for command in commands for word in ("-ex", rf"echo {MARK}\n", "-ex", command)),
            "-ex", rf"echo {MARK}\n"]


def replies(command: Sequence[str], **options: Any) -> list[str]:
    text = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, stdin=subprocess.DEVNULL,
                          text=True, errors="replace", timeout=300, **options).stdout
    assert not re.search("internal-error|Python Exception|Traceback|Fatal signal", text), text
    return [part.strip() for part in text.split(f"{MARK}\n")[:-1]]


def debug(backtrail: Backtrail, session: Argument, *commands: str, options: Sequence[Argument] = ()) -> list[str]:
    """What gdb prints at its start, and then for each command."""
    with tempfile.TemporaryDirectory() as scratch:
        # The server's status and last words go to gdb, which drops them.
        environment = dict(backtrail.environment, TMPDIR=scratch)
        for name in "ASAN_OPTIONS", "UBSAN_OPTIONS":
            environment[name] += f":log_path={scratch}/sanitizer"
        parts = replies(backtrail.command("gdb", session, *options, "--", *gdb_arguments(commands)), env=environment)
        assert [path.read_text() for path in Path(scratch).iterdir()] == []
    assert len(parts) == len(commands) + 1, parts
    return parts


def walk(backtrail: Backtrail, session: Argument, *before: str, command: str, limit: int = 10**9,
         options: Sequence[Argument] = ()) -> list[list[int]]:
    last = debug(backtrail, session, f"python exec({WALK!r})", *before, f"python walk({command!r}, {limit})",
                 options=options)[-1]
    stops: list[list[int]] = json.loads(last.splitlines()[-1])
    return stops


def functions(backtrace: str) -> list[str]:
    return re.findall(r"^#\d+ +(?:0x\w+ (?:\[PAC\] )?in )?(.+?) \(", backtrace, re.MULTILINE)


def value(printed: str) -> str:
    return printed.partition(" = ")[2]


def line_of(source: Path, comment: str) -> int:
    (number,) = (number for number, line in enumerate(source.read_text().splitlines(), 1) if f"/* {comment} */" in line)
    return number
