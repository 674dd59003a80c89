"""Writing SPE's records, and perf.data files that hold them."""

import random
from dataclasses import dataclass
from struct import pack
from typing import Iterable, Iterator, Optional

from support.perf_data import PMU, TID, Recording, padded
from support.programs import TOP

WORKLOAD = TOP / "tests/workloads/spe.c"
N1, V2, UNKNOWN_CPU = 0x414FD0C1, 0x410FD4F1, 0x481FD010
RETIRED, L1_ACCESS, L1_REFILL, NOT_TAKEN, MISPREDICTED, LAST_LEVEL, LAST_LEVEL_MISS = 2, 4, 8, 64, 128, 256, 512
TLB_WALK = 32
FROM_L1, FROM_PEER, FROM_DRAM = 0, 9, 14
FIRST_TICK = 1_000_000


def line_of(remark: str) -> int:
    """Of the workload's source."""
    return next(number for number, line in enumerate(WORKLOAD.read_text().splitlines(), 1) if f"/* {remark} */" in line)


@dataclass
class Operation:
    pc: int
    kind: str = "other"
    operand: int = 0
    events: int = RETIRED
    cycles: int = 5
    source: Optional[int] = None
    tid: Optional[int] = TID
    ticks: Optional[int] = None
    extra: bytes = b""
    issue: int = 2

    def encode(self) -> bytes:
        kinds = {"other": b"\x48\0", "load": b"\x49\0", "store": b"\x49\1", "branch": b"\x4a\1",
                 "atomic": b"\x49\6"}
        data = pack("<BQ", 0xB0, self.pc | 1 << 63) + kinds[self.kind] + self.extra
        data += pack("<BHBHBH", 0x52, self.events, 0x98, self.cycles, 0x99, self.issue)
        data += pack("<BI", 0x65, self.tid) if self.tid is not None else b""
        data += pack("<BQ", 0xB1 if self.kind == "branch" else 0xB2, self.operand) if self.kind != "other" else b""
        data += pack("<BB", 0x43, self.source) if self.source is not None else b""
        return data + (pack("<BQ", 0x71, self.ticks) if self.ticks is not None else b"\1")


def encoded(operations: Iterable[Operation]) -> bytes:
    return b"".join(operation.encode() for operation in operations)


def random_operations(seed: int, count: int, code: int, first_tick: int = FIRST_TICK) -> Iterator[Operation]:
    """Their payloads are full of bytes that would be headers."""
    chance = random.Random(seed)
    for number in range(count):
        operand = int.from_bytes(bytes(chance.choices([0xB0, 0x71, 1, 0, 0x49, 0x52, 0x98], k=6)), "little")
        yield Operation(code + 4 * chance.randrange(64), chance.choice(["other", "load", "store", "branch"]), operand,
                        cycles=chance.randrange(4096), ticks=first_tick + 100 * number,
                        extra=bytes(chance.choice([0, 0, 3])))


class SpeRecording(Recording):
    """A tick is a nanosecond."""

    def __init__(self, version: int = 1, midr: int = N1, period: int = 1024, config: int = 1, events: int = 0,
                 excluded_events: int = 0):
        super().__init__(attr_size=136)
        self.period, self.config, self.events, self.excluded_events = period, config, events, excluded_events
        if version == 1:
            words = [PMU, 0]
            name = padded(f"0x{midr:016x}\0".encode(), 64)
            self.features[9] = pack("<I", len(name)) + name
        else:
            words = [2, 4, PMU, 2,
                     *(word for cpu in (0, 1) for word in (0x1010101010101010, cpu, 4, midr, PMU, 512, 0))]
        self.add(79, pack("<3Q", 0, 1, 0))
        self.add(70, pack(f"<{len(words) + 1}Q", 4, *words))

    def attr(self) -> bytes:
        attr = bytearray(super().attr())
        for offset, value in (8, self.config), (16, self.period), (56, self.events), (128, self.excluded_events):
            attr[offset:offset + 8] = pack("<Q", value)
        return bytes(attr)

    def thread(self, tid: int) -> None:
        self.event(7, pack("<4iQ", TID, TID, tid, TID, self.time + 1000))

    def data_map(self, start: int, size: int, path: str, time: Optional[int] = None) -> None:
        self.event(1, pack("<ii3Q", TID, TID, start, size, 0) + padded(path.encode() + b"\0"), 0x2002, time=time)

    def operations(self, operations: Iterable[Operation], cpu: int = 0) -> None:
        self.run(encoded(operations), flags=0, cpu=cpu)
