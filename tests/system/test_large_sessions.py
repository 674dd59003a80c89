"""Views that pass over chunks of calls give what a scan of all of them gives."""

import pytest

from support.generated import compile_static, generate
from support.imports import stored

PROGRAM = """
    volatile int sink;
    #define FUNCTION __attribute__((noipa)) void
    FUNCTION leaf(void) { sink++; }
    FUNCTION rare(void) { sink++; }
    FUNCTION inner(int n) { for (int i = 0; i < n; i++) { leaf(); if (i == 70000) rare(); } }
    FUNCTION outer(int n) { inner(n); leaf(); inner(n / 3); sink++; }
    int main(void) { outer(150000); leaf(); outer(10); inner(40000); outer(250000); leaf(); return 0; }"""


@pytest.fixture(scope="module")
def backtrail(module_backtrail, tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    (directory / "program.c").write_text(PROGRAM)
    compile_static([directory / "program.c"], directory / "symfs/program")
    generated = generate(directory)
    module_backtrail.import_(generated.perf_data, "--symfs", generated.symfs)
    return module_backtrail


@pytest.mark.parametrize("choice", [[], ["--function", "outer"], ["--since", "300us", "--until", "4ms"]])
def test_a_shallow_tree_is_the_top_of_the_whole_one(backtrail, choice):
    whole = backtrail.json("tree", 1, *choice)
    for depth in range(1, 8):
        top = [row for row in whole if row["level"] < depth]
        assert backtrail.json("tree", 1, "--depth", depth, *choice) == top
        lines = [line.split() for line in backtrail.run("tree", 1, "--depth", depth, *choice).stdout.splitlines()]
        assert all(any(f"{row['instructions']:,}" in line and row["function"] in line for line in lines) for row in top)


def test_the_calls_of_a_rare_function_are_all_found(backtrail):
    listed = {name for name, in stored(backtrail, "SELECT name FROM functions JOIN rare_functions ON function_id = id")}
    assert backtrail.json("latency", 1, "main")["calls"] == 1
    assert {"main", "exit"} <= listed and "leaf" not in listed
    assert backtrail.json("latency", 1, "rare")["calls"] == 3
    assert backtrail.value(1, "SELECT count(*) FROM calls WHERE function = 'outer'") == 3
