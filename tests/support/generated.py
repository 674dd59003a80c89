"""Traces with known answers: programs that are run under QEMU with the ETE generator."""

import atexit
import functools
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

from support.programs import TOP, Argument, Backtrail

ETEGEN = TOP / "tests/etegen"
CXX_COMPILERS = {"gcc": ["aarch64-linux-gnu-g++"], "clang": ["clang++", "--target=aarch64-linux-gnu", "-fuse-ld=lld"]}
A_SYNC = bytes(11) + b"\x80"


@functools.cache
def plugin() -> Path:
    target = TOP / "build/etegen.so"
    target.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as draft:
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", ETEGEN / "etegen.c", "-o", draft.name], check=True)
    return Path(draft.name).replace(target)


def compile_static(sources: Iterable[Path], program: Path, *flags: str) -> None:
    program.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["aarch64-linux-gnu-gcc", "-O2", "-static", *flags, *sources, "-o", program], check=True)


@dataclass
class Generated:
    """The trace of DIRECTORY/symfs/program."""

    directory: Path
    ranges: int
    instructions: int
    path_hash: int
    calls: Counter[str]  # by BL and BLR

    @property
    def symfs(self) -> Path:
        return self.directory / "symfs"

    @property
    def trace(self) -> Path:
        return self.directory / "trace.ete"

    @property
    def perf_data(self) -> Path:
        return self.directory / "perf.data"


def wrap(trace: Path, symfs: Path, output: Path) -> None:
    subprocess.run([sys.executable, "-B", ETEGEN / "mkperf.py", trace, symfs, "/program", output], check=True)


def generate(directory: Path, *arguments: Argument, options: str = "ts=500", cpu: str = "neoverse-n1") -> Generated:
    """Trace DIRECTORY/symfs/program, which is static."""
    qemu = shutil.which("qemu-aarch64") or "qemu-aarch64"  # on our PATH, not the program's
    subprocess.run([qemu, "-seed", "1", "-cpu", cpu, "-plugin", f"{plugin()},out=trace.ete,{options}",
                    "symfs/program", *map(str, arguments)], cwd=directory, env={"PATH": "/usr/bin"},
                   stdout=subprocess.DEVNULL, check=True)
    wrap(directory / "trace.ete", directory / "symfs", directory / "perf.data")
    lines = [line.split() for line in (directory / "trace.ete.truth").read_text().splitlines()]
    totals = {words[0]: words[1] for words in lines if words[0] != "called"}
    calls: Counter[str] = Counter()
    for _, _, count, name in (words for words in lines if words[0] == "called"):
        calls[name] += int(count)
    return Generated(directory, int(totals["ranges"]), int(totals["instructions"]), int(totals["path_hash"], 16), calls)


def second_half(traced: Generated) -> Generated:
    trace = traced.trace.read_bytes()
    traced.trace.write_bytes(trace[trace.index(A_SYNC, len(trace) // 2):])
    wrap(traced.trace, traced.symfs, traced.perf_data)
    return traced


def ranges_of(backtrail: Backtrail, session: Argument) -> list[str]:
    return backtrail.run("export", session, "--format", "ranges").stdout.splitlines()


def path_hash(ranges: Iterable[str]) -> int:
    """The generator's hash of a path."""
    total = 0
    for start, end, _ in map(str.split, ranges):
        total = (total * 0x100000001B3 + (int(start, 16) ^ int(end, 16) << 32)) % 2**64
    return total


def random_functions(seed: int, count: int = 24) -> list[str]:
    """C functions f0, f1, ... that branch, loop, call those before them and make system calls."""
    chance = random.Random(seed)

    def statement(index: int, depth: int) -> str:
        inner = [statement(index, depth - 1) for _ in range(2)] if depth else []
        callee = chance.randrange(index) if index else None
        choices = [f"x = x * {chance.randrange(3, 99)} + next();", "if (next() % 199 == 0) x += getppid() > 0;"]
        if callee is not None:
            choices += [f"if (next() % 2) x += f{callee}(x);", f"if (next() % 3 == 0) x ^= table[next() % {index}](x);",
                        f"if (next() % 7 == 0) return f{callee}(x);"]
        if inner:
            cases = " ".join(f"case {n}: x = x * {n + 2} + 1; {inner[n // 4] if n % 4 == 0 else ''}" for n in range(8))
            choices = [f"if (next() & {chance.randrange(1, 8)}) {{ {inner[0]} }} else {{ {inner[1]} }}",
                       f"for (unsigned i = next() % 3; i; i--) {{ {inner[0]} }}",
                       f"switch (next() % 9) {{ {cases} }}", *choices[:1]]
        return chance.choice(choices)

    return [f"__attribute__((noipa)) unsigned f{index}(unsigned x) {{ "
            + " ".join(statement(index, chance.randrange(3)) for _ in range(3)) + " return x; }"
            for index in range(count)]


def random_program(functions: list[str]) -> str:
    """Calls the functions at random, as often as its argument says."""
    names = [f"f{index}" for index in range(len(functions))]
    return "\n".join([
        "#include <stdlib.h>\n#include <unistd.h>",
        # GCC spends a tenth of a second on each multiplication by so large a constant.
        "unsigned long state = 1, factor = 6364136223846793005;",
        "static inline unsigned next(void) { state = state * factor + 1; return state >> 40; }",
        *(f"unsigned {name}(unsigned);" for name in names),
        f"static unsigned (*const volatile table[])(unsigned) = {{ {', '.join(names)} }};",
        *functions,
        "int main(int argc, char **argv) { for (int i = atoi(argv[1]); i; i--) "
        f"table[next() % {len(names)}](i); return 0; }}",
    ])


def build_random(directory: Path, functions: list[str], *flags: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "program.c").write_text(random_program(functions))
    compile_static([directory / "program.c"], directory / "symfs/program", *flags)


@functools.cache
def random_trace(seed: int, rounds: int, *flags: str, options: str = "ts=500") -> Generated:
    """The trace of a random program, made once for all tests. Leave its files as they are."""
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    build_random(directory, random_functions(seed), *flags)
    return generate(directory, rounds, options=options)
