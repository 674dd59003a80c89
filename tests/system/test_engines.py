"""Both engines against the generator's truth."""

import pytest

from support.call_tree import NO_ENTRY, TAIL, CallTree, assert_well_nested
from support.generated import compile_static, generate, path_hash, random_trace, ranges_of, wrap
from support.programs import TOP

ENGINES = ["fast", "opencsd"]
RELATIONS = ["calls", "functions", "threads", "streams", "gaps"]


@pytest.fixture(params=[(1, "-O2", "ts=500"), (2, "-O0", "sync=256"), (3, "-Os", "sync=20000,ts=7"),
                        (4, "-O3", "sync=64,ts=3000")], ids=lambda case: case[1])
def program(request):
    seed, level, options = request.param
    return random_trace(seed, 9000, level, options=options)


def load(backtrail, generated, *options):
    return backtrail.import_(generated.perf_data, "--symfs", generated.symfs, *options)


def contents(backtrail, session):
    return [backtrail.run("--json", "sql", session, f"SELECT * FROM {name}").stdout for name in RELATIONS]


@pytest.mark.parametrize("engine", ENGINES)
def test_random_programs_decode_to_their_truth(backtrail, program, engine):
    session = load(backtrail, program, "--engine", engine)
    calls = {row["name"]: row["n"] for row in backtrail.sql(session, """
        SELECT name, calls - tail_calls AS n FROM functions WHERE name GLOB 'f[0-9]*' AND n > 0""")}

    assert program.trace.stat().st_size > 65536, "it should be cut into pieces"
    assert backtrail.sql(session, "SELECT ranges, instructions FROM streams") == \
        [{"ranges": program.ranges, "instructions": program.instructions}]
    assert path_hash(ranges_of(backtrail, session)) == program.path_hash
    assert calls == {name: count for name, count in program.calls.items() if name[0] == "f" and name[1:].isdigit()}
    assert backtrail.sql(session, "SELECT * FROM gaps") == []


def test_the_result_depends_on_neither_engine_nor_threads(backtrail, program):
    first, *others = (load(backtrail, program, *options)
                      for options in (["--threads", 1], ["--threads", 5], ["--engine", "opencsd"]))
    assert_well_nested(backtrail, first)
    assert [contents(backtrail, other) == contents(backtrail, first) for other in others] == [True, True]


def test_trace_that_starts_within_calls_reveals_their_callers(backtrail, tmp_path):
    (tmp_path / "program.c").write_text("""
        volatile int sink;
        __attribute__((noipa)) void leaf(void) { sink++; }
        __attribute__((noipa)) void inner(void) { for (int i = 0; i < 60000; i++) leaf(); }
        __attribute__((noipa)) void outer(void) { inner(); sink++; }
        int main(void) { outer(); leaf(); return 0; }""")
    compile_static([tmp_path / "program.c"], tmp_path / "symfs/program")
    generated = generate(tmp_path)
    generated.trace.write_bytes(generated.trace.read_bytes()[30001:])
    wrap(generated.trace, generated.symfs, generated.perf_data)

    session = load(backtrail, generated)
    tree = CallTree(backtrail, session, "program")
    stacks = tree.stacks("leaf")
    assert stacks.keys() == {"main outer inner leaf", "main leaf"} and stacks["main outer inner leaf"] > 20000
    assert [call["flags"] for name in ("main", "outer", "inner") for call in tree.named(name)] == [NO_ENTRY] * 3
    assert backtrail.sql(session, "SELECT reason FROM gaps") == [{"reason": "unsynced"}]
    assert_well_nested(backtrail, session)


@pytest.mark.parametrize("engine", ENGINES)
def test_veneers_and_authenticated_calls(backtrail, tmp_path, engine):
    compile_static([TOP / "tests/workloads/stacks/linked.c"], tmp_path / "symfs/program", "-march=armv8.3-a",
                   "-mbranch-protection=pac-ret+leaf", "-Wl,--section-start=.distant=0x20000000")
    generated = generate(tmp_path, cpu="max,pauth-impdef=on")
    session = load(backtrail, generated, "--engine", engine)
    tree = CallTree(backtrail, session, "program")

    assert path_hash(ranges_of(backtrail, session)) == generated.path_hash
    assert tree.stacks("probe") == {"main distant probe": 5, "main call_authenticated authenticated probe": 5}
    assert tree.stacks("settled") == {"main settled": 10}
    assert not any(call["flags"] & TAIL for call in tree.named("distant") + tree.named("probe"))


def test_the_benchmark_trace(traces, backtrail):
    session = backtrail.import_(traces / "bench/perf.data", "--symfs", traces / "bench/symfs")
    wanted = {"handle_request": 2000, "parse_request": 2000, "table_touch": 12000, "median": 2000,
              "compare": 441102, "malloc": 19174, "rare_path": 1}
    calls = {row["function"]: row["n"] for row in backtrail.sql(session, f"""
        SELECT function, count(*) AS n FROM calls WHERE NOT flags & {TAIL} GROUP BY function""")}

    assert backtrail.sql(session, "SELECT ranges, instructions FROM streams") == \
        [{"ranges": 16400802, "instructions": 75066227}]
    assert {name: calls.get(name) for name in [*wanted, "never_path"]} == {**wanted, "never_path": None}
    assert backtrail.value(session, "SELECT max(instructions) FROM calls WHERE function = 'handle_request'") == 475163
    assert backtrail.sql(session, "SELECT * FROM gaps") == []
