"""Instructions and packets, against objdump and the generator's truth."""

import re

import pytest

from support.branch_lists import disassembly
from support.generated import compile_static, generate, path_hash, ranges_of
from support.imports import ROUNDS, load, recording_of, traced
from support.perf_data import RAW, SYNC, TRUNCATED

NEWER = ["paciasp", "autiasp", "bti c", "ldaddal w1, w2, [x3]", "swpa x1, x2, [x3]", "casalb w1, wzr, [x3]",
         "ldsetlh w1, w2, [sp]", "casl x1, x2, [x3]"]


@pytest.fixture(scope="module")
def session(module_backtrail):
    module_backtrail.import_(traced().perf_data, "--symfs", traced().symfs)
    return module_backtrail


@pytest.fixture(scope="module")
def everything(session):
    return session.json("insns", 1, "-n", 0)


def test_every_instruction_of_the_path_is_shown_as_objdump_names_it(session, everything):
    ranges, code = ranges_of(session, 1), disassembly(traced().symfs / "program")
    own = [row for row in everything if row["function"] == "round_of" and not row["text"].startswith("mov")]

    assert path_hash(ranges) == traced().path_hash
    assert [int(row["address"], 16) for row in everything] == \
        [address for start, end, _ in map(str.split, ranges) for address in range(int(start, 16), int(end, 16), 4)]
    assert own and all(row["text"].split()[0] == code[int(row["address"], 16)][0] for row in own)


def test_the_default_is_the_end_and_a_window_moves_it(session, everything):
    middle = everything[len(everything) // 2]["time_ns"]
    after, before = (session.json("insns", 1, option, middle, "-n", 5) for option in ("--since", "--until"))
    between = session.json("insns", 1, "--since", middle, "--until", middle + 500)

    assert session.json("insns", 1) == everything[-40:]
    for rows, nearest in ((before, -1), (after, 0)):
        assert rows == everything[rows[0]["number"]:][:5] and abs(rows[nearest]["time_ns"] - middle) < 50
    assert 400 < len(between) < 600


def test_a_function_is_found_far_from_the_end(session, everything):
    assert session.json("insns", 1, "--function", "rare") == [row for row in everything if row["function"] == "rare"]
    assert sum(row["text"] == "ret" for row in session.json("insns", 1, "--function", "tenth", "-n", 0)) == ROUNDS // 10


def test_source_lines_and_inlined_calls(session):
    text = session.run("insns", 1, "--function", "round_of").stdout

    assert re.search(r"lines\.c:8 \(twice_inlined, inlined\)  sink \^= value;", text)
    assert "; taken" in text and "; not taken" in text and "\x1b" not in text


def test_a_gap_is_shown_in_its_place(backtrail):
    trace = traced().trace.read_bytes()
    cut, resume = trace.index(SYNC, 1000), trace.index(SYNC, 3000)
    recording = recording_of(traced())
    recording.run(trace[:cut], flags=RAW | TRUNCATED, cpu=-1)
    load(backtrail, recording.as_file())
    before = [row for row in backtrail.json("insns", 1, "-n", 0) if row["kind"] == "instruction"]
    recording.run(trace[resume:], offset=resume, cpu=-1)
    load(backtrail, recording.as_file())
    rows = backtrail.json("insns", 2, "-n", 0)

    assert [(index, row["reason"]) for index, row in enumerate(rows) if row["kind"] == "gap"] == \
        [(len(before), "truncated")]
    assert "gap (truncated)" in backtrail.run("insns", 2, "-n", len(rows) - len(before)).stdout
    assert "gap" not in backtrail.run("insns", 2, "-n", len(rows) - len(before) - 2).stdout


def test_instructions_that_capstone_lacks(backtrail, tmp_path):
    (tmp_path / "main.s").write_text(".arch armv8.5-a\n.global main\n.type main, %function\nmain: sub sp, sp, 16\n"
                                     "mov x3, sp\n" + "\n".join(NEWER) + "\nadd sp, sp, 16\nmov w0, 0\nret\n"
                                     ".size main, . - main\n")
    compile_static([tmp_path / "main.s"], tmp_path / "symfs/program")
    backtrail.import_(generate(tmp_path).perf_data, "--symfs", tmp_path / "symfs")
    assert [row["text"] for row in backtrail.json("insns", 1, "--function", "main")][2:-3] == NEWER


def test_packets_hold_every_byte_of_the_trace(session):
    packets = session.json("packets", 1)

    assert bytes.fromhex("".join(packet["bytes"] for packet in packets)) == traced().trace.read_bytes()
    assert [packet["type"] for packet in session.json("packets", 1, "-n", 2)] == ["I_ASYNC", "I_TRACE_INFO"]
    assert "no stream 9" in session.run("packets", 1, "--stream", 9, status=1).stderr


def test_a_snapshot_of_a_kernel_shows_its_instructions(backtrail, traces):
    backtrail.import_(traces / "public/etmv4/csal-juno")
    rows = backtrail.json("insns", 1)

    assert sum(row["kind"] == "instruction" for row in rows) == 40
    assert rows == backtrail.json("insns", 1, "--kernel")
