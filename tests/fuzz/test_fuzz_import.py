"""The importers under libFuzzer, from generated seeds, for FUZZ_SECONDS each (default: 600)."""

import os
import subprocess
from struct import pack

import pytest

from support.branch_lists import MAGIC, protoc
from support.imports import SNAPSHOT_FILES, traced
from support.perf_data import COLLISION, OVERWRITE, RAW, SYNC, Recording, framed, padded, record, unit, zstd
from support.programs import Backtrail, build


def recording_of_everything(timed, cpu):
    recording = Recording(timed)
    recording.add(79, pack("<5QB7x", 21, 1 << 25, 77, 0, 0, 1))
    recording.info(unit(more=[1]), unit(1, 0x12), snapshots=True)
    recording.program(traced().symfs / "program")
    recording.program(traced().symfs / "program", "/jit-1.dump", identity=b"\x14" * 24, misc=0x4002)
    recording.event(1, pack("<ii3Q", -1, -1, 1 << 63, 4096, 0) + padded(b"[kernel.kallsyms]\0"), 1)
    for kind, body in [(7, pack("<4iQ", 5, 1000, 5, 1000, 0)), (4, pack("<4iQ", 5, 1000, 5, 1000, 0)),
                       (15, pack("<2i", 5, 5)), (2, pack("<2Q", 0, 1)), (21, pack("<Q", 1 << 56 | 0x110)),
                       (17, pack("<QIHH", 1 << 63, 8, 1, 0) + padded(b"bpf\0"))]:
        recording.event(kind, body)
    recording.run(SYNC * 2, flags=RAW | COLLISION, cpu=cpu)
    recording.aux(64, 48, RAW | OVERWRITE)
    recording.run(framed(SYNC, 0x10), flags=0, cpu=cpu * 2 + 1, tid=5)
    recording.features = {2: record(0, bytes(range(28)) + padded(b"/program\0")), 3: pack("<I8s", 8, b"host")}
    return recording


def perf_seeds(_):
    for timed, cpu in [(True, 0), (False, -1)]:
        recording = recording_of_everything(timed, cpu)
        yield from (recording.as_file(), recording.as_pipe())
        recording.compress(trace_too=True)
        yield recording.as_file()


def snapshot_seeds(_):
    texts = [text.replace("memory/", "").encode() for text in SNAPSHOT_FILES.values()]
    yield b"\f".join([*texts, SYNC, b"code"])


def branch_list_seeds(_):
    data = protoc("encode", b'magic: "%s" binary { path: "/a" build_id: "0a" type: 1 k { start: 9 } '
                  b'address { at: 4 atoms { bits: "a" length: 8 count: 1 } } }' % MAGIC)
    yield from (data, zstd(data))
    for compressed, message in enumerate((data, zstd(data))):
        yield MAGIC + pack("<IBI", 1, compressed, len(message)) + message


def bundle_seeds(directory):
    backtrail = Backtrail(build("native"), directory / "seeds")
    for name, data in zip([*SNAPSHOT_FILES, "trace.bin", "code.bin"], next(snapshot_seeds(None)).split(b"\f")):
        (directory / name).write_bytes(data)
    backtrail.run("export", backtrail.import_(directory), "--format", "bundle", "-o", directory / "bundle")
    subprocess.run(["sqlite3", directory / "bundle", "PRAGMA page_size = 512; VACUUM"], check=True)
    yield (directory / "bundle").read_bytes()


@pytest.mark.long
@pytest.mark.parametrize("importer, seeds", [("perf", perf_seeds), ("snapshot", snapshot_seeds),
                                             ("branch-list", branch_list_seeds), ("bundle", bundle_seeds)])
def test_importer(tmp_path, importer, seeds):
    (tmp_path / "corpus").mkdir()
    for number, seed in enumerate(seeds(tmp_path)):
        (tmp_path / f"corpus/{number}").write_bytes(seed)
    done = subprocess.run([build("fuzz", "tests/fuzz/import") / "tests/fuzz/import", "corpus", "-timeout=20",
                           "-rss_limit_mb=1024", f"-max_total_time={os.environ.get('FUZZ_SECONDS', 600)}"],
                          env=dict(os.environ, FUZZ_IMPORTER=importer, G_SLICE="always-malloc",
                                   G_DEBUG="fatal-warnings"),
                          cwd=tmp_path, stderr=subprocess.PIPE, text=True, errors="replace")
    print(*done.stderr.splitlines()[-80:], sep="\n")
    assert done.returncode == 0, f"the input is in {tmp_path}"
