"""Function names and source lines, against binutils and against what each input was written to hold."""

import functools
import http.server
import json
import os
import random
import re
import shutil
import subprocess
import threading

import pytest

from support.go import GOROUTINES, STRIPPED, build_go, needs_go
from support.programs import TOP, build

SOURCE = TOP / "tests/workloads/symbols/inlined.c"


def tool(name, *arguments, **options):
    return subprocess.run([f"aarch64-linux-gnu-{name}", *map(str, arguments)], check=True, capture_output=True,
                          text=True, **options).stdout


def link(output, *arguments):
    """With -fuse-ld=lld, the cross-compiler looks for a prefixed lld, unless it is shown one."""
    shim = output.parent / "linkers"
    if not shim.exists():
        shim.mkdir()
        (shim / "ld.lld").symlink_to(shutil.which("ld.lld"))
    tool("gcc", "-B", shim, "-O2", "-o", output, *arguments)
    return output


def assemble(directory, text, *flags):
    (directory / "code.s").write_text(text)
    return link(directory / "code", "-nostdlib", directory / "code.s", *flags)


def offset_of(path):
    """A function from an address of the file's code to its offset."""
    loads = re.findall(r"LOAD +(\S+) (\S+) \S+ (\S+)", tool("readelf", "-lW", path))
    loads = [[int(field, 16) for field in load] for load in loads]
    return lambda address: next(address - at + offset for offset, at, size in loads if 0 <= address - at < size)


def functions(path):
    """name -> (address, size)"""
    rows = re.findall(r": ([0-9a-f]+) +(\d+) (?:FUNC|NOTYPE) .* \d+ ([^$\s]\S*)", tool("readelf", "-sW", path))
    return {name: (int(address, 16), int(size)) for address, size, name in rows}


def offsets(path):
    to_offset = offset_of(path)
    code = re.findall(r"^([0-9a-f]+) [tTwW] (\S+)", tool("nm", path), re.M)
    return {name: to_offset(int(address, 16)) for address, name in code if "data" not in name}


@pytest.fixture
def symbolize(build_kind):
    program = build(build_kind, "tests/support/symbolize") / "tests/support/symbolize"

    def run(path, places, *arguments, **environment):
        done = subprocess.run([program, path, *arguments], input="".join(f"{place:x}\n" for place in places),
                              env=dict(os.environ, G_SLICE="always-malloc", **environment), text=True,
                              stdout=subprocess.PIPE, check=True, timeout=60)
        return json.loads(done.stdout)
    return run


@pytest.fixture
def names(symbolize):
    return lambda *arguments, **environment: [row["name"] for row in symbolize(*arguments, **environment)]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return link(tmp_path_factory.mktemp("symbols") / "program", "-g", SOURCE)


def stripped(path, output, *flags):
    tool("objcopy", "--strip-all", *flags, path, output)
    return output


def assert_lines_as_addr2line(symbolize, reference, path, *arguments, **environment):
    start, size = functions(reference)["hidden"]
    addresses = range(start, start + size, 4)
    printed = tool("addr2line", "-afie", reference, *map(hex, addresses)).replace(":?", ":0")
    expected = [re.findall(r"^(\w+)\n(\S+):(\d+)", part, re.M)
                for part in re.split(r"^0x\w+\n", printed, flags=re.M)[1:]]
    rows = symbolize(path, map(offset_of(reference), addresses), *arguments, **environment)
    assert [[(f["function"], f["file"], str(f["line"])) for f in row["source"]] for row in rows] == expected
    assert ["innermost", "middle", "hidden"] in [[frame[0] for frame in frames] for frames in expected]
    assert {row["name"] for row in rows} == {"hidden"}


@pytest.mark.parametrize("flags", [
    "-Wl,-z,max-page-size=4096", "-no-pie -Wl,-z,max-page-size=65536,-z,separate-code",
    "-fuse-ld=lld -Wl,-z,max-page-size=4096", "-fuse-ld=lld -no-pie -Wl,-z,max-page-size=65536",
    "-no-pie -gz -mbranch-protection=standard -Wl,-z,force-bti,-z,pac-plt", "-gdwarf-4 -Wl,-z,now",
])
def test_layouts(symbolize, tmp_path, flags):
    path = link(tmp_path / "program", "-g", SOURCE, *flags.split())
    assert_lines_as_addr2line(symbolize, path, path)
    to_offset = offset_of(path)
    listing = tool("objdump", "-d", path)
    calls = [to_offset(int(target, 16)) for target in re.findall(r"\tbl?\t(\w+) ", listing.split("<hidden>:")[1]
                                                                 .split("\n\n")[0]) if target]
    stubs = [row for row in symbolize(path, calls) if row["kind"] == "stub"]
    assert [row["name"] for row in stubs] == ["getenv@plt", "puts@plt"]
    assert all(row["entry"] in calls for row in stubs)
    head = int(re.search(r"\.plt +PROGBITS +\w+ (\w+)", tool("readelf", "-SW", path))[1], 16)
    assert symbolize(path, [head])[0]["kind"] == "lazy"


def test_stripped_code_has_bounds_and_no_name(symbolize, program, tmp_path):
    start, size = functions(program)["hidden"]
    start = offset_of(program)(start)
    bare = stripped(program, tmp_path / "bare")
    headless = bytearray(bare.read_bytes())
    headless[0x28:0x30], headless[0x3c:0x40] = bytes(8), bytes(4)
    (tmp_path / "headless").write_bytes(headless)
    for path in bare, tmp_path / "headless":
        first, last, after = symbolize(path, [start, start + size - 4, start + size])
        assert (first["name"], first["entry"], last["entry"]) == (None, start, start)
        assert after["entry"] != start


def test_dynamic_symbols_and_minidebuginfo(names, tmp_path):
    path = link(tmp_path / "program", "-rdynamic", SOURCE)
    places = [offsets(path)[name] for name in ("main", "hidden", "choose")]
    assert names(path, places) == ["main", "hidden", "choose"]
    assert names(stripped(path, tmp_path / "bare"), places) == ["main", "chosen", "chosen@ifunc"]
    tool("objcopy", "--only-keep-debug", path, tmp_path / "mini")
    tool("objcopy", "-S", "--keep-symbol=hidden", tmp_path / "mini")
    subprocess.run(["xz", tmp_path / "mini"], check=True)
    mini = stripped(path, tmp_path / "with-mini", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz")
    assert names(mini, places) == ["main", "hidden", "chosen@ifunc"]


def build_id(path):
    return re.search(r"Build ID: (\w+)", tool("readelf", "-n", path))[1]


@pytest.mark.parametrize("place, flags", [
    ("usr/lib/debug/.build-id/{id:.2}/{rest}.debug", []), ("opt/app/program.dbg", []),
    ("opt/app/.debug/program.dbg", ["-Wl,--build-id=none"]), ("usr/lib/debug/opt/app/program.dbg", []),
])
def test_separate_debug_files_are_found_and_checked(symbolize, names, tmp_path, place, flags):
    path = link(tmp_path / "program", "-g", SOURCE, *flags)
    identity = "" if flags else build_id(path)
    debug = tmp_path / "symfs" / place.format(id=identity, rest=identity[2:])
    debug.parent.mkdir(parents=True)
    tool("objcopy", "--only-keep-debug", "--compress-debug-sections", path, debug)
    bare = stripped(path, tmp_path / "bare", f"--add-gnu-debuglink={debug}")
    assert_lines_as_addr2line(symbolize, path, bare, tmp_path / "symfs")

    tool("objcopy", "--only-keep-debug", link(tmp_path / "other", "-g", "-O1", SOURCE, *flags), debug)
    assert names(bare, [offsets(path)["hidden"]], tmp_path / "symfs") == [None]


def test_debuginfod_is_asked_only_when_allowed(symbolize, names, program, tmp_path):
    served = tmp_path / "served/buildid" / build_id(program)
    served.mkdir(parents=True)
    tool("objcopy", "--only-keep-debug", program, served / "debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    bare = stripped(program, tmp_path / "bare")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1",
                       "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"), "ASAN_OPTIONS": "detect_leaks=0"}
        assert names(bare, [offsets(program)["hidden"]], tmp_path, **environment) == [None]
        assert not (tmp_path / "cache").exists()
        assert_lines_as_addr2line(symbolize, program, bare, tmp_path, "--debuginfod", **environment)
        server.shutdown()


def test_split_dwarf(symbolize, program, tmp_path):
    tool("gcc", "-O2", "-g", "-gsplit-dwarf", "-c", SOURCE, cwd=tmp_path)
    assert_lines_as_addr2line(symbolize, program, link(tmp_path / "program", tmp_path / "inlined.o"))


def test_dwarf_shared_by_dwz(symbolize, program, tmp_path):
    for name in "one", "two":
        shutil.copy(program, tmp_path / name)
    common = tmp_path / "symfs/usr/lib/debug/.dwz/common"
    common.parent.mkdir(parents=True)
    subprocess.run(["dwz", "-m", common, "-M", "/usr/lib/debug/.dwz/common", "one", "two"], cwd=tmp_path, check=True)
    assert_lines_as_addr2line(symbolize, program, tmp_path / "one", tmp_path / "symfs")


def test_clang_and_object_files(symbolize, tmp_path):
    subprocess.run(["clang", "--target=aarch64-linux-gnu", "-O2", "-gdwarf-4", "-c", SOURCE], cwd=tmp_path, check=True)
    path = link(tmp_path / "program", tmp_path / "inlined.o")
    assert_lines_as_addr2line(symbolize, path, path)
    text = int(re.search(r"\.text +PROGBITS +\w+ (\w+)", tool("readelf", "-SW", tmp_path / "inlined.o"))[1], 16)
    (row,) = symbolize(tmp_path / "inlined.o", [text + functions(tmp_path / "inlined.o")["hidden"][0]])
    assert (row["name"], row["source"][-1]["function"]) == ("hidden", "hidden")


def test_aliases_in_the_c_library(names, tmp_path):
    wanted = ["malloc", "free", "memcmp", "strchr", "raise", "puts", "write"]
    path = link(tmp_path / "program", "-static", SOURCE, *(f"-Wl,-u,{name}" for name in wanted))
    assert names(path, [offsets(path)[name] for name in wanted]) == wanted


def function(name, body="ret"):
    return f'.type "{name}", %function\n"{name}": {body}\n.size "{name}", . - "{name}"\n'


def test_cpp_and_rust_names(names, tmp_path):
    plain = {"_ZN2ui6Widget4drawEi": "ui::Widget::draw(int)", "i": "i", "_Znot": "_Znot",
             "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
             "_RNvNtCs1234_7mycrate3foo3bar": "mycrate::foo::bar"}
    path = assemble(tmp_path, "".join(map(function, plain)), "-shared")
    assert names(path, [offsets(path)[name] for name in plain]) == list(plain.values())


def test_cold_parts_join_the_owner_in_their_own_file(symbolize, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.s").write_text(
            f'.file "{name}.c"\n' + function("work", "b work.cold") + function("split", "bl split.cold.1")
            + function("split.cold.1") + ".section .text.unlikely\n" + function("work.cold", "b work"))
    path = link(tmp_path / "code", "-nostdlib", "-shared", tmp_path / "a.s", tmp_path / "b.s")
    listed = re.findall(r"^(\w+) t (\S+)", tool("nm", "-n", path), re.M)
    at = {name: [offset_of(path)(int(address, 16)) for address, n in listed if n == name] for _, name in listed}
    assert [(row["name"], row["entry"]) for row in symbolize(path, at["work.cold"] + at["split.cold.1"])] == \
        [("work", entry) for entry in at["work"]] + [("split.cold.1", entry) for entry in at["split.cold.1"]]


def test_assembly_without_sizes(names, tmp_path):
    path = assemble(tmp_path, """
        .global first, last
        first: mov x0, 3
        loop: subs x0, x0, 1; b.ne loop; ret
        private: nop; ret
        .type outer, %function; .type inner, %function
        outer: nop
        inner: nop
        .size inner, 4; ret; .size outer, 12
        udf 0
        last: ret""", "-shared")
    places = range(offsets(path)["first"], offsets(path)["last"] + 8, 4)
    assert names(path, places) == 4 * ["first"] + 2 * ["private"] + ["outer", "inner", "outer", None, "last", None]
    assert names(stripped(path, tmp_path / "bare"), places) == 4 * ["first"] + 6 * [None] + ["last", None]


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_veneers_are_stubs(symbolize, tmp_path, linker):
    path = assemble(tmp_path, ".global _start\n" + function("_start", "bl far") + '.section .far, "ax"\n.global far\n'
                    + function("far"), "-static", f"-fuse-ld={linker}",
                    "-Wl,-Ttext=0x500000,--section-start=.far=0x40000000")
    veneer = offset_of(path)(int(re.search(r"\tbl\t(\w+)", tool("objdump", "-d", path))[1], 16))
    for file in path, stripped(path, tmp_path / "bare"):
        assert [(row["kind"], row["entry"]) for row in symbolize(file, [veneer, veneer + 4])] == 2 * [("stub", veneer)]


def test_kallsyms(names, tmp_path):
    (tmp_path / "list").write_text("""ffff800000000f00 T before
ffff800000001010 T _stext
ffff800000001010 t gic_handle_irq
ffff800000001020 T __pi_memcpy
ffff800000001020 T memcpy
ffff800000001028 t $x
ffff800000001040 r table
ffff800000001030 t probe\t[module]
ffff800000001050 T _etext
""")
    assert names(tmp_path / "list", range(0, 0x60, 8), "kallsyms", "ffff800000001000", "100") == \
        [name for name in (None, "gic_handle_irq", "memcpy", "probe", None, None) for _ in range(2)]


def test_perf_maps(names, tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbf1000 10 JS:*a b.js:1\r\n\r\nnonsense\n1010 20 old\n0x1020 0x8 new\n")
    assert names(tmp_path / "list", [0, 0xc, 0x10, 0x20, 0x28], "perfmap", "1000", "100") == \
        ["JS:*a b.js:1", "JS:*a b.js:1", None, "new", None]


def test_damaged_files_do_no_harm(symbolize, names, program, tmp_path):
    whole, place, generator = program.read_bytes(), offsets(program)["hidden"], random.Random(1)
    for cut in 0, 3, 70:
        (tmp_path / "damaged").write_bytes(whole[:cut])
        assert names(tmp_path / "damaged", [place]) == [None]
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(40):
        damaged = bytearray(whole)
        for at in generator.sample(used, 20):
            damaged[at] = generator.randrange(256)
        (tmp_path / "damaged").write_bytes(damaged)
        assert len(symbolize(tmp_path / "damaged", range(place, place + 64, 4), ASAN_OPTIONS="detect_leaks=0")) == 16


@pytest.fixture(scope="module")
def go_programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("go")
    return build_go(GOROUTINES, directory / "whole"), build_go(GOROUTINES, directory / "stripped", STRIPPED)


def go_places(program, count):
    """Random addresses within functions that are written in Go."""
    chance = random.Random(1)
    bodies = [(address, size) for name, (address, size) in functions(program).items()
              if size > 64 and name.startswith(("main.", "bufio.", "strconv.", "sync.", "time."))]
    return [address + chance.randrange(size) for address, size in chance.choices(bodies, k=count)]


@needs_go
def test_a_stripped_go_program_has_the_lines_that_its_dwarf_would_give(symbolize, go_programs):
    whole, stripped = go_programs
    places = go_places(whole, 300)
    listing = subprocess.run(["addr2line", "-aife", whole, *map(hex, places)], check=True, capture_output=True,
                             text=True).stdout
    expected = [[(name, int(line)) for name, line in re.findall(r"^(.*)\n.*:(\d+).*\n", entry, re.M)]
                for entry in re.split(r"^0x\w+\n", listing, flags=re.M)[1:]]
    found = symbolize(stripped, map(offset_of(stripped), places))
    if not any(expected):
        pytest.skip("addr2line cannot read this Go's DWARF")
    found, expected = zip(*((row, frames) for row, frames in zip(found, expected) if frames))
    assert len(expected) > 200
    # It gives an inlined call the name of its caller.
    assert [[frame["line"] for frame in row["source"]] for row in found] == [[line for _, line in frames]
                                                                             for frames in expected]
    assert [row["name"] for row in found] == [frames[-1][0] for frames in expected]
    assert any(len(frames) > 2 for frames in expected)


@needs_go
def test_a_damaged_go_table_does_no_harm(symbolize, go_programs, tmp_path):
    whole, stripped = go_programs
    places = list(map(offset_of(stripped), go_places(whole, 50)))
    start, size = (int(field, 16) for field in re.search(r"\.gopclntab +\w+ +\w+ (\w+) (\w+)",
                                                         tool("readelf", "-SW", stripped)).groups())
    chance = random.Random(2)
    for reach, count in [(72, 1)] * 8 + [(size, 20000)] * 4:
        damaged = bytearray(stripped.read_bytes())
        for _ in range(count):
            damaged[start + chance.randrange(reach)] = chance.randrange(256)
        (tmp_path / "damaged").write_bytes(damaged)
        assert len(symbolize(tmp_path / "damaged", places)) == len(places)
