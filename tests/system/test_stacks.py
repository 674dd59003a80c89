"""Call stacks of generated traces. tests/capture/test_call_stacks.py has those that need a kernel."""

import subprocess

import pytest

from support.call_tree import NO_ENTRY, RESUMED, SUSPENDED, UNWOUND, CallTree, assert_well_nested
from support.generated import CXX_COMPILERS, generate, second_half
from support.programs import TOP


@pytest.fixture(scope="module", params=CXX_COMPILERS)
def directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stacks")
    (directory / "symfs").mkdir()
    subprocess.run([*CXX_COMPILERS[request.param], "-O2", "-static", TOP / "tests/workloads/stacks/recursive.cc",
                    "-o", directory / "symfs/program"], check=True)
    return directory


def load(backtrail, traced):
    session = backtrail.run("import", traced.perf_data, "--symfs", traced.symfs).stdout.strip()
    assert_well_nested(backtrail, session)
    return CallTree(backtrail, session, "program")


def test_an_exception_lands_in_the_right_frame_of_a_recursion(backtrail, directory):
    tree = load(backtrail, generate(directory))
    assert tree.stacks("caught") == {"main catch_at_two catch_at_two caught": 1}
    assert tree.stacks("caught_again") == {f"main {'rethrow ' * depth}caught_again": 1 for depth in (2, 3)}
    assert tree.stacks("destroyed") == {f"main {'guarded ' * depth}destroyed": 1 for depth in (1, 2, 3)}


def test_an_exception_reveals_a_catcher_older_than_the_trace(backtrail, directory):
    tree = load(backtrail, second_half(generate(directory, 200000)))
    assert tree.stacks("caught_late") == {"main old_catcher caught_late": 1}
    assert [call["flags"] for call in tree.named("work_then_throw")] == [NO_ENTRY | UNWOUND]


def test_a_tail_call_of_itself_through_a_pointer_counts(backtrail, directory):
    assert load(backtrail, generate(directory)).stacks("visit") == {"main" + " visit" * n: 1 for n in range(1, 7)}


def test_launching_a_coroutine_keeps_the_callers(backtrail, directory):
    tree = load(backtrail, generate(directory))
    assert tree.stacks("switched_back") == {"main launch switched_back": 1}
    assert not any(call["flags"] & NO_ENTRY for call in tree.named("main") + tree.named("launch"))


def test_a_coroutine_older_than_the_trace_gets_no_frames_of_another(backtrail, directory):
    tree = load(backtrail, second_half(generate(directory, "take", "turns")))
    for name in ("ping", "pong"):
        assert set(tree.stacks(f"{name}_step")) == {f"{name} {name}_step"}
        assert len(tree.named(name)) == pytest.approx(len(tree.named(f"{name}_step")), abs=1)
    # Each turn that is resumed in `yield` goes on to its own step.
    resumed = [call for call in tree.named("yield") if call["flags"] & RESUMED]
    assert len(resumed) > 500 and not any(call["flags"] & SUSPENDED for call in resumed)
