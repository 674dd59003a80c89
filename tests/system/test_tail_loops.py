"""Coroutines, threaded interpreters and async tasks keep the depth that the machine's stack has."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.call_tree import (LOOP, NO_ENTRY, CallTree, assert_no_call_is_invented, assert_totals_agree,
                               assert_well_nested)
from support.generated import CXX_COMPILERS, generate, second_half
from support.programs import TOP

SOURCES = TOP / "tests/workloads/stacks"
ROUNDS = 2000
# The tail calls that nest before they are known to be a loop.
FIRST_LAP = 9
RUST_TARGET = "aarch64-unknown-linux-gnu"
# Clang 14 resumes these coroutines by calls, so their stack really grows.
with_gcc = pytest.mark.parametrize("directory", ["gcc"], indirect=True)


@pytest.fixture(scope="module", params=CXX_COMPILERS)
def directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("endless")
    (directory / "symfs").mkdir()
    subprocess.run([*CXX_COMPILERS[request.param], "-std=c++20", "-O2", "-static", "-w", SOURCES / "endless.cc",
                    "-o", directory / "symfs/program"], check=True)
    return directory


def load(backtrail, traced):
    session = backtrail.import_(traced.perf_data, "--symfs", traced.symfs)
    assert_well_nested(backtrail, session)
    assert_totals_agree(backtrail, session)
    assert_no_call_is_invented(backtrail, session)
    tree = CallTree(backtrail, session, "program")
    tree.session = session
    return tree


def callers(tree, step):
    """How often a function was called under each list of callers, from main on."""
    found = Counter()
    for call in tree.named(step):
        names = []
        while call["parent_id"] and names[:1] != ["main"]:
            call = tree.calls[call["parent_id"]]
            names.insert(0, call["function"])
        found[tuple(names)] += 1
    return found


def tree_rows(backtrail, tree, function):
    return len(backtrail.json("tree", tree.session, "--function", function))


@with_gcc
@pytest.mark.parametrize("scenario, steps", [("coroutines", {"ping": ROUNDS, "pong": ROUNDS}),
                                             ("twins", {"ping": 2 * ROUNDS})])
def test_coroutines_that_resume_each_other_stand_side_by_side(backtrail, directory, scenario, steps):
    tree = load(backtrail, generate(directory, scenario, ROUNDS))
    for name, count in steps.items():
        found = callers(tree, f"{name}_step")
        ((*outer, coroutine), usual), = found.most_common(1)
        assert outer == ["main", "schedule"] and coroutine.startswith(f"{name}(")
        assert found.total() == count and usual >= count - FIRST_LAP
    assert tree.stacks("done") == {"main schedule done": 1}
    assert tree_rows(backtrail, tree, "schedule") < 30
    assert "(tail call in a loop)" in backtrail.run("tail", tree.session, "-n", 500).stdout


def test_computed_goto_makes_no_call(backtrail, directory):
    tree = load(backtrail, generate(directory, "goto", ROUNDS))
    assert tree.stacks("op_step") == {"main run_by_goto op_step": ROUNDS}


def test_the_handlers_of_an_interpreter_stand_side_by_side(backtrail, directory):
    tree = load(backtrail, generate(directory, "dispatch", ROUNDS))
    found = callers(tree, "op_step")
    assert found.total() == ROUNDS
    assert sum(found["main", "run_by_dispatch", f"op{n}"] for n in range(12)) > 0.99 * ROUNDS
    assert tree.stacks("done") == {"main done": 1}
    assert tree_rows(backtrail, tree, "run_by_dispatch") < 100
    assert backtrail.sql(tree.session, "SELECT sum(calls) AS calls, sum(tail_calls) AS jumps FROM functions"
                                       " WHERE name GLOB 'op[0-9]*'") == [{"calls": ROUNDS, "jumps": ROUNDS}]


@with_gcc
def test_a_loop_that_is_older_than_the_trace_is_under_none_of_its_members(backtrail, directory):
    tree = load(backtrail, second_half(generate(directory, "coroutines", ROUNDS, options="ts=500,sync=256")))
    for name in ("ping", "pong"):
        found = callers(tree, f"{name}_step")
        ((*outer, coroutine), usual), = found.most_common(1)
        assert outer == ["main", "schedule", "[tail calls]"] and coroutine.startswith(f"{name}(")
        assert usual > ROUNDS / 4 and usual >= found.total() - FIRST_LAP
    (start,) = tree.named("[tail calls]")
    assert start["flags"] == NO_ENTRY and all(call["flags"] & LOOP for call in tree.children(start)[1:])
    assert tree.stacks("done") == {"main schedule done": 1}


def has_rust_for_arm():
    return shutil.which("rustc") and Path(subprocess.run(
        ["rustc", "--print", "target-libdir", "--target", RUST_TARGET], capture_output=True, text=True
    ).stdout.strip() or "/none").is_dir()


@pytest.mark.long
def test_async_tasks_of_rust_are_calls_of_their_executor(backtrail, tmp_path):
    if not has_rust_for_arm():
        pytest.skip(f"needs rustc with the standard library for {RUST_TARGET}")
    (tmp_path / "symfs").mkdir()
    subprocess.run(["rustc", "--edition", "2021", "-O", "--target", RUST_TARGET, "-C", "linker=aarch64-linux-gnu-gcc",
                    "-C", "target-feature=+crt-static", "-C", "relocation-model=static", SOURCES / "tasks.rs",
                    "-o", tmp_path / "symfs/program"], check=True)
    tree = load(backtrail, generate(tmp_path, ROUNDS))
    for step, futures in ("ping_step", ["ping"]), ("pong_step", ["pong", "turn"]):
        (names, count), = callers(tree, step).items()
        inside = names[names.index("schedule") + 1:]
        assert count == ROUNDS and [name.split("::")[1] for name in inside if name.startswith("tasks::")] == futures
    assert tree_rows(backtrail, tree, "schedule") < 100
