"""The early answer of a large session: the triggering thread's, while the rest is decoded."""

import os
import subprocess

import pytest

from support.daemon import eventually
from support.generated import random_trace
from support.inotify import DELETED, MOVED_TO, changes_in
from support.many_streams import FIRST_TICK, make_saved, write_recording
from support.perf_data import TID

CPUS, TRIGGERING = 6, 4
LARGE = "CREATE TABLE padding AS SELECT zeroblob(16 << 20);"
IDS = {"id", "call_id", "parent_id", "thread_id"}
IN_ORDER = [(MOVED_TO, "1.early"), (MOVED_TO, "1.db"), (DELETED, "1.early")]


def save(backtrail, more=LARGE):
    program = random_trace(1, 300)
    path = write_recording(backtrail.store.parent / "cpus.data", program.trace.read_bytes(), program.symfs / "program",
                           CPUS)
    backtrail.import_(path, "--symfs", program.symfs)
    make_saved(backtrail, 1, TRIGGERING, more)
    return program


def stop_after_early_answer(backtrail, stage):
    stage.mkdir()
    os.link(backtrail.store / "1.raw", stage / "raw")
    (stage / "images").symlink_to(backtrail.store / "1.images")
    subprocess.run([backtrail.programs / "backtrail-worker", "decode-stage", "--early"], cwd=stage, check=True,
                   env=backtrail.environment)
    (stage / "db").rename(backtrail.store / "1.early")


def without_ids(rows):
    return [{key: value for key, value in row.items() if key not in IDS} for row in rows]


def test_it_is_the_triggering_threads_whole_answer_and_says_that_more_will_come(backtrail, tmp_path):
    program = save(backtrail)
    assert "not decoded yet" in backtrail.run("tail", 1, status=1).stderr
    stop_after_early_answer(backtrail, tmp_path / "stage")
    early = {view: backtrail.json(view, 1) for view in ("show", "stack", "tail")}

    for view in early:
        assert "session 1 is still being decoded" in backtrail.run(view, 1).stderr
    for other in ("top", 1), ("sql", 1, "SELECT 1"), ("export", 1, "--format", "folded"):
        assert "`show`, `stack` and `tail` answer already" in backtrail.run(*other, status=1).stderr
    assert (early["show"]["state"], early["show"]["early"]) == ("saved", True)
    assert [(thread["tid"], thread["instructions"]) for thread in early["show"]["threads"]] == \
        [(TID + TRIGGERING, program.instructions)]

    backtrail.run("decode", 1)
    for view in "stack", "tail":
        assert without_ids(backtrail.json(view, 1)) == without_ids(early[view]) != []
        assert not backtrail.run(view, 1).stderr
    assert backtrail.value(1, "SELECT count(*) FROM threads WHERE instructions") == CPUS
    assert not backtrail.json("show", 1)["early"] and not (backtrail.store / "1.early").exists()


def test_a_stay_on_a_cpu_that_is_not_decoded_yet_is_a_gap(backtrail, tmp_path):
    tid = TID + TRIGGERING
    stays = [(cpu, FIRST_TICK + 10**8 * (cpu + 1)) for cpu in (0, 1)]
    save(backtrail, f"INSERT INTO switches VALUES ({TRIGGERING}, {FIRST_TICK + 10**7}, {tid}, 0);" + "".join(
        f"INSERT INTO switches VALUES ({cpu}, {at}, {TID + cpu}, {tid}), ({cpu}, {at + 1000}, {tid}, 0);"
        for cpu, at in stays))
    stop_after_early_answer(backtrail, tmp_path / "stage")
    assert backtrail.json("tail", 1)[-1]["reason"] == "undecoded"


@pytest.mark.parametrize("more, expected", [(LARGE, IN_ORDER), ("", IN_ORDER[1:2]),
                                            (LARGE + "UPDATE triggers SET tid = NULL", IN_ORDER[1:2])],
                         ids=["large", "small", "no-thread"])
def test_decode_publishes_it_first_where_it_helps(backtrail, more, expected):
    save(backtrail, more)
    with changes_in(backtrail.store) as changes:
        backtrail.run("decode", 1)
    assert changes == expected


def test_so_does_the_daemon(daemon):
    save(daemon.backtrail)
    with changes_in(daemon.backtrail.store) as changes:
        daemon.start()
        eventually(lambda: daemon.status()["store"]["decoded"])
    assert [change for change in changes if change[1].startswith("1.")] == IN_ORDER


def test_it_goes_with_its_session(backtrail, tmp_path):
    save(backtrail)
    stop_after_early_answer(backtrail, tmp_path / "stage")
    backtrail.run("delete", 1)
    assert not list(backtrail.store.glob("1.*"))
