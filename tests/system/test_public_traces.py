"""Both engines against OpenCSD's own figures for the public traces."""

import csv
import hashlib

import pytest

from support.programs import SHARED

PUBLIC = SHARED / "traces/public"
ENGINES = ["fast", "opencsd"]
WRONG_IMAGE = ["etmv4/juno_r1_1", "ete/infrastructure"]
# OpenCSD 1.3.3 overlooks commits in cycle-count packets, so it stops short of this trace's end.
AS_THE_LIBRARY_HAS_IT = ["ete/maxspec78_commopt0"]


def table(name):
    if not PUBLIC.is_dir():
        return []
    with open(PUBLIC / name) as file:
        return list(csv.DictReader(file, delimiter="\t"))


OLD, NEW = table("expected.tsv"), table("expected-opencsd-1.8.0.tsv")
CASES = sorted({row["case"] for row in OLD if not row["case"].startswith("unsupported/")} - set(WRONG_IMAGE))


def figures(rows, case):
    return {(row["buffer"], int(row["trace_id"], 16)):
            (int(row["ranges"]), int(row["instructions"]), int(row["exceptions"]), row["ranges_sha256"])
            for row in rows if row["case"] == case and row["trace_id"] != "-" and row["ranges"] != "-"}


def decoded(backtrail, session):
    found = {}
    for stream in backtrail.sql(session, "SELECT * FROM streams"):
        listing = backtrail.run("export", session, "--format", "ranges", "--stream", stream["id"]).stdout \
            if stream["ranges"] else ""
        found[stream["buffer"], stream["trace_id"]] = (stream["ranges"], stream["instructions"], stream["exceptions"],
                                                       hashlib.sha256(listing.encode()).hexdigest())
    return found


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES or ["none"])
def test_ranges_are_those_of_opencsd(traces, backtrail, case, engine):
    path = PUBLIC / case / "perf.data" if case.startswith("perf/") else PUBLIC / case
    session = backtrail.import_(path, "--engine", engine)
    found = decoded(backtrail, session)
    right = figures(NEW, case) or figures(OLD, case)
    accepted = [right, figures(OLD, case)] if case in AS_THE_LIBRARY_HAS_IT else [right]

    assert {key: found[key] for key in right} in accepted
    assert not [key for key in found if key not in right and found[key][0]]
    assert backtrail.value(session, "SELECT count(*) FROM gaps WHERE reason = 'mismatch'") == 0


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", WRONG_IMAGE)
def test_a_wrong_image_gives_gaps(traces, backtrail, case, engine):
    session = backtrail.import_(PUBLIC / case, "--engine", engine)
    assert backtrail.value(session, "SELECT count(*) FROM gaps WHERE reason = 'mismatch'") > 0
