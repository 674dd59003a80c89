"""Call stacks of workloads with known answers, recorded by perf on the board."""

import shutil
import subprocess

import pytest

from support.call_tree import (EXCEPTION, KERNEL, RESUMED, SIGNAL, TAIL, UNWOUND, CallTree, assert_no_call_is_invented,
                               assert_well_nested)
from support.generated import ranges_of
from support.programs import TOP, Backtrail, build

SOURCES = TOP / "tests/workloads/stacks"
FLOW = "tail_a cold plt plt_tail long_jump coroutines signals signal_escape page_fault fault_on_entry nap migrate"
# CPU 1's clock is 48 microseconds behind; those of 2 and 3 stand still.
SCRIPT = f"""set -e
record() {{
    name=$1 cpus=$2; shift 2
    taskset -c $cpus perf record -q -N --no-bpf-event -o $name.data -m 16M,16M "$@" 2>errors ||
        {{ cat errors >&2; exit 1; }}
}}
./flow {FLOW}; ./throw
record user 0 -e cs_etm/@trbe0/u --per-thread ./flow {FLOW}
record broadcast 0 -e cs_etm/@trbe0,branch_broadcast/u --per-thread ./flow {FLOW}
record kernel 0 --kcore -e cs_etm/@tmc_etr0/ -C 0 ./flow {FLOW}
record throw 0 -e cs_etm/@trbe0/u --per-thread ./throw
record recursion 0 -e cs_etm/@trbe0/u --per-thread ./flow recursion
record busy 0 -e cs_etm/@trbe0/u --per-thread ./flow busy
record skewed 0,1 -e cs_etm//u -C 0,1 ./flow migrate nap
record stuck 2,3 -e cs_etm// -C 2,3 ./flow migrate nap
record stuck-user 2,3 -e cs_etm//u -C 2,3 ./flow migrate nap
chmod -R a+rX .
"""


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stacks")
    share, symfs = directory / "share", directory / "symfs"
    share.mkdir()
    build("arm64")
    root = subprocess.run([TOP / "tests/board/build", "--sysroot"], check=True, text=True,
                          stdout=subprocess.PIPE).stdout.strip()
    for command in (["gcc", "-shared", "-fPIC", SOURCES / "library.c", "-o", "liblibrary.so"],
                    ["gcc", SOURCES / "flow.c", "-L.", "-llibrary", "-Wl,-rpath=/share,-z,lazy", "-o", "flow"],
                    ["g++", SOURCES / "throw.cc", "-o", "throw"]):
        subprocess.run([f"aarch64-linux-gnu-{command[0]}", "-O2", *command[1:]], cwd=share, check=True)
    shutil.copytree(share, symfs / "share")
    (symfs / "usr").symlink_to(f"{root}/usr")
    (share / "script").write_text(SCRIPT)
    subprocess.run([TOP / "tests/board/run", "--cpus", "4", "--clocks", "0,-3000,stuck,stuck", "--share", share,
                    "--timeout", "600", "--", "sh", "script"], check=True)
    return directory


class Sessions:
    def __init__(self, directory):
        self.directory, self.loaded = directory, {}
        self.backtrail = Backtrail(build("native"), directory / "store")

    def load(self, name, *options):
        return self.backtrail.import_(self.directory / f"share/{name}.data",
                                      "--symfs", self.directory / "symfs", *options)

    def tree(self, name):
        if name not in self.loaded:
            session = self.load(name)
            self.loaded[name] = CallTree(self.backtrail, session, "throw" if name == "throw" else "flow")
            self.loaded[name].session = session
        return self.loaded[name]


@pytest.fixture(scope="module")
def sessions(recordings):
    return Sessions(recordings)


@pytest.fixture(params=["user", "broadcast", "kernel"])
def tree(request, sessions):
    return sessions.tree(request.param)


def flags(tree, name):
    return {call["flags"] for call in tree.named(name)}


def test_no_scenario_leaves_a_frame_behind(tree):
    assert tree.stacks("settled") == {"main settled": 11 * 5 + 1}


def test_sound_trace_has_no_gap(sessions, tree):
    """But for the vdso, of which these recordings have no copy."""
    assert sessions.backtrail.sql(tree.session, """
        SELECT gaps.* FROM gaps JOIN threads ON threads.id = thread_id
        WHERE comm = 'flow' AND image_id IS NOT (SELECT id FROM images WHERE kind = 'vdso')
          AND next_call_id > (SELECT min(id) FROM calls WHERE function = 'main')
          AND next_call_id <= (SELECT max(id) FROM calls WHERE function = 'settled')""") == []


def test_tail_calls(tree):
    assert tree.stacks("probe", under="tail_a") == {"main tail_a tail_b tail_c probe": 5}
    assert (flags(tree, "tail_a"), flags(tree, "tail_b"), flags(tree, "tail_c")) == ({0}, {TAIL}, {TAIL})


def test_a_cold_part_is_its_function(tree):
    assert tree.stacks("probe", under="cold") == {"main cold split probe": 5}
    assert len(tree.named("split")) == 5 and not tree.named("split.cold")


def test_a_call_through_the_plt_is_one_of_its_target(tree):
    assert tree.stacks("library_function") == {"main plt library_function": 5, "main plt_tail library_function": 5}
    assert [call["flags"] for call in tree.named("library_function")] == [0] * 5 + [TAIL] * 5
    assert tree.stacks("chosen_variant") == {"main plt chosen_variant": 5}
    assert not [call for call in tree.calls.values() if call["function"].endswith("@plt")]


def test_lazy_binding_is_one_row(sessions, tree):
    def rows(verb, *options):
        return sessions.backtrail.json(verb, tree.session, "--comm", "flow", *options)

    def names(rows, level):
        return [("binding" if "binding" in row["flags"] else row["function"], row[level] - rows[0][level])
                for row in rows if row["type"] == "call" and "exception" not in row["flags"]]

    first = tree.named("plt")[0]
    start = sessions.backtrail.value(tree.session, f"SELECT start_ns FROM calls WHERE id = {first['id']}")
    window = ["--since", start - 1, "--until", start + first["duration_ns"] + 1] if start else []
    tail = [row for row in rows("tail", "-n", 10**6, *window) if row.get("id", 0) >= first["id"]]
    assert names(tail, "depth")[:6] == \
        [("plt", 0), ("binding", 1), ("library_function", 1), ("probe", 2), ("binding", 1), ("chosen_variant", 1)]
    assert names(rows("tree", "--function", "plt"), "level") == \
        [("plt", 0), ("binding", 1), ("library_function", 1), ("probe", 2), ("chosen_variant", 1)]
    for options in (["plt", "--kernel"], ["choose_variant"]):
        assert "choose_variant" in [row.get("function") for row in rows("tree", "--function", *options)]


def test_longjmp_returns_to_the_frame_that_called_setjmp(tree):
    assert tree.stacks("probe", under="long_jump") == {"main long_jump jumper probe": 5}
    assert [call["flags"] for call in tree.named("jumper")] == [0, UNWOUND, UNWOUND, UNWOUND, UNWOUND] * 5


def test_coroutines_keep_their_own_stacks(sessions, tree):
    ends = [stack[stack.index(name):] for stack in tree.stacks("probe").elements()
            for name in ("first_coroutine", "second_coroutine") if name in stack]
    assert sorted(ends) == ["first_coroutine first_inner probe"] * 15 + ["second_coroutine probe"] * 15
    assert not [stack for stack in tree.stacks("probe") if "first_" in stack and "second_" in stack]
    assert len([call for call in tree.named("yield") if not call["flags"] & RESUMED]) == 30


def in_program(stack):
    ours = {"main", "signals", "signal_escape", "outer_handler", "inner_handler", "probe"}
    return " ".join(name for name in stack.split() if name in ours)


@pytest.mark.parametrize("scenario", ["signals", "signal_escape"])
def test_signals_nest_on_the_interrupted_stack(tree, scenario):
    assert [in_program(stack) for stack in tree.stacks("probe", under=scenario).elements()] == \
        [f"main {scenario} outer_handler inner_handler probe"] * 5
    assert flags(tree, "outer_handler") == flags(tree, "inner_handler") == {SIGNAL, SIGNAL | UNWOUND}


def test_faults_nest_where_they_happen(tree):
    assert tree.stacks("[data fault]", under="touch") == {"main page_fault touch [data fault]": 5}
    assert tree.stacks("far_away") == {"main fault_on_entry far_away": 5}
    assert tree.stacks("[instruction fault]", under="far_away") == \
        {"main fault_on_entry far_away [instruction fault]": 5}
    assert flags(tree, "[syscall]") >= {EXCEPTION | KERNEL}


def test_kernel_calls_lie_under_their_system_call(sessions):
    (stack,) = sessions.tree("kernel").stacks("hrtimer_nanosleep")
    assert stack.startswith("main nap ") and " [syscall] " in stack and " do_el0_svc " in stack


@pytest.mark.parametrize("name", ["kernel", "skewed"])
def test_sleep_is_time_off_the_cpu(sessions, name):
    (nap,) = sessions.tree(name).named("nap")
    assert nap["duration_ns"] - nap["on_cpu_ns"] > 40e6 and nap["on_cpu_ns"] > 0


def test_cpp_exceptions(sessions):
    tree = sessions.tree("throw")
    assert tree.stacks("probe()") == \
        {"main catcher() probe()": 5, "main catcher() guarded() Guard::~Guard() probe()": 5}
    assert tree.stacks("settled()") == {"main settled()": 5}
    assert flags(tree, "thrower()") == flags(tree, "plain()") == flags(tree, "guarded()") == {UNWOUND}


def test_recursion_100000_deep(sessions):
    session = sessions.load("recursion")
    depths = {row["function"]: (row["calls"], row["depth"]) for row in sessions.backtrail.sql(session, """
        SELECT function, count(*) AS calls, max(depth) - (SELECT depth FROM calls WHERE function = 'main') AS depth
        FROM calls WHERE function IN ('descend', 'probe', 'settled') GROUP BY function""")}
    assert depths == {"descend": (100000, 100001), "probe": (1, 100002), "settled": (1, 1)}


def test_interrupts_lose_no_call(sessions):
    session = sessions.load("busy")
    assert sessions.backtrail.value(session, "SELECT calls FROM functions WHERE name = 'probe'") == 500000
    assert sessions.backtrail.value(session, """
        SELECT count(*) FROM calls AS irq JOIN calls AS callee ON callee.id = irq.parent_id
        WHERE irq.function = '[irq]' AND callee.function = 'probe'
          AND callee.start_instruction = irq.start_instruction""") > 0


@pytest.mark.parametrize("name, cpus, time_source", [("skewed", [0, 1], "counter"), ("stuck", [2, 3], "estimated")])
def test_a_thread_migrates_between_cpus_with_bad_clocks(sessions, name, cpus, time_source):
    tree = sessions.tree(name)
    assert sessions.backtrail.value(tree.session, "SELECT time_source FROM session") == time_source
    assert [call["cpu"] for call in tree.named("probe")] == cpus * 5
    assert tree.stacks("probe") == {"main migrate probe": 10}


def test_an_unknown_order_is_a_gap(sessions):
    """Without timestamps or the kernel's switches in the trace, nothing tells when the thread moved."""
    tree = sessions.tree("stuck-user")
    assert sorted(call["cpu"] for call in tree.named("probe")) == [2] * 5 + [3] * 5
    assert sessions.backtrail.value(tree.session, "SELECT count(*) FROM gaps WHERE reason = 'unseen'") >= 10


@pytest.mark.parametrize("name", ["user", "broadcast", "kernel", "throw", "skewed", "stuck", "stuck-user"])
def test_calls_nest_and_the_engines_agree(sessions, name):
    backtrail, session = sessions.backtrail, sessions.tree(name).session
    assert_well_nested(backtrail, session)
    assert_no_call_is_invented(backtrail, session)
    assert ranges_of(backtrail, session) == ranges_of(backtrail, sessions.load(name, "--engine", "opencsd"))
