"""Perfetto's own trace processor, in the WebAssembly build that comes with its UI."""

import os
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any, Iterator, Optional

# The numbers of Perfetto's trace_processor.proto.
SEQUENCE, METHOD, FATAL_ERROR, TRACE_DATA, QUERY_ARGUMENTS, APPEND_RESULT, QUERY_RESULT = 1, 2, 5, 101, 103, 201, 203
APPEND, FINALIZE, QUERY = 1, 2, 3
COLUMN_NAME, QUERY_ERROR, BATCH = 1, 2, 3
CELL_KINDS, INTEGERS, REALS, STRINGS = 1, 2, 3, 5
NULL_CELL, INTEGER_CELL, REAL_CELL, STRING_CELL = 1, 2, 3, 4


def find() -> Optional[Path]:
    """The directory of a Perfetto UI, anywhere below the one that BACKTRAIL_TEST_PERFETTO names."""
    top = os.environ.get("BACKTRAIL_TEST_PERFETTO")
    if not top or not shutil.which("node"):
        return None
    found = sorted(Path(top).rglob("trace_processor.wasm"))
    assert found, f"BACKTRAIL_TEST_PERFETTO names {top}, which has no trace_processor.wasm"
    return found[0].parent


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: Any) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 128:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def values(message: bytes, wanted: int) -> Iterator[bytes]:
    """Those of one field that has lengths. No reply has a field of fixed size."""
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        length, at = read_varint(message, at)
        if tag & 7 == 2:
            if tag >> 3 == wanted:
                yield message[at:at + length]
            at += length


def integers(packed: bytes) -> Iterator[int]:
    at = 0
    while at < len(packed):
        value, at = read_varint(packed, at)
        yield value - (value >> 63 << 64)


def cells(batch: bytes) -> list[Any]:
    kinds, whole, real, text = (b"".join(values(batch, number)) for number in (CELL_KINDS, INTEGERS, REALS, STRINGS))
    sources: dict[int, Iterator[Any]] = {
        INTEGER_CELL: integers(whole), REAL_CELL: (value for (value,) in struct.iter_unpack("<d", real)),
        STRING_CELL: iter(text.decode().split("\0"))}
    return [None if kind == NULL_CELL else next(sources[kind]) for kind in kinds]


def query(directory: Path, trace: Path, *statements: str) -> list[list[tuple[Any, ...]]]:
    """The rows of each statement."""
    requests = [field(METHOD, APPEND) + field(TRACE_DATA, trace.read_bytes()), field(METHOD, FINALIZE),
                *(field(METHOD, QUERY) + field(QUERY_ARGUMENTS, field(1, text.encode())) for text in statements)]
    stream = b"".join(field(1, field(SEQUENCE, number) + request) for number, request in enumerate(requests))
    done = subprocess.run(["node", Path(__file__).with_suffix(".js"), directory], input=stream, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    results: list[tuple[int, list[Any]]] = []
    for reply in values(done.stdout, 1):
        errors = [*values(reply, FATAL_ERROR), *values(b"".join(values(reply, APPEND_RESULT)), 2)]
        for result in values(reply, QUERY_RESULT):
            errors += values(result, QUERY_ERROR)
            if width := len(list(values(result, COLUMN_NAME))):  # only the first reply to a query has them
                results.append((width, []))
            for batch in values(result, BATCH) if not errors else []:
                results[-1][1].extend(cells(batch))
        assert not any(errors), errors
    return [[tuple(flat[at:at + width]) for at in range(0, len(flat), width)] for width, flat in results]
