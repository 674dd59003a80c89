"""Past each limit in docs/, the refusal names the limit, within a cap on memory and CPU time."""

import sqlite3
import subprocess
from contextlib import closing
from struct import pack

import pytest

from support.branch_lists import MAGIC
from support.fuzz_seeds import bundle_of, small_trace
from support.imports import SNAPSHOT_FILES, recording_of
from support.perf_data import SYNC, Recording, padded, record, unit, zstd

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def capped(build_kind, backtrail):
    def run(command, status=1, mebibytes=256, seconds=5):
        # ASan reserves terabytes, and is several times slower.
        caps = [f"--as={mebibytes * MIB}", f"--cpu={seconds}"] if build_kind == "native" else [f"--cpu={4 * seconds}"]
        done = subprocess.run(["prlimit", *caps, *command], env=backtrail.environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr
    return run


def repeated(byte, size):
    """A zstd frame of run-length blocks."""
    blocks = [(min(128 << 10, size - at) << 3 | 2 | (size - at <= 128 << 10)).to_bytes(3, "little") + byte
              for at in range(0, size, 128 << 10)]
    return b"\x28\xb5\x2f\xfd\xc0\x38" + pack("<Q", size) + b"".join(blocks)


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def holding(data):
    return lambda directory: sparse(directory / "input", data(), None)


def perf_header(events, ids):
    return (pack("<8s8Q32x", b"PERFILE2", 104, 144, 104, 144 * events, 2 * GIB - 8, 8, 0, 0)
            + Recording().attr() + pack("<QQ", 248, 8 * ids))


def compressed_records():
    recording = Recording()
    recording.add(81, repeated(b"\x44", GIB))
    return recording.as_file()


def compressed_trace(*sizes):
    recording = recording_of(small_trace())
    recording.compress()
    for size in sizes:
        recording.trace(repeated(b"\x70", size))
    return recording.as_file()


def snapshot(**changes):
    def write(directory):
        for name, text in SNAPSHOT_FILES.items():
            (directory / name).write_text(changes.get(name[:-4], lambda same: same)(text))
        (directory / "trace.bin").write_bytes(SYNC)
        return directory
    return write


def huge_ini_file(directory):
    sparse(snapshot()(directory) / "cpu.ini", b"[device]\n", 100 * GIB)
    return directory


def many_mappings(directory):
    """Each of a buffer's sources sees every dump."""
    sources, dumps = range(1, 101), range(10_001)
    snapshot(snapshot=lambda text: text.replace("d1=ete.ini\n", "".join(f"d{n}={n}.ini\n" for n in sources)),
             cpu=lambda text: text + "".join(f"[dump{n + 2}]\nfile=trace.bin\naddress={16 * n}\n" for n in dumps),
             trace=lambda text: text.replace("source_data", "coresight").replace(
                 "ETE_0=ETB_0\n", "".join(f"ETE_{n}=ETB_0\n" for n in sources)).replace("=ETE_0", "=ETE_1"))(directory)
    for n in sources:
        (directory / f"{n}.ini").write_text(SNAPSHOT_FILES["ete.ini"].replace("ETE_0", f"ETE_{n}")
                                            .replace("=0x10\n", f"={n}\n"))
    return directory


def framed_list(message, compressed, padding=0):
    return MAGIC + pack("<IBI", 1, compressed, len(message)) + message + bytes(padding)


def bundle(script):
    def write(directory):
        path = sparse(directory / "input", bundle_of(small_trace().perf_data.read_bytes()), None)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script.replace("CHUNKS", "(WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n"
                                            f" LIMIT 40000) SELECT i, x'{repeated(b'p', 256 << 10).hex()}' FROM n)"))
        return path
    return write


def case(name, write, cause, *marks, **caps):
    return pytest.param(write, cause, caps, id=name, marks=marks)


@pytest.mark.parametrize("write, cause, caps", [
    case("events", lambda at: sparse(at / "input", perf_header(5_000_000, 0), 2 * GIB), "more than 4096 events"),
    case("event ids", lambda at: sparse(at / "input", perf_header(1, 100_000_000), 2 * GIB), "or 4194304 ids"),
    case("events in a pipe", holding(lambda: b"PERFILE2" + pack("<Q", 16) + record(64, Recording().attr()) * 4097),
         "more than 4096 events"),
    case("compressed records", holding(compressed_records), "over 1000 times the file's size"),
    case("compressed trace", holding(lambda: compressed_trace(100 * GIB)), "over 1 GiB of trace", pytest.mark.long,
         seconds=20),
    case("all compressed trace", holding(lambda: compressed_trace(GIB, GIB)), "over 1000 times", pytest.mark.long,
         seconds=20),
    case("devices", snapshot(snapshot=lambda text: text.replace("d1=", "".join(f"e{n}=cpu.ini\n" for n in range(1024))
                                                                + "d1=")), "more than 1024 devices"),
    case("buffers", snapshot(trace=lambda text: text.replace("=b0", "=" + "b0," * 256 + "b0")), "than 256 buffers"),
    case("INI file", huge_ini_file, "at most 1 MiB"),
    case("mappings of dumps", many_mappings, "more than 1000000 dumps", pytest.mark.long, seconds=20),
    case("message", lambda at: sparse(at / "input", MAGIC + pack("<IBI", 1, 0, 129 * MIB), 130 * MIB), "128 MiB"),
    case("compressed message", holding(lambda: framed_list(repeated(b"\0", 10 * GIB), 1, MIB)), "128 MiB",
         mebibytes=512),
    case("compressed list", holding(lambda: zstd(b"\x0a\x18" + MAGIC + b"\x12\0" * 30 * MIB)), "over 200 times"),
    case("memory of a message", holding(lambda: framed_list(b"\x12\0" * 30 * MIB, 0)), "1 GiB of memory",
         pytest.mark.long, mebibytes=1536, seconds=20),
    case("value", bundle("INSERT INTO notes(text) VALUES (hex(zeroblob(9 << 20)))"), "too big"),
    case("images", bundle(f"INSERT INTO files SELECT '{'0' * 40}', * FROM CHUNKS"), "images would unpack to over 200"),
    case("trace", bundle("DELETE FROM chunks; INSERT INTO chunks SELECT 1, * FROM CHUNKS;"
                         " UPDATE runs SET size = 40000 << 18"), "trace would unpack to over 1000"),
])
def test_an_import_is_refused(backtrail, capped, tmp_path, write, cause, caps):
    (tmp_path / "given").mkdir()
    assert cause in capped(backtrail.command("import", write(tmp_path / "given")), **caps)
    assert backtrail.json("list") == []


JITDUMP = pack("<6I2Q", 0x4A695444, 1, 40, 183, 0, 1, 1000, 0)


def huge_jitdump(path):
    sparse(path, JITDUMP, GIB + 1)


def jitdump_of_moves(path):
    load = pack("<IIQII4Q", 0, 62, 1, 1, 1, 0, 0x1000, 4, 1) + b"f\0code"
    path.write_bytes(JITDUMP + load + pack("<IIQII5Q", 1, 64, 1, 1, 1, 0, 0x1000, 0x1000, 4, 1) * (2 * MIB + 1))


@pytest.mark.parametrize("write", [huge_jitdump, pytest.param(jitdump_of_moves, marks=pytest.mark.long)])
def test_a_jitdump_is_left_out(backtrail, capped, tmp_path, write):
    write(tmp_path / "jit-1.dump")
    recording = Recording()
    recording.info(unit())
    recording.event(10, pack("<ii3Q24xII", 1, 1, 0x9000, 0x1000, 0, 5, 2) + padded(b"/jit-1.dump\0"), 2)
    recording.run(SYNC)
    (tmp_path / "input").write_bytes(recording.as_file())
    command = backtrail.command("import", tmp_path / "input", "--symfs", tmp_path, "--threads", 1)
    assert "/jit-1.dump is too large" in capped(command, status=0, mebibytes=512)


CONFIGURATIONS = {
    "limit of 256 KiB": None,
    "more than 16 levels": "[" * 250_000,
    "more than 100 aliases": "".join(f"k{n}: &a{n + 1} [{f'*a{n},' * 9 if n else 'x'}]\n" for n in range(1000)),
    "more than 64 rules": "triggers:\n" + "- {timer: 1h}\n" * 18_000,
    "256 items": "triggers: {application: [" + "a," * 100_000 + "]}",
    "limit of 4096 bytes": "triggers: {journal: '" + "(a|b)" * 50_000 + "'}",
}


@pytest.mark.parametrize("cause", CONFIGURATIONS)
def test_a_configuration_is_refused(backtrail, capped, tmp_path, cause):
    text = CONFIGURATIONS[cause]
    path = sparse(tmp_path / "c.yaml", (text or "").encode(), None if text else 100 * GIB)
    assert cause in capped([backtrail.programs / "backtraild", "--check-config", "--config", path])
