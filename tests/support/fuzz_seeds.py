"""The inputs that each fuzz target starts from. All are generated; tests/fuzz/*.c give their layouts."""

import functools
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from struct import pack
from typing import Callable, Iterator

from support import spe
from support.branch_lists import MAGIC, protoc
from support.generated import Generated, compile_static, generate
from support.imports import SCRATCH, SNAPSHOT_FILES
from support.perf_data import COLLISION, OVERWRITE, RAW, SYNC, Recording, framed, padded, record, unit
from support.programs import TOP, Backtrail, build


@functools.cache
def small_trace() -> Generated:
    directory = Path(SCRATCH.name) / "fuzz"
    compile_static([TOP / "tests/workloads/fuzz/branches.c"], directory / "symfs/program", "-nostdlib", "-estart",
                   "-fno-asynchronous-unwind-tables", "-Wl,-z,max-page-size=4096")
    return generate(directory, options="ts=100,sync=128")


def small_code() -> bytes:
    return (small_trace().symfs / "program").read_bytes()[:768]


def stored_frame(data: bytes) -> bytes:
    """A zstd frame with no compression and no checksum, so that a mutation reaches what is in it."""
    return b"\x28\xb5\x2f\xfd\xa0" + pack("<II", len(data), len(data) << 3 | 1)[:7] + data


def recording_of_everything(timed: bool, cpu: int) -> Recording:
    recording = Recording(timed)
    recording.add(79, pack("<5QB7x", 21, 1 << 25, 77, 0, 0, 1))
    recording.info(unit(more=[1]), unit(1, 0x12), snapshots=True)
    recording.program(small_trace().symfs / "program")
    recording.program(small_trace().symfs / "program", "/jit-1.dump", identity=b"\x14" * 24, misc=0x4002)
    recording.event(1, pack("<ii3Q", -1, -1, 1 << 63, 4096, 0) + padded(b"[kernel.kallsyms]\0"), 1)
    for kind, body in [(7, pack("<4iQ", 5, 1000, 5, 1000, 0)), (4, pack("<4iQ", 5, 1000, 5, 1000, 0)),
                       (15, pack("<2i", 5, 5)), (2, pack("<2Q", 0, 1)), (21, pack("<Q", 1 << 56 | 0x110)),
                       (17, pack("<QIHH", 1 << 63, 8, 1, 0) + padded(b"bpf\0"))]:
        recording.event(kind, body)
    recording.run(small_trace().trace.read_bytes()[:200], flags=RAW | COLLISION, cpu=cpu)
    recording.aux(64, 48, RAW | OVERWRITE)
    recording.run(framed(SYNC, 0x10), flags=0, cpu=cpu * 2 + 1, tid=5)
    recording.features = {2: record(0, bytes(range(28)) + padded(b"/program\0")), 3: pack("<I8s", 8, b"host")}
    return recording


def perf_seeds() -> Iterator[bytes]:
    for version in 1, 2:
        sampled = spe.SpeRecording(version=version)
        sampled.data_map(0x5000, 0x1000, "//anon")
        sampled.operations(spe.random_operations(version, 20, 0x400100))
        yield sampled.as_file()
    for timed, cpu in [(True, 0), (False, -1)]:
        recording = recording_of_everything(timed, cpu)
        yield from (recording.as_file(), recording.as_pipe())
        recording.compress(trace_too=True)
        yield recording.as_file()


def snapshot_seeds() -> Iterator[bytes]:
    texts = [text.replace("memory/", "").encode() for text in SNAPSHOT_FILES.values()]
    trace, code = (data.replace(b"\f", b"\r") for data in (small_trace().trace.read_bytes()[:200], small_code()))
    yield b"\f".join([*texts, trace, code])
    texts[1] += b"length=0x200\noffset=0\nspace=N\n[dump2]\nfile=absent.bin\naddress=0x400200\nlength=64\n"
    texts[2] = texts[2].replace(b"type=ETE", b"type=ETM4").replace(b"0x4100fff0", b"0x4100f440")
    for form in (b"coresight", b"dstream_coresight"):
        yield b"\f".join([*texts[:3], texts[3].replace(b"source_data", form).replace(b".bin", b".bin,trace.bin"),
                          framed(trace, 0x10).replace(b"\f", b"\r"), code])


def branch_list_seeds() -> Iterator[bytes]:
    data = protoc("encode", b'magic: "%s" binary { path: "/a" build_id: "0a" type: 1 k { start: 9 } '
                  b'address { at: 4 atoms { bits: "a" length: 8 count: 1 } } }' % MAGIC)
    yield from (data, stored_frame(data))
    for compressed, message in enumerate((data, stored_frame(data))):
        yield MAGIC + pack("<IBI", 1, compressed, len(message)) + message


def bundle_of(data: bytes, change: str = "", *values: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        backtrail = Backtrail(build("native"), directory / "store")
        (directory / "input").write_bytes(data)
        session = backtrail.import_(directory / "input", "--symfs", small_trace().symfs)
        backtrail.run("export", session, "--format", "bundle", "-o", directory / "bundle")
        with closing(sqlite3.connect(directory / "bundle", isolation_level=None)) as db:
            db.create_function("value", 1, values.__getitem__)
            db.create_function("stored", 1, lambda data: stored_frame(subprocess.check_output(["unzstd"], input=data)))
            db.executescript(f"UPDATE chunks SET data = stored(data); {change}; PRAGMA page_size = 512; VACUUM")
        return (directory / "bundle").read_bytes()


def bundle_seeds() -> Iterator[bytes]:
    live = """UPDATE session SET source = 'trace', origin_ns = 9000;
        INSERT INTO triggers VALUES ('crash', 'why', 1000, 0, 9000, 9500, 1000, 'main', 100);
        INSERT INTO counters VALUES (0, 'cycles', 0, 9000, 100, 9000, 4500);
        INSERT INTO switches VALUES (0, 10, 0, 1000), (0, 9000, 1000, 5);
        INSERT INTO switch_spans VALUES (0, 0, 20000);"""
    sampled = """DELETE FROM runs; DELETE FROM chunks; DELETE FROM units; UPDATE session SET source = 'sampled';
        INSERT INTO sampling VALUES (97, 'aarch64');
        INSERT INTO sample_rings VALUES (0, 'cpu-clock', 0, 20000, 1, 1);
        INSERT INTO sample_chunks VALUES (0, value(0));
        INSERT INTO wait_tiers VALUES (10000000, 5000, 20000), (100000000, 0, 20000);
        INSERT INTO wait_chunks VALUES (value(1))"""
    words = [1 << 63 | 8, 0x400140, 0x400180, 0x4001C0, 0x7010, 0x400190, 0, 0x4001D0]
    samples = b"".join(pack("<q2i4H11Q", 8000 + flags, 1000, 1000, 1, 3, 4, flags, 0x7000, 0x7000, 0x400180, *words)
                       for flags in range(3))
    waits = b"".join(pack("<qiI24s", 100, 1001, ended, b"futex") + samples[:len(samples) // 3] for ended in range(2))
    yield bundle_of(recording_of_everything(True, 0).as_file(), live)
    yield bundle_of(small_trace().perf_data.read_bytes())
    yield bundle_of(small_trace().perf_data.read_bytes(), live + sampled, stored_frame(samples),
                    stored_frame(waits))
    yield bundle_of(protoc("encode", b'magic: "%s" binary { path: "/program" address { at: 0x400180 '
                           b'atoms { bits: "ab" length: 16 count: 3 } } }' % MAGIC))


def sideband_seeds() -> Iterator[bytes]:
    def mapping(pid: int, start: int, inode: int, path: bytes, misc: int = 2) -> tuple[int, bytes, int]:
        return 10, pack("<ii3QIIQQII", pid, pid, start, 0x3000, 0, 8, 1, inode, 0, 5, 2) + padded(path + b"\0"), misc

    events = [(3, pack("<ii8s", 1, 1, b"init"), 0x2000), mapping(1, 0x1000, 1, b"/a"), mapping(1, 0x2000, 2, b"/b"),
              (7, pack("<4iQ", 2, 1, 2, 1, 0), 0), (7, pack("<4iQ", 2, 2, 3, 2, 0), 0),
              mapping(2, 0x3000, 0, b"//anon"), (2, pack("<2Q", 0, 1), 0),
              (3, pack("<ii8s", 2, 2, b"next"), 0x2000), mapping(2, 0, 20, b"/c", 0x4002),
              (17, pack("<QIHH8s", 1 << 63, 8, 1, 0, b"bpf"), 0), (15, pack("<2i", 1, 1), 0x2000),
              (4, pack("<4iQ", 2, 1, 2, 1, 0), 0), (7, pack("<4iQ", 2, 1, 2, 1, 0), 0)]
    for options, folded, more in [(0, 0, b""), (8, 6, b""), (1, 12, bytes(24))]:
        yield bytes([options, folded]) + b"".join(record(kind, body + pack("<iiQ", 1, 1, 1000 * at) + more, misc)
                                                  for at, (kind, body, misc) in enumerate(events, 1))


def jit_seeds() -> Iterator[bytes]:
    load = pack("<II4Q", 1, 1, 0x1000, 0x1000, 8, 1) + b"compiled\0" + bytes(8)
    move = pack("<II5Q", 1, 1, 0x1004, 0x1000, 0x1004, 8, 1)
    records = b"".join(pack("<IIQ", kind, 16 + len(body), 2000 * at) + body
                       for at, (kind, body) in enumerate([(0, load), (1, move), (0, load), (3, b"")], 1))
    for options, by_counter in [(0, 0), (4, 0), (8, 0), (24, 1)]:
        yield bytes([options]) + pack("<6I2Q", 0x4A695444, 1, 40, 183, 0, 1, 1000, by_counter) + records
    yield b"\1" + "\ufeff1000 40 first one\r\n0x1020 100 second\nff0 20 early\n1800 8000 long\n".encode()
    yield b"\2" + b"1000 T _stext\n1000 t a\n1040 W b\t[module]\n1080 t a.cold\n10c0 d data\n1100 t $x\n"


def call_chunk_seeds() -> Iterator[bytes]:
    columns = [b"\1\2\2\3", b"\x08\x21\x06\x10", b"\0\5\5\x90\1", b"\x7f\4\4\1", b"\1\2\3\4", b"\x40\2\2\1",
               b"\7\1\1\2"]
    data = bytes(map(len, columns)) + b"".join(columns)
    summary, endings = b"\1\1\x40\x7f\1\2\2\4", b"\0\1\4\x50\x50\x7f"
    yield pack("<BHiBB", 0, 3, 1, len(endings), len(summary)) + endings + summary + data
    yield pack("<BHiBB", 1, 3, 1, 0, len(stored_frame(summary))) + stored_frame(summary) + stored_frame(data)


def config_seeds() -> Iterator[bytes]:
    example = (TOP / "conf/backtrail.yaml").read_text()
    rules = ["{signal: [segv, 6], handled: true, process: [a*], unit: b.service, cgroup: /c, delay: 1h 30min}",
             "{function: {image: /a, name: f, slower_than: 20ms}, limit: 10 per minute}",
             "{pressure: {resource: io, stall: 150ms, window: 2s, full: true}, limit: none}",
             "{tracepoint: {name: 'oom:mark_victim', filter: pid > 1}, limit: 1/10m}", "{unit_failed: [a, b]}",
             "{journal: {match: 'a(b|c)+', identifier: [d], priority: err}}", "{timer: 1.5s}", "{application: [late]}"]
    texts = [example, re.sub(r"(?m)^( *)# (?=[a-z_]+:| |-)", r"\1", example), *rules, f"triggers: [{', '.join(rules)}]",
             "history: {max_age: 10min, max_log_size: &a 8M, image_quota: 1.5G, max_image_size: *a, max_jit_size: 0}\n"
             "worker: {user: a, memory: 4 GiB, cpu_time: 1h}\naccess: {read: a, trigger: b, admin: c}\n"
             "metrics: {file: none}\ncapture: {cpus: [0-15, 32], keep-awake: yes}\ncounters: [[r11, cycles], r8]\n"]
    return (text.encode() for text in texts)


# What the generator never writes: an interrupt into the kernel, its return, another thread, and an overflow.
UNGENERATED = (b"\x06\x1d\x9a\x60\0\x40\0" + b"\x81\x31\x9d\x60\0\x40\0\0\x80\xff\xff\xf7\xf7\xf6\x07"
               b"\x81\xb0\xe9\3\0\0\x9d\x60\0\x40\0\0\0\0\0\xf7\xf6\0\5")


def follower_seeds() -> Iterator[bytes]:
    trace, code = small_trace().trace.read_bytes(), small_code()
    plain, speculating = (0x841, 0x2801CEA1, 0x488, 0), (0x851, 0x0801CEA1, 0x488, 16)
    stacking = (0x1841, 0x2801CEA1, 0x488, 0)
    for options, registers in [(0, plain), (1, plain), (0x10, plain), (0x28, plain), (0xB8, plain), (0x52, plain),
                               (0x36, plain), (0x10, speculating), (0x12, stacking)]:
        for data in (trace, trace[:trace.index(SYNC, 1)] + UNGENERATED + trace[trace.index(SYNC, 1):300]):
            data = framed(data, 0x10) if options & 4 else data
            yield pack("<B4IHH", options, *registers, len(code), len(data) // 32 * 16) + code + data


def scanner_seeds() -> Iterator[bytes]:
    trace = small_trace().trace.read_bytes()
    second = trace.index(SYNC, 1)
    for options, minor in [(0, 0), (2, 1), (14, 0), (1, 0), (11, 4)]:
        for data in (trace[:400], trace[:second] + UNGENERATED[:-2].replace(b"\x07", b"\x07" * (options & 1))):
            yield pack("<2B4I", options, minor, 0x8C1, 0x2801CEA1, 0x1088, 0) + data


def spe_seeds() -> Iterator[bytes]:
    records = b"".join(operation.encode() for operation in spe.random_operations(1, 40, 0x400100))
    yield from (records, records[7:-5], b"\x22\x00\x21\xb7" + bytes(8) + records)


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "perf": perf_seeds, "snapshot": snapshot_seeds, "bundle": bundle_seeds, "branch-list": branch_list_seeds,
    "sideband": sideband_seeds, "jit": jit_seeds, "call-chunk": call_chunk_seeds, "config": config_seeds,
    "follower": follower_seeds, "spe": spe_seeds, "scanner": scanner_seeds,
}
