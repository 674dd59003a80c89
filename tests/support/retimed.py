"""A generated trace taken apart, so that its timestamps can be changed and its thread moved between CPUs."""

import re
from pathlib import Path
from struct import pack
from typing import Union

from support.generated import Generated
from support.many_streams import END, FIRST_TICK
from support.perf_data import SYNC, TID, Recording, unit
from support.programs import Backtrail

Packet = Union[bytes, int]  # a timestamp is its value
PACKET = re.compile(rb"\0{11}\x80\x01(\x01.|\0)|\x85.{13}|\x95[\x80-\xff]?.|\x9a.{4}|\x9d.{8}|\x06.|"
                    rb"\x02[\x80-\xff]{0,8}.|.", re.DOTALL)
TRACE_ON, SWITCH, OUT, AWAY = b"\x04", 15, 0x2000, 10000


def packets_of(program: Generated) -> list[Packet]:
    packets: list[Packet] = []
    ticks = 0
    for found in PACKET.finditer(program.trace.read_bytes()):
        if found[0][0] == 2:
            bits = 7 * len(found[0][1:])
            ticks = ticks >> bits << bits | sum((byte & 0x7F) << 7 * at for at, byte in enumerate(found[0][1:]))
        packets.append(ticks if found[0][0] == 2 else found[0])
    return packets


def encode(packets: list[Packet], tid: int = TID) -> bytes:
    return b"".join(bytes([2, *(packet >> shift & 0x7F | 0x80 for shift in range(0, 56, 7)), 0])
                    if isinstance(packet, int) else packet.replace(pack("<BI", 0xB0, TID), pack("<BI", 0xB0, tid))
                    for packet in packets)


def is_sync(packet: Packet) -> bool:
    return isinstance(packet, bytes) and packet.startswith(SYNC)


def timestamps_in(packets: list[Packet]) -> list[int]:
    return [at for at, packet in enumerate(packets) if isinstance(packet, int)]


class Machine:
    """Three CPUs. The thread TID changes between the first `cpus` at each system call; TID + 1 may have the last."""

    def __init__(self, program: Generated, cpus: int):
        self.program, self.switches = program, list[tuple[int, int, int]]()
        self.streams: list[list[Packet]] = [[SYNC + b"\x01\0"] if cpu else [] for cpu in range(cpus)]
        turn, now, packets = 0, FIRST_TICK, packets_of(program)
        self.switches.append((now - 2000, 0, TID))
        for at, packet in enumerate(packets):
            if packet == TRACE_ON and at > 1:
                self.switches += [(now + 2000, turn % cpus, 0), (now + AWAY - 2000, (turn + 1) % cpus, TID)]
                turn, now = turn + 1, now + AWAY
            now = packet + turn * AWAY if isinstance(packet, int) else now
            self.streams[turn % cpus].append(now if isinstance(packet, int) else packet)
            if at > 2 and packets[at - 1] == TRACE_ON:
                self.streams[turn % cpus].append(now)

    def load(self, backtrail: Backtrail, neighbour: bytes = b"") -> int:
        recording, path = Recording(), Path(f"{backtrail.store}.data")
        recording.add(79, pack("<5QB7x", 0, 1, 0, 0, 0, 1))
        recording.info(*(unit(cpu, 1 + cpu) for cpu in range(3)))
        for tid in TID, TID + 1:
            recording.program(self.program.symfs / "program", tid=tid)
        for cpu in range(3):
            recording.event(12, pack("<ii", TID, TID), cpu=cpu, time=FIRST_TICK - 20000)
        for time, cpu, to in self.switches:
            recording.event(SWITCH, pack("<ii", to, to), OUT, cpu, tid=TID - to, time=time)
        for cpu, trace in [*enumerate(map(encode, self.streams)), *[(2, neighbour)] * bool(neighbour)]:
            recording.event(11, pack("<3Q", 0, len(trace), 0x100), cpu=cpu, time=END)
            recording.trace(trace, cpu=cpu, tid=-1)
        path.write_bytes(recording.as_file())
        return backtrail.import_(path, "--symfs", self.program.symfs)
