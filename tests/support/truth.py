"""Comparing a session with the board's truth log, and with OpenCSD's own reading of its bytes."""

import importlib.util
import sqlite3
import subprocess
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from support.programs import TOP, Backtrail

USER_SPACE_END = 1 << 48
# Enough ranges to fit one place only.
ANCHOR_RANGES = 200


class Run(NamedTuple):
    buffer: str
    cpu: int  # -1 for formatter frames
    loss: int
    data: bytes
    until_tick: int


class Spell(NamedTuple):
    """A time for which a trace unit was on."""
    from_tick: int
    text: str  # a line "TID START END" for each range


def read_truth(path: Path) -> dict[int, list[Spell]]:
    """Each CPU's spells. The log is large, and is removed."""
    squeeze = """$2 == "on" { fresh[$1] = 1 }
                 NF > 2 && fresh[$1] { print "on", $7 >(path "." $1); fresh[$1] = 0 }
                 NF > 2 { print $3, $4, $5 >(path "." $1) }"""
    subprocess.run(["awk", "-v", f"path={path}", squeeze, path], check=True)
    path.unlink()
    spells = {}
    for part in path.parent.glob(f"{path.name}.*"):
        pieces = (piece.partition("\n") for piece in part.read_text().split("on ")[1:])
        spells[int(part.suffix[1:])] = [Spell(int(tick), text) for tick, _, text in pieces]
        part.unlink()
    return spells


def decoded_ranges(backtrail: Backtrail, session: int, below: int = 1 << 64) -> dict[int, list[str]]:
    """For each CPU, a line "TID START END" for each decoded range."""
    lines = defaultdict(list)
    for row in backtrail.json("export", session, "--format", "ranges"):
        if int(row["start"], 16) < below:
            lines[row["cpu"]].append(f"{row['tid']} {row['start'][2:]} {row['end'][2:]}\n")
    return lines


def user_ranges(backtrail: Backtrail, session: int) -> dict[int, list[str]]:
    return decoded_ranges(backtrail, session, USER_SPACE_END)


def match_backwards(lines: list[str], truth: str) -> list[int]:
    """Find the lines in the truth, in order, from the end. Returns the number of true ranges that are
    skipped at each break, the last first; that at the very end is always given.
    """
    skipped, at, left = [], len(truth), len(lines)
    while left:
        count, found = min(ANCHOR_RANGES, left), -1
        while count and (found := truth.rfind("\n" + (anchor := "".join(lines[left - count:left])), 0, at)) < 0:
            count //= 2
        assert count, f"range {left - 1} of {len(lines)} never ran there: {lines[left - 1]}"
        skipped.append(truth.count("\n", found + 1 + len(anchor), at))
        at, left = found + 1, left - count
        while left and truth.endswith("\n" + lines[left - 1], 0, at):
            left -= 1
            at -= len(lines[left])
    return skipped


def read_runs(raw: Path) -> list[Run]:
    runs = []
    with closing(sqlite3.connect(f"file:{raw}?immutable=1", uri=True)) as db:
        zero, mult, shift = db.execute("SELECT zero, mult, shift FROM clock").fetchone()
        for run, buffer, cpu, loss, until_ns in db.execute(
                "SELECT runs.id, name, coalesce(cpu, -1), loss, until_ns FROM runs"
                " JOIN buffers ON buffers.id = runs.buffer LEFT JOIN units ON units.id = unit ORDER BY 1").fetchall():
            chunks = db.execute("SELECT data FROM chunks WHERE run = ? ORDER BY number", [run])
            packed = b"".join(data for data, in chunks)
            data = packed and subprocess.run(["zstd", "-dc"], input=packed, stdout=subprocess.PIPE, check=True).stdout
            runs.append(Run(buffer, cpu, loss, data, (until_ns - zero << shift) // mult))
    return runs


def reference_ranges(scratch: Path, raw: Path, program: Path, cpus: int) -> dict[int, list[str]]:
    """As user_ranges(), for one static program, by the board's own small decoder."""
    tools = TOP / "tests/board/test"
    spec: Any = importlib.util.spec_from_file_location("traces", tools / "traces.py")
    traces = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(traces)
    if not (scratch / "decode").exists():
        subprocess.run(["gcc", "-O2", tools / "decode.c", "-o", scratch / "decode", "-lopencsd_c_api", "-lopencsd"],
                       check=True)
    with closing(sqlite3.connect(f"file:{raw}?immutable=1", uri=True)) as db:
        (configr,) = db.execute("SELECT configr FROM units").fetchone()
    streams = [traces.Stream(run.cpu, run.data) for run in read_runs(raw) if run.data]
    lines = defaultdict(list)
    for decoded in traces.decode(scratch / "decode", scratch, configr, cpus, traces.read_images(program), streams):
        for found in decoded.ranges:
            lines[found.cpu].append(f"{found.thread} {found.start:x} {found.end:x}\n")
    return lines
