"""Where the worker puts probes in the C library's functions, against objdump's reading of the same code."""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from support.probe_points import ENTRY, EXIT, points
from support.programs import TOP, build

pytestmark = pytest.mark.long_when_sanitized

# What the kernel refuses or gets wrong.
UNSAFE = re.compile(r"lock|notrack|[cdes]s |v[a-z]+ |syscall|pushf|rep [a-z]+s|"
                    r"ld[a]?x|st[l]?x|ldar|stlr|cas|svc|msr|aut|reta|\(bad|\.")


def disassembly(objdump, library):
    listing = subprocess.check_output([objdump, "-d", "--no-show-raw-insn", library], text=True)
    return {int(address, 16): text.replace("\t", " ")
            for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)$", listing, re.MULTILINE)}


def functions(library):
    rows = [line.split() for line in subprocess.check_output(["nm", "-DS", library], text=True).splitlines()]
    return sorted((row[3].split("@")[0], int(row[0], 16), int(row[1], 16))
                  for row in rows if len(row) == 4 and row[2] in "TW" and "@@" in row[3])


def check(worker, objdump, library, count):
    code, found = disassembly(objdump, library), 0
    for name, start, size in random.Random(1).sample(functions(library), count):
        is_whole, roles = points(worker, library, name)
        for address, role in roles.items():
            assert not UNSAFE.match(code[address]), (name, code[address])
            assert not role & EXIT or re.match(r"(repz |bnd )?ret", code[address]), (name, code[address])
        if not is_whole:
            continue
        found += 1
        assert any(roles.get(address, 0) & ENTRY for address in range(start, start + 64)), name
        returns = [address for address in range(start, start + size) if code.get(address, "").startswith("ret")]
        assert [hex(address) for address in returns if not roles.get(address, 0) & EXIT] == [], name
    assert found > 0.9 * count


def test_x86_64(programs):
    if os.uname().machine != "x86_64":
        pytest.skip("the worker reads only its own machine's code")
    check([programs / "backtrail-worker"], "objdump", Path("/lib/x86_64-linux-gnu/libc.so.6"), 60)


@pytest.mark.long
def test_arm64():
    worker = build("arm64") / "backtrail-worker"
    root = Path(subprocess.check_output([TOP / "tests/board/build", "--sysroot"], text=True).strip())
    library = root / "lib/aarch64-linux-gnu/libc.so.6"
    check(["qemu-aarch64", "-L", root, worker], "aarch64-linux-gnu-objdump", library, 200)
