"""Joining a thread's stack with its trace. The program writes its own stacks, and its trace is cut at both ends."""

import signal
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest

from support import perfetto
from support.call_tree import (BRIDGED, FROM_STACK, NO_ENTRY, NO_EXIT, CallTree, assert_totals_agree,
                               assert_well_nested)
from support.cut_trace import OPTIONS, CutTrace
from support.generated import compile_static, generate
from support.programs import TOP
from support.scene import amend

TID = 1000
SHALLOW, DEEP = range(2)  # the program's two stacks
TRUE_STACKS = ["main shallow descend descend step take_stack", "main deep " + "descend " * 25 + "step take_stack"]
ILLEGAL_OPCODE = (signal.SIGILL, 1)
HEADER = struct.Struct("<256sQQ")


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("taken")
    compile_static([TOP / "tests/workloads/stacks/taken.c"], directory / "symfs/program", "-g", "-fomit-frame-pointer")
    return generate(directory, options=OPTIONS)


class TakenTrace(CutTrace):
    def __init__(self, backtrail, generated):
        super().__init__(backtrail, generated)
        takers = [call["id"] for call in self.calls if call["function"] == "take_stack"]
        self.moments = [call["start_ns"] for call in self.calls if call["parent_id"] in takers]

    def stack(self, number):
        data = (self.generated.directory / "stacks").read_bytes()
        for _ in range(number + 1):
            registers, pc, size = HEADER.unpack_from(data)
            words, data = data[HEADER.size:][:size], data[HEADER.size + size:]
        return registers, pc, words

    def join(self, number, first, last, *lost, at=None, fault=(None, None)):
        """Decode a part of the trace, with a stack that is said to be from the time `at`."""
        session, (registers, pc, words) = self.cut(*lost, first=first, last=last), self.stack(number)
        at = (self.moments[number] if at is None else at) + self.first_tick
        with closing(sqlite3.connect(self.backtrail.store / f"{session}.raw")) as raw, raw:
            raw.executescript("DELETE FROM clock; INSERT INTO clock VALUES (0, 1, 0);"
                              "UPDATE changes SET at_ns = NULL, since_ns = NULL;"
                              f"UPDATE runs SET from_ns = 0, until_ns = {self.times[last] + self.first_tick}")
            raw.execute("INSERT INTO stack_orders VALUES (?1, ?1, ?2, 1, NULL)", (TID, at))
            raw.execute("INSERT INTO stack_threads(pid, tid, at_ns, state, machine, pc, registers, signal, signal_code)"
                        " VALUES (?1, ?1, ?2, 0, 'aarch64', ?3, ?4, ?5, ?6)", (TID, at, pc, registers, *fault))
            raw.execute("INSERT INTO stack_words VALUES (?, ?, ?)", (
                TID, *struct.unpack("<Q", registers[-8:]),
                subprocess.run(["zstd", "-c"], input=words, stdout=subprocess.PIPE, check=True).stdout))
        self.backtrail.run("decode", session)
        assert_well_nested(self.backtrail, session)
        assert_totals_agree(self.backtrail, session)
        assert " ".join(row["function"] for row in self.backtrail.sql(
            session, "SELECT function FROM stacks ORDER BY depth DESC")) == TRUE_STACKS[number]
        tree = CallTree(self.backtrail, session, "program")
        tree.session, tree.call_id = session, self.backtrail.value(session, "SELECT call_id FROM thread_stacks")
        tree.from_stack = [call["function"] for call in tree.calls.values() if call["flags"] & FROM_STACK]
        return tree

    def around(self, number):
        """Periods that begin and end inside the call of step() that took the stack."""
        return self.within("step", 0.1, number), self.within("step", 0.95, number)


@pytest.fixture
def trace(backtrail, generated):
    return TakenTrace(backtrail, generated)


@pytest.mark.parametrize("number", [SHALLOW, DEEP])
def test_callers_that_never_return_come_from_the_stack(backtrail, trace, number):
    tree = trace.join(number, *trace.around(number))

    assert tree.stack(tree.calls[tree.call_id]) == TRUE_STACKS[number] + " [syscall]"
    assert tree.from_stack == TRUE_STACKS[number].split()[:-2]
    assert {call["flags"] for call in tree.named("descend")} == {FROM_STACK | NO_ENTRY | NO_EXIT}
    assert backtrail.sql(tree.session, """SELECT calls, self_instructions AS own FROM functions
                                          WHERE name IN ('main', 'descend')""") == [{"calls": 0, "own": 0}] * 2


def test_callers_that_return_later_are_not_added_twice(trace):
    tree = trace.join(SHALLOW, trace.around(SHALLOW)[0], trace.within("shallow", 0.95))

    assert tree.stack(tree.calls[tree.call_id]) == TRUE_STACKS[SHALLOW] + " [syscall]"
    assert tree.from_stack == ["main"]


def test_a_whole_trace_needs_nothing_from_the_stack(trace):
    tree = trace.join(DEEP, 0, trace.around(DEEP)[1])

    assert tree.stack(tree.calls[tree.call_id]) == TRUE_STACKS[DEEP] + " [syscall]" and not tree.from_stack


def test_callers_from_the_stack_cover_both_sides_of_a_wrap(trace):
    tree = trace.join(SHALLOW, *trace.around(SHALLOW), trace.within("step", 0.4))

    assert tree.stack(tree.calls[tree.call_id]) == TRUE_STACKS[SHALLOW] + " [syscall]"
    assert set(tree.stacks("hot")) == {f"main shallow descend descend step {end}" for end in ("busy hot", "hot")}
    assert [call["flags"] for call in tree.named("main")] == [FROM_STACK | BRIDGED | NO_ENTRY | NO_EXIT]


def test_a_stack_that_disagrees_is_not_joined(trace):
    """The deep stack, at the moment of the shallow one. They first differ four frames out."""
    for first, last in ((0, trace.around(SHALLOW)[1]), (trace.around(SHALLOW)[0], trace.within("shallow", 0.95))):
        tree = trace.join(DEEP, first, last, at=trace.moments[SHALLOW])
        assert tree.call_id is None and not tree.from_stack


def test_the_trace_comes_before_a_broken_stack_that_disagrees(backtrail, trace):
    session = trace.join(DEEP, 0, trace.around(SHALLOW)[1], at=trace.moments[SHALLOW]).session
    amend(backtrail, session, "UPDATE thread_stacks SET state = 'signal', cut = 'cut short: unknown code'")
    amend(backtrail, session,
          "INSERT INTO triggers(rule, tid, event_ns) SELECT 'crash', tid, at_ns FROM stacks LIMIT 1")
    report = backtrail.json("show", session)

    assert "shallow" in [frame.get("function") for frame in report["stack"]]
    assert "deep" in [frame.get("function") for frame in report["later_stack"]]


def test_a_stack_from_after_the_trace_is_not_joined(trace):
    """All the frames that this part of the trace knows agree with it."""
    tree = trace.join(DEEP, *trace.around(SHALLOW))

    assert tree.call_id is None and not tree.from_stack and tree.named("take_stack")


def test_the_views_and_exports_reach_main(backtrail, trace, tmp_path):
    session = trace.join(DEEP, *trace.around(DEEP)).session
    tail = backtrail.run("tail", session).stdout.splitlines()
    (main,) = backtrail.json("tail", session, "--function", "main")
    backtrail.run("export", session, "--format", "perfetto", "-o", tmp_path / "trace")
    root = perfetto.read(tmp_path / "trace")[TID].slices[0]

    assert "main  (unfinished, from the stack)" in tail[2] and tail[2].split()[0] == "-"
    assert tail[6].strip() == "..." and "descend" in tail[7]
    assert main["start_ns"] is None and "from-stack" in main["flags"]
    assert backtrail.json("tree", session)[0]["function"] == "main"
    assert [row["calls"] for row in backtrail.json("top", session, "--function", "main")] == [0]
    assert all(line.startswith("program;main;deep;descend;")
               for line in backtrail.run("export", session, "--format", "folded").stdout.splitlines())
    assert root.name == "main" and "from-stack" in root.notes["flags"]


@pytest.mark.parametrize("number", [SHALLOW, DEEP], ids=["joined", "disagreeing"])
def test_the_instructions_end_with_the_one_that_faulted(backtrail, trace, number):
    """The stack claims that the return after the system call faulted, and a handler let it go on."""
    session = trace.join(number, 0, trace.around(SHALLOW)[1], at=trace.moments[SHALLOW], fault=ILLEGAL_OPCODE).session
    *retired, fault = backtrail.json("insns", session, "-n", 3)
    everything = backtrail.json("insns", session, "-n", 0)

    assert [row["kind"] for row in retired] == ["instruction"] * 3 and retired[-1]["text"] == "svc #0"
    assert (fault["kind"], fault["text"], fault["function"]) == ("fault", "ret", "take_stack") and "number" not in fault
    assert int(fault["address"], 16) == trace.stack(number)[1]
    assert backtrail.run("insns", session).stdout.endswith("ret  ; faulted: illegal instruction\n")
    assert everything[everything.index(fault) - 1] == retired[-1]
    assert len(everything) - 1 == backtrail.value(session, "SELECT instructions FROM threads")
    for options in ["--function", "hot"], ["--until", f"{trace.moments[SHALLOW] - 500}ns"], ["--since", 0]:
        assert "faulted" not in backtrail.run("insns", session, *options).stdout
