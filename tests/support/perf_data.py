"""Writing perf.data files record by record, in the forms that perf and simpleperf use."""

import subprocess
from pathlib import Path
from struct import pack, unpack_from
from typing import Optional, Sequence

TID, PMU, EVENT_ID = 1000, 9, 7
ETMV3, ETMV4, ETE = (int.from_bytes(bytes([byte] * 8), "little") for byte in (0x30, 0x40, 0x50))
TRUNCATED, OVERWRITE, COLLISION, RAW = 1, 2, 8, 0x100
SYNC = bytes(11) + b"\x80"
BARRIER = b"\xff\xff\xff\x7f" * 4


def padded(data: bytes, unit: int = 8, filler: bytes = b"\0") -> bytes:
    return data + filler * (-len(data) % unit)


def zstd(data: bytes) -> bytes:
    return subprocess.run(["zstd", "-c"], input=data, stdout=subprocess.PIPE, check=True).stdout


def framed(trace: bytes, trace_id: int) -> bytes:
    """Formatter frames that each name the source, filled up with Ignore packets."""
    trace, frames = padded(trace, 14, b"\x70"), bytearray()
    for at in range(0, len(trace), 14):
        frame = bytearray([trace_id << 1 | 1, *trace[at:at + 14], 0])
        for even in range(2, 15, 2):
            frame[15] |= (frame[even] & 1) << even // 2
            frame[even] &= 0xFE
        frames += frame
    return bytes(frames)


def unit(cpu: int = 0, trace_id: int = 0x10, magic: int = ETE, more: Sequence[int] = (),
         counted: bool = True) -> list[int]:
    """A CPU's words in AUXTRACE_INFO, for the generator's trace unit."""
    registers = [0x841, trace_id, 0x2801CEA1, 0x4100FFF0 if magic == ETE else 0x4100F440, 0x488, 0, 0xCC]
    registers += [0x47705A13] * (magic == ETE) + list(more)
    return [magic, cpu] + [len(registers)] * counted + registers


def record(kind: int, body: bytes, misc: int = 0) -> bytes:
    return pack("<IHH", kind, misc, 8 + len(body)) + body


class Recording:
    """Each method adds a record. Time goes up by 1000 with each, unless one is given."""

    def __init__(self, timed: bool = True, attr_size: int = 128):
        self.timed, self.attr_size, self.time = timed, attr_size, 0
        self.records: list[bytes] = []
        self.features: dict[int, bytes] = {}

    def add(self, kind: int, body: bytes, misc: int = 0) -> None:
        self.records.append(record(kind, body, misc))

    def event(self, kind: int, body: bytes, misc: int = 0, cpu: int = 0, tid: int = TID,
              time: Optional[int] = None) -> None:
        self.time = self.time + 1000 if time is None else time
        place = pack("<Qii", self.time, cpu, 0) if self.timed else b""
        self.add(kind, body + pack("<ii", tid, tid) + place + pack("<Q", EVENT_ID), misc)

    def info(self, *units: list[int], version: int = 1, snapshots: bool = False, protocol: int = 3) -> None:
        words = [protocol, version, PMU << 32 | len(units), snapshots, *sum(units, [])]
        self.add(70, pack(f"<{len(words)}Q", *words))

    def program(self, file: Path, path: str = "/program", tid: int = TID, identity: bytes = bytes(24),
                misc: int = 2, comm: bytes = b"program") -> None:
        """Exec a static program, whose first segment is its code."""
        elf = file.read_bytes()
        offset, address, _, size = unpack_from("<4Q", elf, unpack_from("<Q", elf, 32)[0] + 8)
        self.event(3, pack("<ii", tid, tid) + padded(comm + b"\0"), 0x2000, tid=tid)
        self.event(10, pack("<ii3Q24sII", tid, tid, address, size, offset, identity, 5, 2)
                   + padded(path.encode() + b"\0"), misc, tid=tid)

    def start(self, cpu: int = 0, tid: int = TID) -> None:
        self.event(12, pack("<ii", tid, tid), cpu=cpu, tid=tid)

    def aux(self, offset: int, size: int, flags: int = RAW, cpu: int = 0, tid: int = TID) -> None:
        self.event(11, pack("<3Q", offset, size, flags), cpu=cpu, tid=tid)

    def trace(self, data: bytes, offset: int = 0, cpu: int = 0, tid: int = TID) -> None:
        self.records.append(record(71, pack("<3Q4i", len(padded(data)), offset, 0, max(cpu, 0), tid, cpu, 0))
                            + padded(data))

    def run(self, data: bytes, offset: int = 0, flags: int = RAW, cpu: int = 0, tid: int = TID) -> None:
        self.start(cpu, tid)
        self.aux(offset, len(data), flags, cpu, tid)
        self.trace(data, offset, cpu, tid)

    def compress(self, kind: int = 81, trace_too: bool = False) -> None:
        """Put the kernel's records in one zstd stream that is cut anywhere, as perf record -z does."""
        plain = [item for item in self.records if unpack_from("<I", item)[0] >= 64]
        stream = zstd(b"".join(item for item in self.records if unpack_from("<I", item)[0] < 64))
        parts = [stream[at:at + 37] for at in range(0, len(stream), 37)]
        self.records = [record(kind, part if kind == 81 else pack("<Q", len(part)) + padded(part)) for part in parts]
        for item in plain:
            if trace_too and unpack_from("<I", item)[0] == 71:
                packed = zstd(item[48:])
                item = item[:8] + pack("<Q", len(packed)) + item[16:48] + packed
            self.records.append(item)

    def attr(self) -> bytes:
        sample_type = 1 | 2 | 1 << 16 | (4 | 1 << 7) * self.timed
        return pack("<II5Q", PMU, self.attr_size, 1 << 14, 1, sample_type, 0, 1 << 18).ljust(self.attr_size, b"\0")

    def as_file(self) -> bytes:
        data, start = b"".join(self.records), 112 + self.attr_size + 16
        table, offset = b"", start + len(data) + 16 * len(self.features)
        sections = [section for _, section in sorted(self.features.items())]
        for section in sections:
            table += pack("<QQ", offset, len(section))
            offset += len(section)
        header = pack("<8s8Q", b"PERFILE2", 104, self.attr_size + 16, 112, self.attr_size + 16, start, len(data), 0, 0)
        return (header + sum(1 << bit for bit in self.features).to_bytes(32, "little") + pack("<Q", EVENT_ID)
                + self.attr() + pack("<QQ", 104, 8) + data + table + b"".join(sections))

    def as_pipe(self) -> bytes:
        features = [record(80, pack("<Q", bit) + padded(section)) for bit, section in self.features.items()]
        return b"".join([pack("<8sQ", b"PERFILE2", 16), record(64, self.attr() + pack("<Q", EVENT_ID)),
                         *features, *self.records])
