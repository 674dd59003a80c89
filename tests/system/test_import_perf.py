"""The forms that a perf.data takes, each around one trace whose content is known."""

import gzip
import json
import random
import re
import subprocess
from collections import Counter
from struct import pack

import pytest

from support.generated import path_hash, ranges_of
from support.imports import assert_no_session, load, recording_of, stored, totals, traced
from support.perf_data import (BARRIER, COLLISION, ETMV3, ETMV4, OVERWRITE, RAW, SYNC, TID, TRUNCATED, Recording,
                               framed, padded, record, unit, zstd)

NO_LOSS, OVERWRITTEN, WRAP, FULL = range(4)


@pytest.fixture
def program():
    return traced()


@pytest.fixture
def trace(program):
    return program.trace.read_bytes()


def assert_whole(backtrail, program):
    assert totals(backtrail) == (program.ranges, program.instructions)
    assert path_hash(ranges_of(backtrail, "last")) == program.path_hash


def runs(backtrail, columns="size, loss"):
    return stored(backtrail, f"SELECT {columns} FROM runs ORDER BY id", "raw")


def saved_trace(backtrail):
    chunks = b"".join(data for data, in stored(backtrail, "SELECT data FROM chunks ORDER BY run, number", "raw"))
    return subprocess.run(["zstd", "-dc"], input=chunks, stdout=subprocess.PIPE, check=True).stdout


@pytest.mark.parametrize("version, words", [
    (0, unit(magic=ETMV4, counted=False)), (1, unit(magic=ETMV4)), (1, unit()), (2, unit(more=[1])),
    (2, unit(trace_id=0x80000010, more=[1])), (3, unit(more=[1, 5, 6, 7]))])
def test_versions_of_the_trace_units_description(backtrail, program, trace, version, words):
    recording = Recording()
    recording.info(words, version=version)
    recording.program(program.symfs / "program")
    recording.run(trace)

    assert load(backtrail, recording.as_file()) == ""
    assert_whole(backtrail, program)
    assert stored(backtrail, "SELECT buffer, trace_id, cpu FROM streams") == [("aux", 0x10, 0)]


@pytest.mark.parametrize("form", ["pipe", "compressed", "padded", "simpleperf", "short attr", "long attr"])
def test_containers(backtrail, program, trace, form):
    recording = recording_of(program, attr_size={"short attr": 96, "long attr": 200}.get(form, 128))
    recording.features[3] = pack("<I64s", 64, b"db7")
    recording.run(trace)
    if form in ("compressed", "padded", "simpleperf"):
        recording.compress(83 if form == "padded" else 81, trace_too=form == "simpleperf")

    assert load(backtrail, recording.as_pipe() if form == "pipe" else recording.as_file()) == ""
    assert_whole(backtrail, program)
    assert stored(backtrail, "SELECT host, source FROM session") == [("db7", "perf")]


def test_a_pipe_on_standard_input(backtrail, program, trace):
    recording = recording_of(program)
    recording.run(trace)
    subprocess.run(backtrail.command("import", "-", "--symfs", program.symfs), input=recording.as_pipe(),
                   env=backtrail.environment, check=True)
    assert_whole(backtrail, program)


def test_unknown_records_and_features_are_passed_over(backtrail, program, trace):
    recording = recording_of(program)
    recording.event(45, bytes(24))
    recording.add(9, b"\xff" * 40)
    recording.add(99, b"\xff" * 8)
    recording.records.append(record(66, pack("<II", 16, 0)) + b"\x01" * 16)
    recording.records.append(pack("<IHH", 32769, 1, 24) + b"\x01" * (0x10000 + 16))
    recording.features.update({40: b"new", 200: b"newer"})
    recording.start()
    recording.event(11, pack("<5Q", 0, len(trace), RAW | 0x40, 1, 2))
    recording.trace(trace)

    assert load(backtrail, recording.as_file()) == ""
    assert_whole(backtrail, program)


def test_a_run_in_several_pieces_leaves_out_their_padding(backtrail, program, trace):
    recording = recording_of(program)
    recording.trace(trace[:1001])
    recording.aux(0, len(trace))
    recording.trace(trace[1001:2002], 1001)
    recording.trace(trace[2002:], 2002)

    load(backtrail, recording.as_file())
    assert runs(backtrail) == [(len(trace), NO_LOSS)]
    assert saved_trace(backtrail) == trace


def test_overlapping_snapshots_keep_each_byte_once(backtrail, program):
    chance = random.Random(1)
    ring = chance.randbytes(20000)
    recording = Recording()
    recording.info(unit(), snapshots=True)
    for end, size, flags in [(1000, 1000, 0), (8192, 7192, COLLISION), (9001, 809, 0)]:
        recording.aux(end, size, RAW | OVERWRITE | flags)
    recording.trace(ring[3000:9001], 3000)
    recording.aux(10003, 1002, RAW | OVERWRITE)
    recording.trace(ring[4000:10003], 4000)
    recording.trace(ring[4000:10003], 4000)
    recording.aux(20000, 9997, RAW | OVERWRITE)
    recording.trace(ring[14000:], 14000)

    load(backtrail, recording.as_file())
    assert runs(backtrail) == [(5192, OVERWRITTEN), (809, WRAP), (1002, NO_LOSS), (6000, OVERWRITTEN)]
    assert saved_trace(backtrail) == ring[3000:10003] + ring[14000:]


def test_a_clipped_run_of_frames_starts_at_a_frame(backtrail, program, trace):
    frames = framed(trace, 0x10)
    recording = Recording()
    recording.info(unit(), snapshots=True)
    recording.program(program.symfs / "program")
    recording.aux(len(frames), len(frames), OVERWRITE)
    recording.trace(frames[1000:], 1000)

    load(backtrail, recording.as_file())
    assert saved_trace(backtrail) == frames[1008:]
    assert 0 < totals(backtrail)[0] < program.ranges


def test_each_run_has_its_times_its_thread_and_its_loss(backtrail, program):
    recording = recording_of(program)
    for offset, flags in [(0, COLLISION), (64, TRUNCATED), (128, 0), (192, TRUNCATED)]:
        if offset != 64:
            recording.start(cpu=0)
        recording.aux(offset, 60, RAW | flags)
    recording.trace(SYNC * 21, cpu=-1)

    assert "lost 2 times" in load(backtrail, recording.as_file())
    assert runs(backtrail, "size, loss, from_ns, until_ns, tid") == [
        (60, NO_LOSS, 3000, 4000, TID), (60, WRAP, 4000, 5000, TID), (60, FULL, 6000, 7000, TID),
        (60, NO_LOSS, 8000, 9000, TID), (0, FULL, 9000, 9000, TID)]


def test_records_without_times_keep_their_order(backtrail, program, trace):
    recording = recording_of(program, timed=False)
    recording.run(trace, cpu=-1)
    recording.program(traced("-O0").symfs / "program", "/another")

    load(backtrail, recording.as_file())
    assert stored(backtrail, "SELECT ordinal_times FROM session", "raw") == [(1,)]
    assert_whole(backtrail, program)


def test_threads_have_rings_of_their_own(backtrail, program, trace):
    recording = recording_of(program, timed=False)
    recording.run(trace, cpu=-1)
    recording.run(SYNC, cpu=-1, tid=TID + 1)

    load(backtrail, recording.as_file())
    assert runs(backtrail, "buffer, tid, size") == [(1, TID, len(trace)), (2, TID + 1, len(SYNC))]


def test_announced_trace_ids_overrule_the_guessed_ones(backtrail, program, trace):
    recording = Recording()
    recording.info(*(unit(cpu, 0x10 + 2 * cpu, more=[1]) for cpu in range(4)), version=2)
    recording.program(program.symfs / "program")
    for cpu, sink, trace_id in [(0, 0xA, 0x12), (1, 0xA, 0x01), (2, 0xB, 0x01)]:
        recording.event(21, pack("<Q", 1 << 56 | sink << 8 | trace_id), cpu=cpu)
    recording.run(framed(trace, 0x01), flags=0, cpu=0)
    recording.run(BARRIER + framed(trace, 0x01), flags=0, cpu=2)

    load(backtrail, recording.as_file())
    assert stored(backtrail, "SELECT buffer, cpu, trace_id, ranges FROM streams ORDER BY id") == [
        ("aux", 0, 0x12, 0), ("aux", 1, 0x01, program.ranges), ("aux2", 2, 0x01, program.ranges)]
    assert runs(backtrail, "loss") == [(NO_LOSS,), (OVERWRITTEN,)]


def test_a_shared_sinks_run_starts_with_the_first_cpu(backtrail):
    recording = Recording()
    recording.info(unit(0), unit(1, 0x12))
    for second in (1, 3):
        recording.time = second * 10**9
        recording.start(cpu=1)
        recording.start(cpu=0)
        recording.time += 10**9
        recording.aux(16 * second, 16, flags=0, cpu=0)
    recording.trace(framed(SYNC, 0x12) * 4, cpu=0)

    load(backtrail, recording.as_file())
    assert runs(backtrail, "from_ns, until_ns") == [(n * 10**9 + 1000, (n + 1) * 10**9 + 3000) for n in (1, 3)]


@pytest.mark.parametrize("more, has_zero, kept", [([], 1, 1), ([1], 1, 1), ([2**64 - 1], 1, 0), ([1], 0, 0)])
def test_the_clock_is_kept_unless_it_is_not_the_traces(backtrail, more, has_zero, kept):
    recording = Recording()
    recording.add(79, pack("<5QB7x", 21, 1 << 25, 77, 0, 0, has_zero))
    recording.info(unit(more=more))
    recording.run(SYNC)

    load(backtrail, recording.as_file())
    assert stored(backtrail, "SELECT zero, mult, shift FROM clock", "raw") == [(77, 1 << 25, 21)] * kept


def test_build_ids_come_from_the_record_or_from_the_table(backtrail, program):
    file, own, short = program.symfs / "program", bytes(range(0xA0, 0xB4)), bytes(range(1, 17))
    recording = recording_of(program)
    recording.program(file, "/own", identity=b"\x14\0\0\0" + own, misc=0x4002)
    recording.program(file, "/stale-flag", identity=pack("<IIQQ", 8, 1, 99, 5), misc=0x4002)
    recording.features[2] = record(0, pack("<i24s", -1, short) + padded(b"/program\0"), 2)
    recording.run(SYNC)

    load(backtrail, recording.as_file())
    assert stored(backtrail, "SELECT path, build_id FROM images", "raw") == [
        ("/program", short.hex()), ("/own", own.hex()), ("/stale-flag", None)]


def test_a_missing_binary_is_named_and_can_be_supplied_later(backtrail, program):
    done = backtrail.run("--json", "import", program.perf_data)

    assert "/program" in done.stderr and "--symfs" in done.stderr
    assert json.loads(done.stdout)["id"] == 1 and json.loads(done.stdout)["instructions"] == 0
    assert backtrail.run("decode", "last", "--symfs", program.symfs).stderr == ""
    assert_whole(backtrail, program)
    backtrail.run("decode", 1, "--engine", "opencsd")
    assert_whole(backtrail, program)


def test_a_binary_that_is_cut_short_is_named_and_never_replaces_a_whole_one(backtrail, program, tmp_path):
    whole = (program.symfs / "program").read_bytes()
    (tmp_path / "program").write_bytes(whole[:10_000])
    warning = f"/program is cut short: it has 10000 bytes of at least {len(whole)}"

    assert warning in backtrail.run("import", program.perf_data, "--symfs", tmp_path).stderr
    assert warning in backtrail.run("show", 1).stdout and warning in backtrail.run("decode", 1).stderr
    for symfs in program.symfs, tmp_path:
        assert backtrail.run("decode", 1, "--symfs", symfs).stderr == ""
        assert_whole(backtrail, program)


UNUSABLE = {
    "is compressed": lambda path, data: path.write_bytes(gzip.compress(data)),
    "is not built for Arm": lambda path, data: path.write_bytes(data[:18] + pack("<H", 62) + data[20:]),  # EM_X86_64
    "is not an ELF file": lambda path, data: path.write_text("#!/bin/sh\n"),
    "is empty": lambda path, data: path.touch(),
    "is cut short": lambda path, data: path.write_bytes(data[:10]),
    "is not a regular file": lambda path, data: path.mkdir(),
    "is a link that leads nowhere": lambda path, data: path.symlink_to("gone"),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_file_of_no_use_is_not_called_missing(backtrail, program, trace, tmp_path, cause):
    recording = recording_of(program)
    recording.run(trace, cpu=-1)
    (tmp_path / "data").write_bytes(recording.as_file())
    UNUSABLE[cause](tmp_path / "program", (program.symfs / "program").read_bytes())
    warning = backtrail.run("import", tmp_path / "data", "--symfs", tmp_path).stderr

    assert f"was found but not used: {tmp_path}/program {cause}" in warning and "missing" not in warning


@pytest.mark.parametrize("lost", ["all", "one"])
def test_trace_whose_aux_records_are_gone_is_kept(backtrail, program, trace, lost):
    recording = recording_of(program)
    if lost == "one":
        recording.event(2, pack("<QQ", 0, 1))
        recording.aux(len(trace), len(SYNC))
    recording.trace(trace + SYNC)

    assert "no AUX record" in load(backtrail, recording.as_file())
    assert saved_trace(backtrail).startswith(trace)


@pytest.mark.parametrize("form", ["file", "pipe", "unfinished"])
def test_a_cut_file_keeps_what_is_whole(backtrail, program, trace, form):
    recording = recording_of(program)
    recording.run(trace)
    data = recording.as_pipe() if form == "pipe" else recording.as_file()
    if form == "unfinished":
        data = data[:48] + bytes(8) + data[56:]

    assert "cut short" in load(backtrail, data[:-len(padded(trace)) + 3000])
    assert saved_trace(backtrail) == trace[:3000]
    assert backtrail.value("last", "SELECT group_concat(DISTINCT reason) FROM gaps") == "truncated"
    assert "gap: truncated" in backtrail.run("tail", "last", "-n", 1).stdout
    kept = ranges_of(backtrail, "last")
    load(backtrail, recording.as_file())
    assert len(kept) > 1000 and kept == ranges_of(backtrail, "last")[:len(kept)]


def test_a_file_cut_before_its_trace_is_refused(backtrail, program, trace):
    recording = recording_of(program)
    recording.run(trace)
    for size in [*range(3, len(recording.as_file()) - len(padded(trace)), 29)]:
        assert "cut short" in load(backtrail, recording.as_file()[:size], status=1)
    assert_no_session(backtrail)


def described(*units, **options):
    recording = Recording()
    recording.add(68, b"")
    if units or options:
        recording.info(*units, **options)
    return recording.as_file()


@pytest.mark.parametrize("data, cause", [
    (b"", "is empty"), (b"hello\n", "is not a perf.data"), (b"2ELIFREP" + bytes(96), "big-endian"),
    (b"\x1f\x8b\x08", "gzip"), (zstd(b"PERFILE2"), "unpacked first"), (described(), "no CoreSight trace"),
    (described(protocol=1), "Intel PT"), (described(protocol=6), "HiSilicon PTT"),
    (described([ETMV3, 0, 4, 1, 2, 3, 4]), "ETMv3 or PTM"), (described([0x6060, 0, 0]), "unknown protocol"),
    (described(unit()[:5]), "damaged"), (described(unit()), "holds no trace")], ids=lambda value: value[:20])
def test_refusals_name_the_cause(backtrail, data, cause):
    assert cause in load(backtrail, data, status=1)
    assert_no_session(backtrail)


def test_aux_records_without_data_make_an_empty_session(backtrail, traces, tmp_path):
    assert "missing from the file" in backtrail.run("import", traces / "public/perf/pixel7pro-no-aux").stderr
    assert totals(backtrail) == (None, None)
    assert "no trace" in backtrail.run("export", 1, "--format", "perf", "-o", tmp_path / "x", status=1).stderr


@pytest.mark.parametrize("case", ["pixel5-kernel", "pixel4a-self"])
def test_packets_are_those_that_perf_lists(backtrail, traces, case):
    def kinds(listing):
        return Counter(re.findall(r"\b(I_(?!NOT_SYNC|INCOMPLETE)\w+) :", listing))

    backtrail.import_(traces / "public/perf" / case)
    perf = subprocess.run(["perf", "report", "-D", "-i", traces / "public/perf" / case / "perf.data", "-f"],
                          capture_output=True, text=True, errors="replace")
    if perf.returncode < 0:
        pytest.skip("this perf crashes on the recording, as Debian 13's does")
    listed = kinds(perf.stdout)
    assert listed.total() > 15000 and kinds(backtrail.run("packets", "last").stdout) == listed


@pytest.mark.parametrize("arguments", [[], ["a", "b"], ["a", "--engine", "slow"], ["a", "--threads", "0"],
                                       ["a", "--symfs", "/nowhere"], ["a", "--what"]])
def test_wrong_usage(backtrail, arguments):
    assert "--help" in backtrail.run("import", *arguments, status=2).stderr
