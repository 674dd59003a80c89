"""Names that no single symbol gives: of ifunc variants, folded functions, system calls and Rust's generics."""

import re
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Optional

import pytest

from support.generated import compile_static, generate
from support.probe_points import ENTRY, points
from support.programs import TOP, build

WORKLOADS = TOP / "tests/workloads/names"
CHECKS = ["check_cart", "check_order", "check_user"]


def symbols(path, *flags):
    listing = subprocess.check_output(["nm", "--defined-only", *flags, path], text=True)
    return [(name, int(address, 16)) for address, name in re.findall(r"^(\w+) [tTWi] (.*)", listing, re.M)]


def names_at(build_kind, path, offsets):
    program = build(build_kind, "tests/support/symbolize") / "tests/support/symbolize"
    printed = subprocess.check_output([program, path], input="".join(f"{at:x}\n" for at in offsets), text=True)
    return [name.strip('"') for name in re.findall(r'"name": ?("[^"]*"|null)', printed)]


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc -O2", "aarch64-linux-gnu-gcc -O1", "gcc -O2"])
def test_a_variant_without_a_symbol_has_its_ifuncs_name(build_kind, tmp_path, compiler):
    for name, flags in ("whole", []), ("bare", ["-s"]):
        subprocess.run([*compiler.split(), "-shared", "-fPIC", *flags, WORKLOADS / "variants.c", "-o", tmp_path / name],
                       check=True)
    wanted = ["add_up_plainly", "add_up_widely", "no_variant", "remember"]
    offsets = [dict(symbols(tmp_path / "whole"))[name] + 4 for name in wanted]

    assert names_at(build_kind, tmp_path / "whole", offsets) == wanted
    assert names_at(build_kind, tmp_path / "bare", offsets) == ["add_up", "add_up", "null", "null"]


def test_the_variants_in_debians_c_library(build_kind):
    """The static library has the same code, with its symbols."""
    directory = Path("/usr/aarch64-linux-gnu/lib")
    shared = (directory / "libc.so.6").read_bytes()
    wanted = {"memcpy_generic.o": "memcpy", "memset_generic.o": "memset", "strlen_asimd.o": "strlen"}
    starts = []
    for member in wanted:
        code = subprocess.check_output(["ar", "p", directory / "libc.a", member])
        (sections,) = struct.unpack_from("<Q", code, 0x28)
        (text,) = struct.unpack_from("<Q", code, sections + 64 + 24)
        starts.append(shared.index(code[text:text + 96]))

    assert names_at(build_kind, directory / "libc.so.6", starts) == list(wanted.values())


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("folded")
    (directory / "ld.lld").symlink_to(shutil.which("ld.lld"))
    compile_static([WORKLOADS / "folded.c"], directory / "symfs/program", f"-B{directory}", "-fuse-ld=lld",
                   "-ffunction-sections", "-Wl,--icf=all")
    assert len({address for name, address in symbols(directory / "symfs/program") if name in CHECKS}) == 1
    return generate(directory)


def test_folded_functions_keep_all_their_names(backtrail, folded):
    session = backtrail.import_(folded.perf_data, "--symfs", folded.symfs)

    for name in CHECKS:
        (row,) = backtrail.json("top", session, "--function", name)
        assert row["calls"] == 30 and sorted([row["function"], *row["shared_with"]]) == CHECKS
        assert backtrail.json("list", "--function", name)
    for view in "top", "tree", "tail", "stack":
        assert "check_cart (shared with check_order and 1 more)" in backtrail.run(
            view, session, "--function", "check_user").stdout
    assert ";check_cart (shared with " in backtrail.run("export", session, "--format", "folded").stdout
    assert backtrail.sql(session, "SELECT name FROM aliases WHERE folded AND name GLOB 'check_*'") == [
        {"name": name} for name in CHECKS[1:]]


def test_another_spelling_finds_a_function_and_is_not_called_shared(backtrail, folded):
    session = backtrail.import_(folded.perf_data, "--symfs", folded.symfs)
    (row,) = backtrail.json("top", session, "--function", "__getppid")

    assert (row["function"], row["calls"]) == ("getppid", 1) and "shared_with" not in row
    assert backtrail.sql(session, "SELECT name FROM aliases WHERE folded AND name GLOB '*index'") == []


@pytest.mark.parametrize("engine", ["fast", "opencsd"])
def test_a_system_call_has_the_name_that_its_code_shows(backtrail, folded, engine):
    session = backtrail.import_(folded.perf_data, "--symfs", folded.symfs, "--engine", engine)
    made: dict[str, list[Optional[str]]] = {}
    for row in backtrail.json("tail", session, "-n", 1000):
        if row["function"].startswith("by_") or row["function"] == "exit":
            calls = made[row["function"]] = []
        elif made and row["function"] == "[syscall]":
            calls.append(row.get("syscall"))

    assert made == {"by_wrapper": ["getppid"], "by_constant": ["gettid"], "by_variable": [None],
                    "by_hand": ["sched_yield", None, None], "exit": ["exit_group"]}
    for view in "tail", "tree", "top":
        assert "[syscall] getppid" in backtrail.run(view, session, *([] if view == "tree" else ["-n", "1000"])).stdout


def test_show_says_which_files_lack_names(backtrail, tmp_path):
    compile_static([WORKLOADS / "folded.c"], tmp_path / "symfs/program")
    traced = generate(tmp_path)
    whole = backtrail.import_(traced.perf_data, "--symfs", traced.symfs)
    subprocess.run(["aarch64-linux-gnu-strip", traced.symfs / "program"], check=True)
    bare = backtrail.import_(traced.perf_data, "--symfs", traced.symfs)

    assert backtrail.json("show", whole)["missing_names"] == []
    assert [row["path"] for row in backtrail.json("show", bare)["missing_names"]] == ["/program"]
    assert f"Some functions have no names in /program: put the debug file of that build at DIR/usr/lib/debug/PATH " \
        f"and run `backtrail decode {bare} --symfs DIR`" in backtrail.run("show", bare).stdout


def probed(programs, program, name):
    """The addresses at which a rule would probe entries, or None."""
    _, roles = points([programs / "backtrail-worker"], program, name)
    return sorted(address for address, role in roles.items() if role & ENTRY) or None


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]], ids=["default", "v0"])
def test_a_rule_takes_a_rust_function_as_it_is_written(programs, tmp_path, flags):
    if not shutil.which("rustc"):
        pytest.skip("there is no rustc")
    program = tmp_path / "shop"
    subprocess.run(["rustc", "-O", "-Cstrip=debuginfo", *flags, WORKLOADS / "shop.rs", "-o", program], check=True)

    def entries(*parts):
        return sorted(address for name, address in symbols(program) if all(part in name for part in ("shop", *parts)))

    assert len(entries("7process")) == 2
    for name, parts in {"shop::orders::process": ["7process"], "orders::process": ["7process"],
                        "shop::Cache::partition": ["9partition"], "Cache::save": ["4save"],
                        "shop::Cache::evict": ["5evict"], "evict": ["5evict"],
                        "Cache::count": ["Cache", "5count"]}.items():
        assert probed(programs, program, name) == entries(*parts) != [], name
    for name in "ders::process", "shop::process", "count", "orders::process::<i8>":
        assert probed(programs, program, name) is None, name
    if flags:
        assert len(probed(programs, program, "orders::process::<u8>")) == 1


def test_a_view_takes_a_rust_function_as_it_is_written(backtrail, tmp_path):
    mangled = ["_ZN4shop14Cache$LT$T$GT$9partition17h0123456789abcdefE", "_RINvNtCs1234_4shop6orders7processhEB4_",
               "_RINvNtCs1234_4shop6orders7processmEB4_"]
    (tmp_path / "program.c").write_text(
        "".join(f'void f{n}(void) __asm__("{name}"); __attribute__((noipa)) void f{n}(void) {{}}\n'
                for n, name in enumerate(mangled)) + "int main(void) { f0(); f1(); f2(); return 0; }")
    compile_static([tmp_path / "program.c"], tmp_path / "symfs/program")
    traced = generate(tmp_path)
    session = backtrail.import_(traced.perf_data, "--symfs", traced.symfs)

    assert [len(backtrail.json("top", session, "--function", name))
            for name in ("Cache::partition", "shop::orders::process", "process::<u32>")] == [1, 2, 1]
    backtrail.run("top", session, "--function", "ders::process", status=1)
