"""The exports for other tools, each read by that tool."""

import json
import re
import shutil
import subprocess
from collections import Counter
from struct import pack

import pytest

from support.branch_lists import MAGIC, disassembly, entries, expand, protoc
from support.generated import compile_static, generate, path_hash, ranges_of
from support.imports import ROUNDS, SOURCE, assert_no_session, load, recording_of, stored, traced
from support.perf_data import SYNC, Recording, framed, unit, zstd

FORMATS = ["ranges", "autofdo", "branch-list", "lcov"]
HOSTILE = "/../../a b/</script>'\";\x1b[31m\n$(x)"


def output(*command, **options):
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, check=True, **options).stdout


@pytest.fixture
def export(backtrail, tmp_path):
    def run(name, *options, session="last"):
        backtrail.run("export", session, "--format", name, "-o", tmp_path / name, *options)
        return tmp_path / name
    return run


@pytest.fixture
def program(backtrail):
    backtrail.import_(traced().perf_data, "--symfs", traced().symfs)
    return traced()


def true_ranges(backtrail, program):
    """How often each range ran, from a list that the generator's hash vouches for."""
    lines = ranges_of(backtrail, 1)
    assert path_hash(lines) == program.path_hash
    return Counter((int(start, 16), int(end, 16)) for start, end, _ in map(str.split, lines))


def perf_branches(data, symfs):
    return output("perf", "script", "-i", data, "--symfs", symfs, "--itrace=b", "-F", "comm,tid,ip,addr,sym")


def test_perf_finds_the_same_branches_and_packets(backtrail, program, export):
    data = export("perf")
    branches = perf_branches(data, f"{data}.symfs")

    assert branches == perf_branches(program.perf_data, program.symfs)
    assert len(re.findall(r"=> +\w+ round_of\n", branches)) >= ROUNDS
    assert output("perf", "report", "-D", "-i", data).count("I_ATOM") == \
        backtrail.run("packets", 1).stdout.count("I_ATOM")
    backtrail.import_(data, "--symfs", f"{data}.symfs")
    assert path_hash(ranges_of(backtrail, 2)) == program.path_hash


def test_perf_export_of_sinks_that_share_a_trace_id(backtrail, export):
    recording = Recording()
    recording.info(unit(0), unit(1, 0x12))
    recording.program(traced().symfs / "program")
    for cpu in (0, 1):
        recording.event(21, pack("<Q", 1 << 56 | cpu + 1 << 8 | 5), cpu=cpu)
        recording.run(framed(traced().trace.read_bytes(), 5), flags=0, cpu=cpu)
    load(backtrail, recording.as_file())

    load(backtrail, export("perf").read_bytes())
    assert stored(backtrail, "SELECT cpu, trace_id, ranges FROM streams") == \
        [(0, 5, traced().ranges), (1, 5, traced().ranges)]


def test_autofdo_counts_are_the_traces(backtrail, program, export):
    text, code = export("autofdo").read_text(), disassembly(program.symfs / "program")
    ranges = {(int(first, 16) + 0x400000, int(last, 16) + 0x400004): int(count)
              for first, last, count in re.findall(r"(?m)^(\w+)-(\w+):(\d+)$", text)}
    branches = re.findall(r"(?m)^(\w+)->(\w+):(\d+)$", text)
    calls = {code[int(source, 16) + 0x400000][1]: (int(target, 16) + 0x400000, int(count))
             for source, target, count in branches}

    assert ranges == true_ranges(backtrail, program)
    assert re.findall(r"(?m)^\d+$", text) == [str(len(ranges)), "0", str(len(branches))]
    assert [count for name, (target, count) in calls.items() if name == f"{target:x} <round_of>"] == [ROUNDS]


def test_clang_builds_with_the_autofdo_profile(backtrail, tmp_path):
    if b"support was not enabled" in subprocess.run(["create_llvm_prof"], capture_output=True).stderr:
        pytest.skip("this create_llvm_prof was built without LLVM, as Debian 13's is")
    # create_llvm_prof 0.19 does not read DWARF 5, and garbles the names of inlined functions.
    compile_static([SOURCE], tmp_path / "symfs/program", "-gdwarf-4", "-fno-inline")
    backtrail.import_(generate(tmp_path, ROUNDS).perf_data, "--symfs", tmp_path / "symfs")
    backtrail.run("export", 1, "--format", "autofdo", "--image", "program", "-o", tmp_path / "counts")
    output("create_llvm_prof", "--profiler=text", "--profile=counts", "--binary=symfs/program", "--out=profile",
           "--format=text", cwd=tmp_path)
    built = output("clang", "--target=aarch64-linux-gnu", "-O2", "-g", "-w", "-fprofile-sample-use=profile", "-S",
                   "-emit-llvm", "-o", "-", SOURCE, cwd=tmp_path)

    assert "branch_weights" in built
    assert re.search(rf"(?m)^round_of:\d+:{ROUNDS}$", (tmp_path / "profile").read_text())


def test_a_branch_list_expands_to_the_traces_counts(backtrail, program, export):
    data, code = export("branch-list").read_bytes(), disassembly(program.symfs / "program")
    listed = [(address, tuple(outcomes)) for address, outcomes, _ in entries(data)]

    assert expand(data, program.symfs / "program") == {
        span: count for span, count in true_ranges(backtrail, program).items() if code[span[1] - 4][0] != "svc"}
    assert len(listed) == len(set(listed))
    assert re.search(rb'path: "/program"\s+build_id: "[0-9a-f]{40}"', protoc("decode", data))


def framed_list(message, compressed, copies=1):
    message = zstd(message) if compressed else message
    return MAGIC + pack("<IB", 1, compressed) + (pack("<I", len(message)) + message) * copies


def inside_recording(data):
    recording = Recording()
    recording.add(68, b"")
    recording.features[133] = data
    return recording.as_file()


@pytest.mark.parametrize("wrap, times", [
    (bytes, 1), (zstd, 1), (inside_recording, 1), (lambda data: framed_list(data[26:], False, 2), 2),
    (lambda data: framed_list(data[26:], True), 1), (lambda data: inside_recording(framed_list(data[26:], False)), 1),
    (lambda data: framed_list(data[26:], False, 3)[:-5], 2)])
def test_a_branch_list_imports_as_counts(backtrail, program, export, wrap, times):
    assert "counts only" in load(backtrail, wrap(export("branch-list").read_bytes()))
    calls = dict(stored(backtrail, "SELECT name, calls FROM functions"))

    assert [calls.get(name) for name in ("round_of", "tenth", "rare", "never")] == \
        [ROUNDS * times, ROUNDS // 10 * times, times, None]


def test_a_branch_list_counts_a_function_that_traps_before_any_branch(backtrail, program, export):
    load(backtrail, export("branch-list").read_bytes())
    calls = dict(stored(backtrail, "SELECT name, calls FROM functions"))

    assert calls["__tls_init_tp"] == program.calls["__tls_init_tp"] == 1


def test_a_session_of_counts_exports_what_it_can(backtrail, program, export, tmp_path):
    data, coverage = export("branch-list").read_bytes(), export("lcov").read_text()

    assert "--symfs" in backtrail.run("import", tmp_path / "branch-list").stderr
    assert export("branch-list").read_bytes() == data
    backtrail.run("decode", 2, "--symfs", program.symfs)
    backtrail.import_(export("bundle"))
    assert export("lcov").read_text() == coverage
    for arguments in (["insns"], ["packets"], ["export", "--format", "ranges"]):
        assert "no trace" in backtrail.run(*arguments, "last", status=1).stderr


def test_a_branch_list_is_not_followed_through_another_build(backtrail, program, export):
    text = re.sub(rb'build_id: "\w+"', b"", protoc("decode", export("branch-list").read_bytes()))

    assert "does not match" in load(backtrail, protoc("encode", text), "--symfs", traced("-O0").symfs)
    assert stored(backtrail, "SELECT * FROM functions") == []


@pytest.mark.parametrize("text, cut, cause", [
    ("", 0, "no ETM data"), ("binary { address { at: 4 atoms { bits: 'a' length: 9 count: 1 } } }", 0, "damaged"),
    ("binary { address { at: 4 atoms { bits: 'a' length: 8 count: 1 } } }", 1, "cut short")])
def test_bad_branch_lists_are_refused(backtrail, text, cut, cause):
    data = protoc("encode", b'magic: "%s" %s' % (MAGIC, text.encode()))

    assert cause in load(backtrail, data[:len(data) - cut], status=1)
    assert_no_session(backtrail)


def line_counts(tracefile, source):
    (section,) = [part for part in tracefile.read_text().split("end_of_record") if f"{source}\n" in part]
    return {int(line): int(count) for line, count in re.findall(r"(?m)^DA:(\d+),(\d+)$", section)}


@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
def test_lcov_counts_are_those_in_the_source(backtrail, export, tmp_path, level):
    backtrail.import_(traced(level).perf_data, "--symfs", traced(level).symfs)
    expected = {number: eval(marked[1].replace("/", "//"), {"N": ROUNDS})
                for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
                if (marked := re.search(r"/\* runs (.*) \*/", line))}
    counts = line_counts(export("lcov"), SOURCE)

    assert {line: counts.get(line) for line in expected} == expected
    assert f"FNDA:{ROUNDS // 10},tenth\n" in (tmp_path / "lcov").read_text()
    assert counts[SOURCE.read_text().partition(" tenth(")[0].count("\n") + 1] == ROUNDS // 10
    output("genhtml", "-q", "-o", "html", "lcov", cwd=tmp_path)
    (page,) = tmp_path.rglob("lines.c.gcov.html")
    assert re.search(r"(lineNoCov|tlaUNC)[^>]*> +0 :\s+never\(\);", page.read_text())


def test_lcov_of_the_benchmark(backtrail, traces, export, build_kind):
    if build_kind != "native":
        pytest.skip("too slow under the sanitizers")
    backtrail.import_(traces / "bench/perf.data", "--symfs", traces / "bench/symfs")
    counts = line_counts(export("lcov"), "workload.c")
    assert [counts[line] for line in (56, 99, 101, 102)] == [441102, 1, 0, 2000]


def test_lcov_needs_source_lines(backtrail, tmp_path):
    symfs = shutil.copytree(traced().symfs, tmp_path / "symfs")
    output("aarch64-linux-gnu-strip", symfs / "program")
    backtrail.import_(traced().perf_data, "--symfs", symfs)
    assert "-g" in backtrail.run("export", 1, "--format", "lcov", status=1).stderr


@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_export_says_why_and_spares_the_file(backtrail, tmp_path, name):
    recording = recording_of(traced())
    recording.run(SYNC)
    load(backtrail, recording.as_file())
    (tmp_path / "out").mkdir()
    (tmp_path / "out/file").write_text("before")

    assert "to export" in backtrail.run("export", 1, "--format", name, "-o", tmp_path / "out/file", status=1).stderr
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["before"]


def test_choices_that_match_nothing(backtrail, program):
    def refusal(status, *options):
        return backtrail.run("export", 1, "--format", *options, status=status).stderr

    assert "has /program" in refusal(1, "autofdo", "--image", "libc.so.6")
    assert "no stream 2" in refusal(1, "ranges", "--stream", 2)
    assert "--stream" in refusal(2, "lcov", "--stream", 1)
    assert "No space left" in refusal(1, "ranges", "-o", "/dev/full")


def test_ranges_as_json(backtrail, program):
    objects = backtrail.json("export", 1, "--format", "ranges", "--stream", 1)
    assert [f"{row['start'][2:]} {row['end'][2:]} {row['instructions']}" for row in objects] == ranges_of(backtrail, 1)


def test_hostile_names_stay_text(backtrail, export, tmp_path):
    inside = tmp_path / "root" / HOSTILE.removeprefix("/../../")
    inside.parent.mkdir(parents=True)
    output("aarch64-linux-gnu-objcopy", f"--redefine-sym=rare={HOSTILE}", traced().symfs / "program", inside)
    recording = Recording()
    recording.info(unit())
    recording.program(inside, HOSTILE, comm=b"</script>\x1b[2J")
    recording.run(traced().trace.read_bytes(), cpu=-1)
    load(backtrail, recording.as_file(), "--symfs", tmp_path / "root")
    shown = backtrail.run("insns", 1, "--function", HOSTILE[:-1] + "?").stdout
    data = export("perf")

    assert "</script>" in shown and "\x1b" not in shown
    assert json.loads(backtrail.run("--json", "insns", 1, "-n", 1).stdout)[0]["image"] == HOSTILE
    assert export("autofdo").read_text().splitlines()[-2].endswith("\\x1b[31m\\x0a$(x)")
    assert entries(export("branch-list").read_bytes())
    assert [path.relative_to(f"{data}.symfs") for path in tmp_path.glob("perf.symfs/*/*/*")] == \
        [inside.relative_to(tmp_path / "root")]
    assert "round_of" in perf_branches(data, f"{data}.symfs")


@pytest.mark.parametrize("name", ["ete/ete_spec_1", "etmv4/csal-juno"])
def test_memory_dumps_come_back_from_a_perf_export(backtrail, traces, export, name):
    backtrail.import_(traces / "public" / name)
    data = export("perf")

    assert "missing" not in backtrail.run("import", data, "--symfs", f"{data}.symfs").stderr
    assert sorted(ranges_of(backtrail, 2)) == sorted(ranges_of(backtrail, 1))
