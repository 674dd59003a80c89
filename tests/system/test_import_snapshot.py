"""Arm snapshot directories, as tools write them and as people edit them."""

import re

import pytest

from support.generated import path_hash, ranges_of
from support.imports import SNAPSHOT_FILES, assert_no_session, stored, totals, traced
from support.perf_data import framed


def replacing(*pairs):
    def edit(text):
        for old, new in zip(pairs[::2], pairs[1::2]):
            text = text.replace(old, new)
        return text
    return edit


@pytest.fixture
def save(tmp_path):
    def write(edit=str, **more):
        directory, trace = tmp_path / "snapshot", traced().trace.read_bytes()
        (directory / "memory").mkdir(parents=True)
        files = {"memory/code.bin": (traced().symfs / "program").read_bytes(), "trace.bin": trace,
                 "first.bin": trace[:999], "second.bin": trace[999:], "frames.bin": framed(trace, 0x10),
                 "zeros.bin": bytes(1 << 20)}
        for name, text in {**SNAPSHOT_FILES, **{f"{name}.ini": text for name, text in more.items()}}.items():
            files[name] = edit(text).encode(errors="surrogateescape")
        for name, data in files.items():
            (directory / name).write_bytes(data)
        return directory
    return write


SAME = {
    "plain": str,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("memory/", "memory\\"),
    "old mac": replacing("\n", "\r"),
    "spaces": lambda text: "\n; title\n\n  " + text.replace("=", " = ").replace("\n", " \n\n\t").rstrip(),
    "comments": replacing("\n", " ; why\n# and why not\n"),
    "upper case": lambda text: re.sub(r"(?m)^[^=]+", lambda key: key[0].upper(), text).replace("0x", "0X"),
    "decimal": lambda text: re.sub(r"=0x(\w+)", lambda number: f"={int(number[1], 16)}", text),
    "quotes": replacing("trace.bin", '"trace.bin"'),
    "two files": replacing("trace.bin", "first.bin, second.bin"),
    "frames": replacing("trace.bin", "frames.bin", "source_data", "coresight"),
    "one buffer for all": replacing("[source_buffers]\nETE_0=ETB_0\n", ""),
    "parts of a dump": replacing("address=0x400000\n", "address=0x400000\nlength=0x1000\n[dump1]\n"
                                 "file=memory/code.bin\noffset=0x1000\naddress=0x401000\nlength=0x10000000\n"),
    "the first dump wins": replacing("address=0x400000\n", "address=0x400000\n[dump2]\nfile=zeros.bin\n"
                                     "address=0x400000\n"),
}


@pytest.mark.parametrize("form", SAME)
def test_ways_to_write_one_snapshot(backtrail, save, form):
    assert backtrail.run("import", save(SAME[form])).stderr == ""
    assert stored(backtrail, "SELECT buffer, trace_id, cpu, instructions FROM streams") == \
        [("ETB_0", 0x10, 0, traced().instructions)]
    assert path_hash(ranges_of(backtrail, 1)) == traced().path_hash


def test_its_index_stands_for_the_directory(backtrail, save):
    backtrail.import_(save() / "snapshot.ini")
    assert totals(backtrail)[1] == traced().instructions


@pytest.mark.parametrize("own_dump", [False, True])
def test_a_core_sees_its_own_dumps_first_and_then_the_others(backtrail, save, own_dump):
    second = replacing("cpu_0", "cpu_1", "ETE_0", "ETE_1", "=0x10", "=0x12")
    directory = save(replacing("d0=", "e0=cpu1.ini\ne1=ete1.ini\ne2=stm.ini\nd0=", "source_data", "coresight",
                               "trace.bin", "frames.bin", "ETE_0=ETB_0", "ETE_0=ETB_0\nETE_1=ETB_0\nSTM=ETB_0",
                               "cpu_0=ETE_0", "cpu_0=ETE_0\ncpu_1=ETE_1"),
                     cpu1=second(SNAPSHOT_FILES["cpu.ini"]), ete1=second(SNAPSHOT_FILES["ete.ini"]),
                     stm="[device]\nname=STM\nclass=trace_source\ntype=STM\n")
    if own_dump:
        (directory / "cpu1.ini").write_text(second(SNAPSHOT_FILES["cpu.ini"]).replace("memory/code", "zeros"))
    else:
        (directory / "cpu.ini").write_text(SNAPSHOT_FILES["cpu.ini"].split("[dump1]")[0])

    backtrail.import_(directory)
    assert stored(backtrail, "SELECT trace_id, cpu, instructions FROM streams") == \
        [(0x12, 0, 0), (0x10, 1, traced().instructions)]


def test_a_missing_dump_is_named(backtrail, save):
    assert "absent.bin" in backtrail.run("import", save(replacing("memory/code", "absent"))).stderr
    assert totals(backtrail) == (0, 0)


def test_a_missing_dump_takes_one_line_with_the_remedy_that_works(backtrail, save):
    directory = save(replacing("memory/code", "absent", "address=0x400000\n",
                               "address=0x400000\nlength=0x100000\n[dump2]\nfile=unreached.bin\naddress=0x9000000\n"))

    for text in backtrail.run("import", directory).stderr, backtrail.run("show", 1).stdout:
        assert [text.count(words) for words in ("dump absent.bin", "unreached.bin", "import again")] == [1, 1, 2]
        assert "--symfs" not in text


def test_a_bad_buffer_costs_only_itself(backtrail, save):
    directory = save(replacing("buffers=b0", "buffers=b1,b0\n[b1]\nname=ETB_1\nfile=gone.bin\nformat=source_data",
                               "ETE_0=ETB_0", "ETE_0=ETB_0,ETB_1"))

    assert "gone.bin" in backtrail.run("import", directory).stderr
    assert totals(backtrail)[1] == traced().instructions


@pytest.mark.parametrize("edit, cause", [
    (replacing("type=ETE", "type=ETM3.5"), "ETMv3 or PTM"), (replacing("type=ETE", "type=STM"), "no ETMv4 or ETE"),
    (replacing("TRCIDR2=0x488", ""), "ete.ini has no TRCIDR2"), (replacing("0x488", "0488"), "TRCIDR2 in ete.ini"),
    (replacing("0x400000", "40000a"), "address in cpu.ini"), (replacing("address=0x400000", ""), "no 'address'"),
    (replacing("version=1.0", "version"), "line 2 of snapshot.ini"), (replacing("source_data", "zip"), "'zip'"),
    (replacing("trace.bin", "gone.bin"), "gone.bin"), (replacing("cpu.ini", "memory"), "memory is not a file"),
    (replacing("metadata", "other"), "holds no trace"),
    (lambda text: text.encode("utf-16").decode(errors="surrogateescape"), "UTF-8")])
def test_refusals_name_the_cause(backtrail, save, edit, cause):
    assert cause in backtrail.run("import", save(edit), status=1).stderr
    assert_no_session(backtrail)
