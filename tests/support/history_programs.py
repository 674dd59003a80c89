"""Builds tests/workloads/history for the board."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from support.programs import TOP, Argument

SOURCES = TOP / "tests/workloads/history"
BOARD_WORKLOADS = TOP / "tests/board/workloads"

# Each has a function NAME_step, and all are linked at one address.
PROGRAMS = """execed thread_execed vforked spawned first_owner second_owner deleted deleted_twin renamed_old renamed_new
    in_place_old in_place_new no_id_old no_id_new from_memfd contained on_disk vanished large too_old recent
    launched""".split()
LIBRARIES = ["odd", "even", "lua"]
EXTRA_OPTIONS = {"no_id_old": ["-Wl,--build-id=none"], "no_id_new": ["-Wl,--build-id=none"], "contained": ["-static"]}


def step(name: str, shape: int) -> list[Argument]:
    return [SOURCES / "step.c", f"-DSTEP={name}_step", f"-DSHAPE={shape % 5 + 1}", *EXTRA_OPTIONS.get(name, [])]


def build_programs(directory: Path) -> None:
    commands: list[Sequence[object]] = [
        *([*step(name, i), "-no-pie", "-o", name] for i, name in enumerate(PROGRAMS)),
        *([*step(name, i), "-shared", "-fPIC", "-o", f"lib{name}.so"] for i, name in enumerate(LIBRARIES)),
        *([SOURCES / f"{name}.c", "-no-pie", "-o", name] for name in ("lives", "jit", "kernel")),
        *([BOARD_WORKLOADS / f"{name}.c", "-shared", "-fPIC", "-o", f"{name}.so"] for name in ("liba", "libb")),
        [SOURCES / "storm.c", "-static", "-o", "storm"],
        [BOARD_WORKLOADS / "reload.c", "-o", "reload"],
    ]

    def compile_(command: Sequence[object]) -> None:
        subprocess.run(["aarch64-linux-gnu-gcc", "-O1", *map(str, command)], cwd=directory, check=True)

    directory.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_, commands))
    with (directory / "large").open("ab") as large:
        large.write(bytes(5 << 20))
    for script in (*SOURCES.glob("*.sh"), *SOURCES.glob("*.lua")):
        shutil.copy(script, directory)
