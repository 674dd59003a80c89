"""The real gdb on generated traces. The truth is QEMU's log of each instruction, and gdb itself on the live program."""

import itertools
import re
import shutil
import struct
import subprocess
from dataclasses import dataclass

import pytest

from support import scene
from support.branch_lists import disassembly
from support.cut_trace import OPTIONS, CutTrace
from support.gdb import debug, functions, gdb_arguments, line_of, replies, value, walk
from support.generated import Generated, compile_static, generate
from support.perf_data import SYNC, TID, Recording, padded, unit, zstd
from support.programs import TOP
from support.scene import add_trigger, amend

SOURCE = TOP / "tests/workloads/gdb/orders.c"
QEMU = [shutil.which("qemu-aarch64") or "qemu-aarch64", "-seed", "1", "-cpu", "neoverse-n1"]
ENVIRONMENT = {"PATH": "/usr/bin"}
WHERE = "python frame = gdb.newest_frame(); print(hex(frame.pc()), frame.name())"
ATTACH = """
import contextlib, time
while not gdb.selected_inferior().pid:
    time.sleep(0.01)
    with contextlib.suppress(gdb.error):
        gdb.execute("target remote ./stub")
"""


@dataclass
class Run:
    generated: Generated
    session: int
    stacks: list[list[int]]  # for each instruction: its address, and then the return addresses
    symbols: dict[str, int]

    def entries(self, function):
        return [number for number, stack in enumerate(self.stacks) if stack[0] == self.symbols[function]]


def true_stacks(directory):
    """By the stack pointer: a frame lasts until the thread is back at its return address, or above its stack."""
    subprocess.run([*QEMU, "-singlestep", "-d", "cpu,nochain", "-D", "log", "symfs/program"], cwd=directory,
                   env=ENVIRONMENT, check=True)
    code, frames, stacks = disassembly(directory / "symfs/program"), [], []
    for pc, sp in re.findall(r"PC=(\w+).*?SP=(\w+)", (directory / "log").read_text(), re.DOTALL):
        pc, sp = int(pc, 16), int(sp, 16)
        if stacks and code[stacks[-1][0]][0] in ("ret", "br"):
            while frames and (sp > frames[-1][1] or (pc, sp) == frames[-1]):
                frames.pop()
            if frames and sp == frames[-1][1] and code[pc - 4][0] == "bl":
                frames.pop()  # longjmp
        stacks.append([pc, *(address for address, _ in reversed(frames))])
        if code[pc][0] in ("bl", "blr"):
            frames.append((pc + 4, sp))
    return stacks


def debug_live(run, *commands, arguments=()):
    directory = run.generated.directory
    stub = directory / "stub"
    stub.unlink(missing_ok=True)
    with subprocess.Popen([*QEMU, "-g", stub.name, "symfs/program", *arguments], cwd=directory,
                          env=ENVIRONMENT) as qemu:
        try:
            return replies(["gdb-multiarch", "symfs/program", *gdb_arguments([f"python exec({ATTACH!r})", *commands])],
                           cwd=directory)
        finally:
            qemu.kill()


@pytest.fixture(scope="module")
def runs(module_backtrail, tmp_path_factory):
    found = {}
    for level in "-O0", "-O2":
        directory = tmp_path_factory.mktemp("orders")
        compile_static([SOURCE], directory / "symfs/program", "-g", level)
        generated = generate(directory, options=OPTIONS)
        names = subprocess.check_output(["aarch64-linux-gnu-nm", generated.symfs / "program"], text=True)
        found[level] = Run(generated, module_backtrail.import_(generated.perf_data, "--symfs", generated.symfs),
                           true_stacks(directory),
                           {name: int(address, 16) for address, name in re.findall(r"(\w+) \w (\S+)", names)})
        assert len(found[level].stacks) == generated.instructions
    return found


@pytest.fixture(scope="module")
def run(runs):
    return runs["-O0"]


def test_each_step_backwards_has_the_true_address_and_callers(module_backtrail, runs):
    run = runs["-O2"]
    expected = run.stacks[run.entries("main")[0] - 20:]
    _, *stops = walk(module_backtrail, run.session, command="reverse-stepi", limit=len(expected) + 1)

    assert stops[::-1] == expected


@pytest.mark.long
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_so_has_each_step_forwards_through_the_whole_trace(module_backtrail, runs, level):
    *stops, _ = walk(module_backtrail, runs[level].session, "reverse-continue", command="stepi")
    code, expected, is_exclusive = disassembly(runs[level].generated.symfs / "program"), [], False
    for stack in runs[level].stacks:  # gdb takes an atomic sequence as one step
        expected += [stack] * (not is_exclusive)
        name = code[stack[0]][0]
        is_exclusive = name in ("ldxr", "ldaxr") or (is_exclusive and name not in ("stxr", "stlxr"))
    assert stops == expected


def test_a_breakpoint_is_met_at_each_call_in_either_heading(module_backtrail, run):
    backwards = walk(module_backtrail, run.session, "break *fibonacci", command="reverse-continue")
    forwards = walk(module_backtrail, run.session, "reverse-continue", "break *fibonacci", command="continue")

    assert backwards[-2:0:-1] == forwards[1:-1] == [run.stacks[number] for number in run.entries("fibonacci")]
    assert len(forwards) == 16 + 2 and backwards[-1] == forwards[0] == run.stacks[0]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_forward_commands_stop_where_they_do_in_the_live_program(module_backtrail, runs, level):
    moves = ["step"] * 7 + ["next"] * 4 + ["finish", "next", "tbreak checkout", "continue", "tbreak compare",
                                           "continue", "finish", f"tbreak {line_of(SOURCE, 'taxed')}", "continue",
                                           "step", "step", "finish", "next", "next", "next"]
    commands = ["tbreak main", "continue", *(word for move in moves for word in (move, WHERE))]
    live = debug_live(runs[level], *commands)
    replayed = debug(module_backtrail, runs[level].session, "reverse-continue", *commands)

    assert replayed[5::2] == live[5::2] and len(set(live[5::2])) > 12


def test_backward_commands_go_by_lines_and_calls(module_backtrail, run):
    def at(reply):
        return int(re.findall(r"^(\d+)\t", reply, re.MULTILINE)[-1])

    _, into, _, _, *lines, left, _, _, _, _, _, returned, stack = debug(
        module_backtrail, run.session, "reverse-finish", f"tbreak {line_of(SOURCE, 'taxed') + 1}", "reverse-continue",
        *["reverse-next"] * 5, "reverse-finish", f"tbreak {line_of(SOURCE, 'priced') + 1}",
        "reverse-continue", "reverse-step", "reverse-step", "reverse-step", "reverse-step", "backtrace")

    # Some versions of gdb stop at each part of a line.
    assert [line for line, _ in itertools.groupby(map(at, lines))][:3] == \
        [line_of(SOURCE, name) for name in ("taxed", "measured", "sorted")]
    assert (at(into), at(left)) == (line_of(SOURCE, "ended"), line_of(SOURCE, "checked out"))
    assert at(returned) > line_of(SOURCE, "second half") and functions(stack) == ["fibonacci", "price", "main"]


@pytest.mark.parametrize("moves, entry", [(["reverse-finish"], 1), (["up", "reverse-finish"], 0),
                                          (["reverse-finish", "nexti", "reverse-nexti"], 1)])
def test_going_back_over_a_recursive_call_passes_its_inner_calls(module_backtrail, run, moves, entry):
    # fibonacci(4), the second call, is the ninth to count itself.
    *_, place = debug(module_backtrail, run.session, "reverse-continue", f"break {line_of(SOURCE, 'counted')}",
                      "ignore 1 8", "continue", "delete", *moves, "print $instruction")
    assert int(value(place)) == run.entries("fibonacci")[entry] - 1


def test_the_selected_frame_is_left_backwards(module_backtrail, run):
    *_, stack = debug(module_backtrail, run.session, "tbreak compare", "reverse-continue", "frame function checkout",
                      "reverse-finish", "backtrace")
    assert functions(stack) == ["main"]


def test_a_long_run_finds_the_one_rare_call(backtrail, traces):
    bench = traces / "bench"
    backtrail.import_(bench / "perf.data", "--symfs", bench / "symfs")
    *_, found, stack, start, again, end = debug(backtrail, 1, "break never_path", "break rare_path", "reverse-continue",
                                                "backtrace", "reverse-continue", "continue", "continue")

    assert "Breakpoint 2" in found and "Breakpoint 2" in again and functions(stack)[-2:] == ["handle_request", "main"]
    assert "trace begins here" in start and "trace ends here" in end


def test_what_trace_does_not_hold_is_not_shown(module_backtrail, run):
    *_, local, global_, register, constant, finished, _, written, watched = debug(
        module_backtrail, run.session, "tbreak fibonacci", "reverse-continue", "print n", "print total", "print $x0",
        "print motto", "finish", "watch total", "set var total = 1", "reverse-continue")

    assert all(reply.startswith("Cannot access memory") for reply in (local, global_, written))
    assert (value(register), value(constant)) == ("<unavailable>", '"never changes"')
    assert "<not displayed>" in finished and "Could not insert hardware watchpoint" in watched


def test_it_stops_at_a_gap_and_crosses_when_asked_again(backtrail, run):
    trace = CutTrace(backtrail, run.generated)
    lost = trace.within("qsort", 0.5)
    last, first = trace.times[lost] - 1, trace.times[lost + 1]
    place = "print $instruction"
    _, after, pc_after, stays, _, crossed, before, pc_before, _, _, again, _, start = debug(
        backtrail, trace.cut(lost), "reverse-continue", "print/d $pc", place, "reverse-stepi", place, "stepi",
        "print/d $pc", "continue", "reverse-stepi", "reverse-continue", "echo", "reverse-continue")

    assert all("gap: wrap (tracing paused" in reply for reply in (after, before, again))
    assert (int(value(pc_before)), int(value(pc_after))) == (run.stacks[last][0], run.stacks[first][0])
    assert int(value(crossed)) == int(value(stays)) - 1 == last
    assert "The thread's trace begins here" in start


def test_a_stripped_program_has_the_source_of_its_debug_file(backtrail, run, tmp_path):
    program, original = tmp_path / "program", run.generated.symfs / "program"
    subprocess.run(["aarch64-linux-gnu-objcopy", "--only-keep-debug", original, f"{program}.debug"], check=True)
    subprocess.run(["aarch64-linux-gnu-objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", original,
                    program], check=True)
    backtrail.import_(run.generated.perf_data, "--symfs", tmp_path)
    assert f"orders.c:{line_of(SOURCE, 'ended')}" in debug(backtrail, 1, "backtrace")[-1]


def test_functions_without_symbols_are_named_by_their_offsets_and_left_backwards(backtrail, run, tmp_path):
    subprocess.run(["aarch64-linux-gnu-strip", "-o", tmp_path / "program", run.generated.symfs / "program"], check=True)
    backtrail.import_(run.generated.perf_data, "--symfs", tmp_path)
    _, stack, _, _, place = debug(backtrail, 1, "backtrace 3", "up", "reverse-finish", "print $instruction")

    assert functions(stack)[1:] == [f"program+{run.symbols[name] - 0x400000:#x}" for name in ("checkout", "main")]
    assert int(value(place)) == run.entries("checkout")[0] - 1


def import_threads(backtrail, run, name=b"second", path="/program"):
    """Two threads that do the same at the same times, until the second one's trace ends half way."""
    trace = run.generated.trace.read_bytes()
    other = re.sub(rb"(?s)(\x85.{8}\xb0)" + re.escape(struct.pack("<I", TID)),
                   lambda found: found[1] + struct.pack("<I", TID + 1), trace[:trace.rindex(SYNC)])
    recording = Recording()
    recording.info(unit(0), unit(1, 0x12))
    recording.program(run.generated.symfs / "program", path)
    recording.event(7, struct.pack("<4iQ", TID, TID, TID + 1, TID, 0))
    recording.event(3, struct.pack("<ii", TID, TID + 1) + padded(name + b"\0"))
    for cpu, data in enumerate((trace, other)):
        recording.aux(0, len(padded(data, filler=b"\x70")), cpu=cpu)
        recording.trace(padded(data, filler=b"\x70"), cpu=cpu)
    (backtrail.store.parent / "threads.data").write_bytes(recording.as_file())
    symfs = backtrail.store.parent / "symfs"
    symfs.mkdir()
    (symfs / path[1:]).symlink_to(run.generated.symfs / "program")
    return backtrail.import_(backtrail.store.parent / "threads.data", "--symfs", symfs)


def test_threads_move_together_and_each_meets_the_breakpoint(backtrail, run):
    hit = "python print(gdb.selected_thread().ptid[1], int(gdb.parse_and_eval('$instruction')))"
    said = debug(backtrail, import_threads(backtrail, run), "break *fibonacci", "reverse-continue",
                 *["reverse-continue", hit] * 12, "delete", "thread 1", "reverse-continue", "thread 2",
                 "print $instruction")
    hits = [tuple(map(int, reply.split())) for reply in said[4:27:2]]
    entries = run.entries("fibonacci")

    assert sorted(hits[-8:]) == sorted(set(hits[-8:])) and {tid for tid, _ in hits} == {TID, TID + 1}
    for tid in TID, TID + 1:
        own = [number for other, number in hits if other == tid][::-1]
        assert own == entries[entries.index(own[0]):][:len(own)] and len(own) >= 5
    assert [number for _, number in hits] == sorted((number for _, number in hits), reverse=True)
    assert int(value(said[-1])) < 20


def test_it_says_so_if_the_trigger_is_not_in_the_trace(backtrail):
    sessions = [scene.load_with_gap(backtrail) for _ in range(4)]
    in_gap = backtrail.value(sessions[0], "SELECT (from_ns + until_ns) / 2 FROM gaps WHERE reason = 'overflow'")
    for session, at_ns, words in zip(sessions, (-5_000_000, in_gap, 500_000_000, 1000),
                                     ("shown later", "shown at the edge of a gap", "shown earlier", None)):
        add_trigger(backtrail, session, at_ns)
        start, threads = debug(backtrail, session, "info threads")
        if words:
            assert f"The trigger is not in this thread's trace. It is {words}" in start and words in threads
        else:
            assert "shown" not in start + threads


def test_an_import_opens_with_its_threads_at_one_moment(backtrail, run):
    session = import_threads(backtrail, run)
    _, own, _, other = debug(backtrail, session, "print $time_ns", "thread 2", "print $time_ns",
                             options=["--tid", TID + 1])
    assert 0 <= int(value(other)) - int(value(own)) < 100


def test_a_symbol_cannot_steer_the_terminal(backtrail):
    _, stack = debug(backtrail, scene.load_hostile(backtrail), "backtrace")
    assert "DROP TABLE" in stack and "serve" in stack and "\x1b" not in stack


def test_names_stay_text(backtrail, run):
    session = import_threads(backtrail, run, b'<a"&\x1b[2J$#}*\xff', "/it's \"$(x)\"\n\x1b[2J<&>")
    start, threads, stack = debug(backtrail, session, "info threads", "backtrace")

    assert r'"<a"&\x1b[2J$#}*\xff"' in threads and "\x1b" not in start + threads + stack
    assert functions(stack) == ["syscall", "checkout", "main"]


@pytest.fixture(scope="module")
def core(run):
    debug_live(run, "continue", "generate-core-file core", "kill", arguments=["crash"])
    return run.generated.directory / "core"


def test_a_core_gives_values_at_the_last_instruction_and_nowhere_else(module_backtrail, run, core):
    _, signal, stack, _, bill, _, before, gone, _, _, _, again = debug(
        module_backtrail, run.session, "print $x1", "backtrace", "up", "print bill", "reverse-stepi", "print $x1",
        "print total", "continue", "up", "echo", "print basket", options=["--core", core])

    assert (value(signal), value(bill), value(again)) == ("6", "1004", "{1, 2, 3}")
    assert "checkout (items=2)" in stack
    assert value(before) == "<unavailable>" and gone.startswith("Cannot access memory")


def test_the_frames_are_those_of_the_trace_where_the_stack_was_overwritten(module_backtrail, run, core, tmp_path):
    into_main = struct.pack("<Q", run.stacks[-1][2])
    assert into_main in core.read_bytes()
    (tmp_path / "core").write_bytes(core.read_bytes().replace(into_main, b"A" * 6 + bytes(2)))
    _, stack, _, bill = debug(module_backtrail, run.session, "backtrace", "up", "print bill",
                              options=["--core", tmp_path / "core"])
    assert functions(stack) == ["syscall", "checkout", "main"] and value(bill) == "1004"


def test_a_core_that_does_not_fit_is_not_used(module_backtrail, runs, core, tmp_path):
    (tmp_path / "cut").write_bytes(core.read_bytes()[:100])
    for session, path, why in [(runs["-O2"].session, core, "not where the trace ends"),
                               (runs["-O0"].session, tmp_path / "cut", "cut short"),
                               (runs["-O0"].session, SOURCE, "no ELF core")]:
        start, register = debug(module_backtrail, session, "print $x1", options=["--core", path])
        assert why in start and value(register) == "<unavailable>"


def test_the_core_that_systemd_kept_is_found_by_boot_process_and_time(backtrail, run, core, tmp_path):
    boot, second = "0123456789abcdef" * 2, 1_700_000_000
    session = backtrail.import_(run.generated.perf_data, "--symfs", run.generated.symfs)
    add_trigger(backtrail, session, 10**9)
    amend(backtrail, session, "UPDATE session SET wall_time = '2023-11-14T22:13:20.900000Z',"
                              " boot_id = '01234567-89ab-cdef-0123-456789abcdef'")
    amend(backtrail, session, "INSERT INTO thread_stacks(thread_id, at_ns, signal) SELECT id, 0, 6 FROM threads")
    backtrail.environment["BACKTRAIL_CORES"] = str(tmp_path)
    for other in f"{'f' * 32}.{TID}.{second}", f"{boot}.{TID + 1}.{second}", f"{boot}.{TID}.{second + 600}":
        (tmp_path / f"core.program.0.{other}000000.zst").touch()
    assert "core" not in backtrail.json("show", session)

    kept = tmp_path / f"core.program.0.{boot}.{TID}.{second}000000.zst"
    kept.write_bytes(zstd(core.read_bytes()))
    assert backtrail.json("show", session)["core"] == str(kept)
    assert f"Core: {kept}\n" in backtrail.run("show", session).stdout
    assert value(debug(backtrail, session, "up", "print bill")[-1]) == "1004"


def test_failures_name_their_cause(module_backtrail, run, tmp_path):
    def refusal(*arguments, **environment):
        return module_backtrail.run("gdb", *arguments, status=1,
                                    env=dict(module_backtrail.environment, **environment)).stderr

    assert "gdb is not installed" in refusal(run.session, PATH=str(tmp_path))
    assert "which is no program" in refusal(run.session, BACKTRAIL_GDB="/absent")
    assert "cannot read /absent" in refusal(run.session, "--core", "/absent")
    assert "no thread matches" in refusal(run.session, "--tid", 77)
    module_backtrail.run("gdb", run.session, "--", "-batch", "-nx", "-ex", "quit 7", status=7)
