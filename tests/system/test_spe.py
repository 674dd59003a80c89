"""Importing SPE, against perf's values and against records that the tests write; and the views of it."""

import csv
import hashlib
import random
import re
import subprocess
from dataclasses import replace

import pytest

from support.perf_data import COLLISION, OVERWRITE, TID, TRUNCATED
from support.programs import SHARED, TOP
from support.spe import (FIRST_TICK, FROM_DRAM, FROM_L1, FROM_PEER, L1_ACCESS, L1_REFILL, LAST_LEVEL, LAST_LEVEL_MISS,
                         MISPREDICTED, NOT_TAKEN, RETIRED, TLB_WALK, UNKNOWN_CPU, V2, WORKLOAD, Operation, SpeRecording,
                         encoded, line_of, random_operations)

EXPECTED = SHARED / "traces/spe/expected.tsv"
ROWS = list(csv.DictReader(EXPECTED.open(), delimiter="\t")) if EXPECTED.exists() else [{"file": "none"}]
HIT, MISS = RETIRED | L1_ACCESS, RETIRED | L1_ACCESS | L1_REFILL | LAST_LEVEL | LAST_LEVEL_MISS
TABLE = 0x7000_0000


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_the_records_are_those_of_perf(module_backtrail, traces, row):
    done = module_backtrail.run("import", traces / "spe" / row["file"])
    session = int(done.stdout)
    listing = module_backtrail.run("export", session, "--format", "spe-records").stdout
    assert hashlib.sha256(listing.encode()).hexdigest() == row["listing_sha256"]
    assert ("no whole record" in done.stderr) == (row["records"] == "0")
    (found,) = module_backtrail.sql(session, """
        SELECT count(*) AS records, total(kind = 'load') AS loads, total(kind = 'store') AS stores,
            total(kind = 'branch') AS branches, total(conditional) AS cond, total(indirect) AS indirect,
            total(events >> 6 & 1) AS not_taken, total(total_cycles) AS total_sum, total(issue_cycles) AS issue_sum,
            total(translation_cycles) AS xlat_sum FROM operations""")
    gaps = module_backtrail.value(session, "SELECT count(*) FROM gaps WHERE source = 'spe' AND reason = 'damaged'")
    if row["bad"] == "0":
        assert found == {name: int(row[name]) for name in found}
    else:
        assert gaps and 15 < found["records"] <= int(row["records"]) - int(row["bad"])


def test_packets_are_listed_as_perf_lists_them(backtrail, traces):
    path = traces / "spe/board/branches.data"
    ours = [packet["text"] for packet in backtrail.json("packets", backtrail.import_(path)) if packet["type"] != "PAD"]
    dump = subprocess.run(["perf", "report", "-D", "-i", path], capture_output=True, text=True, errors="replace").stdout
    perfs = [text.strip() for text in re.findall(r"^\.  [0-9a-f]{8}: (?: [0-9a-f]{2})+ {2,}([A-Z].*)$",
                                                 dump[dump.index("ARM SPE data"):], re.MULTILINE)]
    kinds = ("B", "PC", "TGT", "EV", "LAT", "TS", "CONTEXT", "END")
    assert ours == [text for text in perfs if text.split()[0] in kinds] and ours.count("B COND") == 1295


def load(backtrail, tmp_path, recording, *options):
    (tmp_path / "perf.data").write_bytes(recording.as_file())
    return backtrail.import_(tmp_path / "perf.data", *options)


def test_a_cut_ring_gives_all_that_is_certain_and_invents_nothing(backtrail, tmp_path):
    """Each CPU's ring begins at another byte. A second snapshot holds much of the first again."""
    recording, whole = SpeRecording(), {}
    for cpu in range(120):
        operations = list(random_operations(cpu, 100, 0x1000))
        data = encoded(operations)
        ends = [sum(len(operation.encode()) for operation in operations[:count]) for count in range(101)]
        for end in ends[75], ends[100]:
            recording.run(data[end - 2048:end], end - 2048, OVERWRITE, cpu)
        whole[cpu] = [operation for operation, start in zip(operations, ends) if start >= ends[75] - 2048]
    session = load(backtrail, tmp_path, recording)
    rows = backtrail.sql(session, "SELECT cpu, address + 0 AS pc, kind, total_cycles,"
                                  " coalesce(target, data_address) AS operand"
                                  " FROM operations")
    for cpu, operations in whole.items():
        found = [tuple(row.values())[1:] for row in rows if row["cpu"] == cpu]
        truth = [(item.pc, item.kind, item.cycles, item.operand if item.kind != "other" else None)
                 for item in operations]
        assert found in (truth, truth[1:]), cpu
    assert backtrail.value(session, "SELECT count(*) FROM gaps") == 0


@pytest.mark.parametrize("clock", ["sound", "absent", "damaged"])
def test_snapshots_lose_nothing_and_a_gap_lies_between_those_that_do_not_meet(backtrail, tmp_path, clock):
    operations = [Operation(0x1000 + 4 * i, "load", 8, ticks=None if clock == "absent" else FIRST_TICK + i)
                  for i in range(600)]
    if clock == "damaged":
        operations[199].ticks += 1 << 44
    recording, held = SpeRecording(), 4096 // len(operations[0].encode())
    for end in 200, 250, 600:
        recording.run(encoded(operations[:end])[-4096:], flags=OVERWRITE)
    session = load(backtrail, tmp_path, recording)
    found = [(row["pc"] - 0x1000) // 4 for row in backtrail.sql(session, "SELECT address + 0 AS pc FROM operations")]
    uncertain = {200 - held, 600 - held}
    assert sorted(number for number in found if number not in uncertain) == [
        *range(201 - held, 250), *range(601 - held, 600)]
    assert backtrail.sql(session, "SELECT reason FROM gaps") == [{"reason": "overwritten"}]


def test_a_full_ring_is_a_gap(backtrail, tmp_path):
    before, after = (encoded(random_operations(1, 10, 0x1000, FIRST_TICK + start)) for start in (0, 5000))
    recording = SpeRecording()
    recording.run(before[:-12], flags=TRUNCATED)
    recording.run(before, flags=0, cpu=1)
    recording.run(after, len(before), flags=0)
    assert backtrail.sql(load(backtrail, tmp_path, recording), "SELECT reason, from_ns, until_ns FROM gaps") == [
        {"reason": "truncated", "from_ns": 800, "until_ns": 5000}]


def test_the_least_period_of_an_old_header_is_among_the_capabilities(backtrail, traces, tmp_path):
    data = (traces / "spe/board/snapshot.data").read_bytes()
    at = data.index(b"256\0", data.rindex(b"min_interval"))
    (tmp_path / "perf.data").write_bytes(data[:at] + b"4096" + data[at + 4:])
    assert backtrail.value(backtrail.import_(tmp_path / "perf.data"), "SELECT min(weight) FROM operations") == 4096


def test_records_may_span_the_stored_chunks(backtrail, tmp_path):
    operations = list(random_operations(1, 20000, 0x1000))
    (tmp_path / "long.SPE").write_bytes(encoded(operations))
    rows = backtrail.sql(backtrail.import_(tmp_path / "long.SPE"),
                         "SELECT address + 0 AS pc, total_cycles FROM operations")
    assert [tuple(row.values()) for row in rows] == [(operation.pc, operation.cycles) for operation in operations]


def test_unknown_packets_are_skipped_and_damage_is_a_gap(backtrail, tmp_path):
    extras = [b"", b"\xb6" + b"\x71" * 8, b"\x9e\x01\x01", b"\x22\xb1" + b"\1" * 8, b"\x44\x71\x5c\1\1", b"\xff",
              b"", b"", b"", b""]
    operations = [Operation(0x1000 + 4 * i, ticks=FIRST_TICK + i, extra=extra) for i, extra in enumerate(extras)]
    operations[7].ticks += 1 << 40
    recording = SpeRecording()
    recording.run(encoded(operations)[:-12], flags=COLLISION)
    session = load(backtrail, tmp_path, recording)
    assert [row["at_ns"] for row in backtrail.sql(session, "SELECT at_ns FROM operations")] == [0, 1, 2, 3, 4, 6, 8]
    assert backtrail.sql(session, "SELECT from_ns, until_ns FROM gaps") == [
        {"from_ns": 4, "until_ns": 6}, {"from_ns": 6, "until_ns": 8}, {"from_ns": 8, "until_ns": None}]
    assert "dropped samples" in backtrail.run("show", session).stdout


@pytest.mark.parametrize("version, asked, real", [(1, 1, 256), (1, 1021, 768), (2, 1, 512), (2, 1 << 40, 0xFFFFFF00)])
def test_the_weight_is_the_real_period(backtrail, tmp_path, version, asked, real):
    recording = SpeRecording(version, period=asked)
    recording.operations([Operation(0x1000)])
    assert backtrail.value(load(backtrail, tmp_path, recording), "SELECT weight FROM operations") == real


@pytest.mark.parametrize("version, midr, name", [(1, V2, "DRAM"), (2, V2, "DRAM"),
                                                 (2, UNKNOWN_CPU, "beyond the last level (source 14)")])
def test_the_data_source_goes_by_the_cpu(backtrail, tmp_path, version, midr, name):
    recording = SpeRecording(version, midr)
    recording.operations([Operation(0x1000, "load", 0x2000, MISS, source=FROM_DRAM)], cpu=1)
    assert backtrail.json("memory", load(backtrail, tmp_path, recording))[0]["from"][0]["name"] == name


class Program:
    """The workload, with addresses by binutils."""

    def __init__(self, directory):
        self.symfs, self.path = directory, directory / "program"
        subprocess.run(["aarch64-linux-gnu-gcc", "-O1", "-g", "-static", f"-I{TOP}", WORKLOAD, "-o", self.path],
                       check=True)
        self.symbols = {line.split()[2]: int(line.split()[0], 16)
                        for line in self.tool("nm", "--defined-only").splitlines()}

    def tool(self, name, *options):
        return subprocess.run([f"aarch64-linux-gnu-{name}", *options, self.path], check=True, text=True,
                              stdout=subprocess.PIPE).stdout

    def instruction(self, function, remark, mnemonic):
        """Its address and its operands."""
        line = 0
        for text in self.tool("objdump", "-dl", f"--disassemble={function}").splitlines():
            if match := re.match(r"/.*spe\.c:(\d+)", text):
                line = int(match[1])
            elif line == line_of(remark) and (match := re.match(rf" +(\w+):\t\w+ \t{mnemonic}\t(.*)", text)):
                return int(match[1], 16), match[2]
        raise AssertionError(f"no {mnemonic} on that line")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("spe"))


def record(backtrail, tmp_path, program, operations, **options):
    recording = SpeRecording(**options)
    recording.program(program.path)
    recording.thread(TID + 1)
    recording.data_map(TABLE, 1 << 20, "/srv/old\x1b.table")
    recording.data_map(TABLE, 1 << 20, "/srv/new.table", time=FIRST_TICK + 10 * len(operations) // 2)
    recording.operations(replace(operation, ticks=FIRST_TICK + 10 * i) for i, operation in enumerate(operations))
    return load(backtrail, tmp_path, recording, "--symfs", program.symfs)


def test_memory_names_the_load_the_variable_and_the_mapping_of_its_time(backtrail, tmp_path, program):
    chase, nodes = program.instruction("chase", "the chase", "ldr")[0], program.symbols["nodes"]
    operations = [operation for i in range(100) for operation in (
        Operation(chase, "load", nodes + 640 * i | 0x5A << 56, MISS, 300, FROM_DRAM),
        Operation(program.symbols["main"], "store", TABLE + i, HIT, 10),
        Operation(program.symbols["main"] + 4, "load", 0x9000, HIT, 1, FROM_L1, tid=TID + 1),
        Operation(chase, "load", nodes, MISS & ~RETIRED, 4000))]
    session = record(backtrail, tmp_path, program, operations)
    first = backtrail.json("memory", session)[0]
    assert (first["function"], first["line"], first["samples"]) == ("chase", line_of("the chase"), 100)
    assert (first["cycles"], first["issue_cycles"], first["memory_cycles"]) == (300 * 102400, 2 * 102400, 298 * 102400)
    assert first["data"][0]["variable"] == "nodes" and first["from"] == [{"name": "DRAM", "samples": 100, "share": 1}]
    by_data = backtrail.json("memory", session, "--by", "data")
    assert [(row["variable"], row["mapping"], row["samples"]) for row in by_data] == [
        ("nodes", "/program", 100), (None, "/srv/old\x1b.table", 50), (None, "/srv/new.table", 50), (None, None, 100)]
    assert "\x1b" not in backtrail.run("memory", session, "--by", "DATA").stdout
    for options, samples in ((["--tid", TID + 1], 100), (["--function", "main"], 200), (["--since", "3us"], 75)):
        assert sum(row["samples"] for row in backtrail.json("memory", session, *options)) == samples
    assert "no loads and stores that match" in backtrail.run("memory", session, "--cpu", 5, status=1).stderr
    assert "no branches" in backtrail.run("branches", session, status=1).stderr
    assert "`memory` and `branches`" in backtrail.run("top", session, status=1).stderr
    assert re.search(rf"load of nodes in chase at spe.c:{line_of('the chase')}, mostly from DRAM",
                     backtrail.json("show", session)["stall"])
    assert backtrail.value("all", "SELECT count(*) FROM operations WHERE variable = 'nodes'") == 200
    backtrail.run("export", session, "--format", "bundle", "-o", tmp_path / "sent.bundle")
    assert backtrail.json("memory", tmp_path / "sent.bundle", "--by", "data") == by_data


@pytest.mark.parametrize("count, events, issue, options", [
    (99, MISS, 2, {}), (500, HIT, 2, {}), (500, MISS, 289, {}), (500, MISS, 2, {"config": 1 << 33}),
    (500, MISS, 2, {"excluded_events": 64})], ids=["few samples", "hits", "waiting to issue", "filtered", "excluded"])
def test_show_blames_no_load_without_the_evidence(backtrail, tmp_path, program, count, events, issue, options):
    operations = [Operation(program.symbols["chase"], "load", program.symbols["nodes"], events, 300, issue=issue)]
    assert "stall" not in backtrail.json("show", record(backtrail, tmp_path, program, operations * count, **options))


def test_show_tells_a_tlb_miss_from_a_cache_miss(backtrail, tmp_path, program):
    walk = Operation(program.symbols["chase"], "load", program.symbols["nodes"], HIT | TLB_WALK, 202,
                     extra=b"\x9a\xbe\0")
    assert re.search(r"that TLB misses took 95% .* load of nodes in chase .* translating its address",
                     backtrail.json("show", record(backtrail, tmp_path, program, [walk] * 100))["stall"])


def test_a_variable_is_one_row_for_all_processes_and_a_stuck_counter_is_marked(backtrail, tmp_path, program):
    recording = SpeRecording()
    for pid in range(TID, TID + 5):
        recording.program(program.path, tid=pid)
    recording.operations(Operation(program.symbols["chase"], "load", program.symbols["nodes"], MISS, 4091 + i,
                                   tid=TID + i, ticks=FIRST_TICK + i) for i in range(5))
    session = load(backtrail, tmp_path, recording, "--symfs", program.symfs)
    (row,) = backtrail.json("memory", session, "--by", "data")
    assert (row["variable"], row["samples"], row["saturated_samples"]) == ("nodes", 5, 1)
    assert " 4093+ " in backtrail.run("memory", session).stdout
    assert "SPE sampled no branch" in backtrail.run("export", session, "--format", "autofdo", status=1).stderr
    assert "`backtrail memory`" in backtrail.run("export", session, "--format", "html", "-o", tmp_path / "page",
                                                 status=1).stderr


def test_show_says_that_a_sampled_program_lacks_names(backtrail, tmp_path, program):
    (tmp_path / "bare").mkdir()
    program.tool("strip", "-o", tmp_path / "bare/program")
    session = record(backtrail, tmp_path, program, [Operation(program.symbols["chase"])])
    assert not backtrail.json("show", session)["missing_names"]
    session = backtrail.import_(tmp_path / "perf.data", "--symfs", tmp_path / "bare")
    assert [row["path"] for row in backtrail.json("show", session)["missing_names"]] == ["/program"]


def test_the_star_of_a_go_method_is_no_pattern(backtrail, tmp_path, program):
    (tmp_path / "go").mkdir()
    subprocess.run(["aarch64-linux-gnu-objcopy", "--redefine-sym", "chase=main.(*TLSConn).Read", "--redefine-sym",
                    "count=main.(*Box[...]).Put", program.path, tmp_path / "go/program"], check=True)
    record(backtrail, tmp_path, program, [Operation(program.symbols[name], "load") for name in ("chase", "count")])
    session = backtrail.import_(tmp_path / "perf.data", "--symfs", tmp_path / "go")
    for asked, found in ("main.(*Box).Put", "main.(*Box[...]).Put"), ("main.(*TLSConn).*", "main.(*TLSConn).Read"):
        assert [row["function"] for row in backtrail.json("memory", session, "--function", asked)] == [found]
    assert "no function" in backtrail.run("memory", session, "--function", "main.(*Conn).Read", status=1).stderr


@pytest.mark.parametrize("midr, accesses, lines", [
    (V2, [("load", MISS, FROM_PEER, 0)] * 20, 1),
    (V2, [("load", MISS, FROM_PEER, 0)] + [("load", HIT, FROM_L1, 0)] * 3, 0),
    (V2, [("load", MISS, FROM_PEER, 0)] + [("load", HIT, FROM_L1, 1)] * 50, 0),
    (UNKNOWN_CPU, [("atomic", MISS, None, 0), ("atomic", MISS, None, 1)], 1)],
    ids=["an unseen writer", "a thread that moved", "only read", "atomics"])
def test_a_fight_needs_no_sampled_store(backtrail, tmp_path, program, midr, accesses, lines):
    operations = [Operation(program.symbols["count"], kind, program.symbols["tallies"], events, 80, source, TID + side)
                  for kind, events, source, side in accesses]
    session = record(backtrail, tmp_path, program, operations, midr=midr)
    assert len(backtrail.json("memory", session, "--by", "line")) == lines


@pytest.mark.parametrize("midr", [V2, UNKNOWN_CPU])
def test_a_line_is_fought_over_only_if_threads_share_it(backtrail, tmp_path, program, midr):
    (load_pc, _), (store_pc, _) = (program.instruction("count", "the count", name) for name in ("ldr", "str"))
    tallies, nodes = program.symbols["tallies"], program.symbols["nodes"]
    operations = [operation for side in (0, 1) for operation in (
        Operation(load_pc, "load", tallies + 8 * side, MISS, 80, FROM_PEER, TID + side),
        Operation(store_pc, "store", tallies + 8 * side, HIT, 5, tid=TID + side),
        Operation(load_pc, "load", nodes, MISS, 300, FROM_DRAM, TID + side),
        Operation(store_pc, "store", nodes + 64 + 64 * side, MISS, 300, tid=TID + side))] * 10
    (line,) = backtrail.json("memory", record(backtrail, tmp_path, program, operations, midr=midr), "--by", "line")
    assert (line["variable"], int(line["line_address"], 16)) == ("tallies", tallies)
    assert sorted((row["offset"], row["tid"], row["kind"], row["line"], row["samples"])
                  for row in line["accesses"]) == [
        (8 * side, TID + side, kind, line_of("the count"), 10) for side in (0, 1) for kind in ("load", "store")]


def test_branches_and_their_profile(backtrail, tmp_path, program):
    pc, operands = program.instruction("guess", "the guess", r"(?:tb\w+|b\.\w+)")
    target, chance = int(re.search(r"(\w+) <", operands)[1], 16), random.Random(1)
    events = [RETIRED | chance.choice([0, NOT_TAKEN]) | chance.choice([0, 0, MISPREDICTED]) for _ in range(300)]
    operations = [Operation(pc, "branch", pc + 4 if bits & NOT_TAKEN else target, bits) for bits in events]
    session = record(backtrail, tmp_path, program, operations)
    taken, wrong = sum(not bits & NOT_TAKEN for bits in events), sum(bool(bits & MISPREDICTED) for bits in events)
    (row,) = backtrail.json("branches", session)
    assert (row["line"], row["samples"], row["taken"], row["mispredicted"]) == (
        line_of("the guess"), 300, 1024 * taken, 1024 * wrong)
    assert f"guess at spe.c:{line_of('the guess')}" in backtrail.json("show", session)["stall"]
    profile, base = backtrail.run("export", session, "--format", "autofdo").stdout, 0x400000
    assert f"\n1\n{pc - base:x}->{target - base:x}:{1024 * taken}\n" in profile
    assert {(int(start, 16) + base, int(count))
            for start, count in re.findall(r"^(\w+)-\w+:(\d+)$", profile, re.M)} == {
        (target, 1024 * taken), (pc + 4, 1024 * (300 - taken))}
    biased = record(backtrail, tmp_path, program, operations, events=MISPREDICTED)
    assert "not of all branches" in backtrail.run("export", biased, "--format", "autofdo").stderr
