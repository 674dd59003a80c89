"""simpleperf's branch lists, read and written by protoc from a description of the tests' own."""

import codecs
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

SCHEMA = """syntax = "proto3";
message List { string magic = 1; repeated Binary binary = 2; }
message Binary { string path = 1; string build_id = 2; repeated Address address = 3; int32 type = 4; Kernel k = 5; }
message Address { uint64 at = 1; repeated Atoms atoms = 2; }
message Atoms { bytes bits = 1; uint32 length = 2; uint64 count = 3; }
message Kernel { uint64 start = 1; }
"""
MAGIC = b"simpleperf:EtmBranchList"


def protoc(action: str, data: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "list.proto").write_text(SCHEMA)
        return subprocess.run(["protoc", f"--{action}=List", "list.proto"], cwd=directory, input=data,
                              stdout=subprocess.PIPE, check=True).stdout


def entries(data: bytes) -> list[tuple[int, list[bool], int]]:
    """Each entry's address, outcomes and count."""
    found, address, bits, length = [], 0, b"", 0
    for key, value in re.findall(r"(?m)^ *(\w+): (.*)$", protoc("decode", data).decode()):
        if key == "at":
            address = int(value)
        elif key == "bits":
            bits = codecs.decode(value[1:-1], "unicode_escape").encode("latin-1")
        elif key == "length":
            length = int(value)
        elif key == "count":
            found.append((address, [bool(bits[i // 8] >> i % 8 & 1) for i in range(length)], int(value)))
    return found


def disassembly(program: Path) -> dict[int, tuple[str, str]]:
    """objdump's mnemonic and operands for each address."""
    text = subprocess.run(["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", program], text=True,
                          stdout=subprocess.PIPE, check=True).stdout
    return {int(address, 16): (name, operands)
            for address, name, operands in re.findall(r"(?m)^ +([0-9a-f]+):\t(\S+)\t?(.*)$", text)}


def expand(data: bytes, program: Path) -> Counter[tuple[int, int]]:
    """How often each range ran."""
    code = disassembly(program)
    ranges: Counter[tuple[int, int]] = Counter()
    for start, outcomes, count in entries(data):
        for taken in outcomes:
            last = start
            while not re.fullmatch(r"bl?r?|b\.\w+|[ct]bn?z|ret|isb", code[last][0]):
                last += 4
            ranges[start, last + 4] += count
            target = re.search(r"([0-9a-f]+) <", code[last][1])
            start = int(target[1], 16) if taken and target else last + 4
    return ranges
