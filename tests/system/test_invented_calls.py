"""No call is shown that did not happen, whatever the last instruction of the function before it."""

import random

import pytest

from support.call_tree import CallTree, assert_no_call_is_invented, assert_well_nested
from support.generated import compile_static, generate, random_trace, wrap
from support.perf_data import SYNC

FUNCTIONS = 16
OVERFLOW = b"\x00\x05"
GETPPID = "mov x8, 173; svc 0"
RAISE = "mov x0, x19; mov x1, 10; mov x8, 129; svc 0"
START = """adr x0, handler; mov x1, 0x4000000; adr x2, restorer; stp x0, x1, [sp, -32]!; stp x2, xzr, [sp, 16]
           mov x0, 10; mov x1, sp; mov x2, 0; mov x3, 8; mov x8, 134; svc 0 // a handler for SIGUSR1
           mov x8, 172; svc 0; mov x19, x0"""


class Program:
    """Functions in assembly that end in every way, each before one that is never called unless it runs on."""

    def __init__(self, seed):
        chance = random.Random(seed)
        self.source, self.enters = "", {"handler": [], "restorer": []}
        self.add("handler", "ret")
        self.add("restorer", "mov x8, 139; svc 0")
        for index in range(FUNCTIONS):
            self.add_random(chance, index)
        self.enters["_start"] = [f"f{index}" for index in range(FUNCTIONS)]
        calls = "; ".join(f"bl {name}" for name in self.enters["_start"])
        self.add("_start", f"{START}\n{calls}; mov x0, 0; mov x8, 94; svc 0")

    def add(self, name, code, runs_on=False):
        self.source += f".globl {name}; .type {name}, %function\n{name}: {code}\n.size {name}, . - {name}\n"
        if not runs_on:
            self.add(f"never_after_{name}", "ret", runs_on=True)

    def add_random(self, chance, index):
        later = [f"f{other}" for other in range(index + 1, FUNCTIONS)]
        steps = [(GETPPID, []), (RAISE, ["handler", "restorer"])]
        endings = [("ret", [], False)]
        if later:
            callee, target = chance.choice(later), chance.choice(later)
            endings += [(code, entered + later[:1], True)
                        for code, entered in [*steps, ("nop", []), ("cbz x19, .", [])]]
            endings += [(f"b {target}", [target], False), (f"adr x16, {target}; br x16", [target], False)]
            # Running on without a branch is seen only if the next function's first branch stays within it.
            if not self.source.splitlines()[-2].endswith("nop"):
                steps.append((f"str x30, [sp, -16]!; bl {callee}; ldr x30, [sp], 16", [callee]))
        (step, called), (ending, jumped, runs_on) = chance.choice(steps), chance.choice(endings)
        self.enters[f"f{index}"] = called + jumped
        self.add(f"f{index}", f"{step}; {ending}", runs_on)

    def stacks(self, stack="_start"):
        yield stack
        for callee in self.enters[stack.split()[-1]]:
            yield from self.stacks(f"{stack} {callee}")

    def trace(self, directory):
        (directory / "program.S").write_text(self.source)
        compile_static([directory / "program.S"], directory / "symfs/program", "-nostdlib")
        return generate(directory, options="ts=20,sync=128")


def load(backtrail, traced, *options):
    session = backtrail.import_(traced.perf_data, "--symfs", traced.symfs, *options)
    assert_well_nested(backtrail, session)
    assert_no_call_is_invented(backtrail, session)
    return CallTree(backtrail, session, "program")


@pytest.mark.parametrize("seed", range(6))
def test_the_calls_are_those_that_the_program_makes(backtrail, tmp_path, seed):
    program = Program(seed)
    traced = program.trace(tmp_path)
    for engine in ("fast", "opencsd"):
        tree = load(backtrail, traced, "--engine", engine)
        assert [tree.stack(call) for call in tree.calls.values() if call["function"] != "[syscall]"] == \
            list(program.stacks())

    chance = random.Random(seed)
    periods = traced.trace.read_bytes().split(SYNC)[2:]
    traced.trace.write_bytes(b"".join(SYNC + period + (OVERFLOW if chance.random() < 0.3 else b"")
                                      for period in periods))
    wrap(traced.trace, traced.symfs, traced.perf_data)
    names = {call["function"] for call in load(backtrail, traced).calls.values()}
    assert len(names) > 3 and names <= {*program.enters, "[syscall]"}


def test_every_call_of_a_compiled_program_ran(backtrail):
    traced = random_trace(1, 9000, "-O2", options="ts=500")
    assert_no_call_is_invented(backtrail, backtrail.import_(traced.perf_data, "--symfs", traced.symfs))
