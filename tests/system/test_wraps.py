"""Calls that last through a wrap. Stretches are cut out of generated traces, whose clock counts instructions."""

import random
from collections import Counter

import pytest

from support.call_tree import BRIDGED, NO_ENTRY, NO_EXIT, TAIL, CallTree, assert_totals_agree, assert_well_nested
from support.cut_trace import CALLS, OPTIONS, TIMESTAMP_EVERY, CutTrace
from support.generated import compile_static, generate, random_trace
from support.perf_data import COLLISION, RAW, SYNC, TRUNCATED, Recording, unit
from support.programs import TOP


class Trace(CutTrace):
    def load(self, *lost, first=0, **options):
        session = self.cut(*lost, first=first, **options)
        assert_well_nested(self.backtrail, session)
        assert_totals_agree(self.backtrail, session)
        self.assert_true_to_the_whole(session, first)
        tree = CallTree(self.backtrail, session, "program")
        tree.session = session
        return tree

    def assert_true_to_the_whole(self, session, first):
        """Each bridged call is one true call, under its true caller."""
        rows = {row["id"]: row for row in self.backtrail.sql(session, f"{CALLS} WHERE flags & {BRIDGED}")}
        true_ids, slack = {}, 2 * TIMESTAMP_EVERY
        for row in rows.values():
            start, end = row["start_ns"] + self.times[first], row["end_ns"] + self.times[first]
            fits = [call for call in self.calls if call["function"] == row["function"]
                    and (call["start_ns"] <= start + slack if row["flags"] & NO_ENTRY
                         else abs(call["start_ns"] - start) <= slack)
                    and (call["end_ns"] >= end - slack if row["flags"] & NO_EXIT
                         else abs(call["end_ns"] - end) <= slack)
                    and (not row["parent_id"] or call["parent_id"] in true_ids[row["parent_id"]]
                         or rows[row["parent_id"]]["flags"] & NO_ENTRY)]
            fits = fits or self.calls_that_look_like_one(session, row, start, end, first)
            assert fits, f"no call was like {row}"
            true_ids[row["id"]] = {call["id"] for call in fits}

    def calls_that_look_like_one(self, session, row, start, end, first):
        """The manual's exception: the first ends within a gap, and no whole call has shown how long one takes."""
        if self.backtrail.value(session, f"SELECT count(*) FROM calls WHERE function = '{row['function']}'"
                                         f" AND NOT flags & {NO_ENTRY | NO_EXIT} AND start_ns < {row['end_ns']}"):
            return []
        gaps = self.backtrail.sql(session, "SELECT from_ns, until_ns FROM gaps WHERE reason = 'wrap' AND thread_id")
        calls = [call for call in self.calls
                 if call["function"] == row["function"] and call["start_ns"] < end and call["end_ns"] > start]
        unseen = all(any(gap["from_ns"] <= call["end_ns"] - self.times[first] <= gap["until_ns"] for gap in gaps)
                     for call in calls[:-1])
        return calls if len(calls) == 2 and unseen else []


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    def make(name, options=OPTIONS):
        directory = tmp_path_factory.mktemp(name)
        (directory / "symfs").symlink_to(symfs)
        return generate(directory, name, options=options)

    symfs = tmp_path_factory.mktemp("symfs")
    compile_static([TOP / "tests/workloads/stacks/lasting.c"], symfs / "program")
    return make


def flags(tree, name):
    return [call["flags"] for call in tree.named(name)]


def bridged(tree):
    names = [call["function"] for call in tree.calls.values() if call["flags"] & BRIDGED]
    return names[names.index("main"):] if "main" in names else names


def test_long_calls_go_on_and_short_ones_do_not(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("phases"))
    tree = trace.load(trace.within("first_phase", 0.5))
    assert bridged(tree) == ["main", "phases", "jumps", "jumps_again", "both_phases", "first_phase"]
    assert flags(tree, "first_phase") == [BRIDGED] and flags(tree, "both_phases") == [BRIDGED | TAIL]
    assert flags(tree, "jumps") == [BRIDGED, 0] and flags(tree, "second_phase") == [0]
    assert set(tree.stacks("hot")) == {"main phases bottom hot",
                                       *(f"main phases jumps jumps_again both_phases {name}_phase hot"
                                         for name in ("first", "second"))}
    assert {flag for flag in flags(tree, "hot") if flag} == {NO_ENTRY, NO_EXIT}
    assert backtrail.value(tree.session, "SELECT calls FROM functions WHERE name = 'first_phase'") == 1
    assert backtrail.value(tree.session, "SELECT count(*) FROM gaps WHERE reason = 'wrap' AND thread_id") == 1


def test_the_views_show_the_gap_inside_the_call(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("phases"))
    session = trace.load(trace.within("first_phase", 0.5)).session
    at = backtrail.value(session, "SELECT (from_ns + until_ns) / 2 FROM gaps WHERE thread_id")
    stack = backtrail.json("stack", session, "--at", f"{at}ns")
    assert [frame.get("function", frame.get("reason")) for frame in stack[:3]] == \
        ["wrap", "first_phase", "both_phases"]
    assert stack[1]["flags"] == ["bridged"]
    assert "first_phase  (across a wrap)" in backtrail.run("stack", session, "--at", f"{at}ns").stdout


def test_calls_that_end_and_begin_in_the_gap_are_under_the_one_that_lasts(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("phases"))
    tree = trace.load(trace.within("first_phase", 1))
    assert bridged(tree)[-1] == "both_phases"
    assert (flags(tree, "first_phase"), flags(tree, "second_phase")) == ([NO_EXIT], [NO_ENTRY])
    assert tree.stacks("second_phase") == {"main phases jumps jumps_again both_phases second_phase": 1}


def test_each_side_gives_the_callers_that_only_it_knows(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("phases"))
    early, middle, late = (trace.within("first_phase", share) for share in (0.1, 0.5, 0.9))
    tree = trace.load(middle, first=early)
    assert tree.stacks("first_phase") == {"main phases both_phases first_phase": 1}
    assert flags(tree, "first_phase") == flags(tree, "main") == [BRIDGED | NO_ENTRY]
    tree = trace.load(middle, last=late)
    assert set(tree.stacks("hot")) == {"main phases jumps jumps_again both_phases first_phase hot"}
    assert flags(tree, "first_phase") == flags(tree, "phases") == [BRIDGED | NO_EXIT]


def test_a_call_lasts_through_many_wraps(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("phases"))
    lost = [trace.within(name, share) for name in ("first_phase", "second_phase", "bottom") for share in (0.3, 0.7)]
    for first in (0, trace.within("first_phase", 0.05)):
        tree = trace.load(*lost, first=first)
        assert [len(tree.named(name)) for name in ("main", "both_phases", "first_phase", "second_phase")] == [1] * 4
        assert all(stack.startswith("main phases ") for stack in tree.stacks("hot"))


def test_two_like_calls_are_not_made_one(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("jobs"))
    tree = trace.load(trace.within("job", 1, number=1))
    assert bridged(tree) == ["main", "jobs"] and flags(tree, "job") == [0, NO_EXIT, NO_ENTRY, 0]
    assert flags(trace.load(trace.within("job", 0.5, number=1)), "job") == [0, BRIDGED, 0, 0]


def test_a_slow_call_among_quick_ones_must_be_long_on_both_sides(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("one_slow_job"))
    assert Counter(flags(trace.load(trace.within("job", 0.5, number=20)), "job")) == {0: 40, BRIDGED: 1}
    for share in (0, 1):
        assert bridged(trace.load(trace.within("job", share, number=20))) == ["main", "one_slow_job"]


def test_a_recursion_is_matched_only_by_a_call_that_is_not_recursive(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("recurse"))
    assert bridged(trace.load(trace.within("bottom", 0.5))) == ["main", *["recurse"] * 4, "bottom"]
    # The gap holds a call of the next level, so the innermost frames of the two sides are different calls.
    assert bridged(trace.load(trace.within("recurse", 0, number=2))) == ["main", "recurse"]
    assert bridged(trace.load(trace.within("recurse", 0, number=2), first=trace.within("recurse", 0.01),
                              last=trace.within("bottom", 0.5))) == []


def test_other_gaps_and_short_traces_are_not_bridged(backtrail, scenarios):
    trace = Trace(backtrail, scenarios("phases"))
    middle = trace.within("first_phase", 0.5)
    assert bridged(trace.load(middle, loss=TRUNCATED)) == []
    assert bridged(trace.load(middle, first=middle - 5, last=middle + 5)) == []


def test_a_trace_without_times_is_measured_in_instructions(backtrail, scenarios):
    generated = scenarios("phases", "clock=0")
    periods = [SYNC + rest for rest in generated.trace.read_bytes().split(SYNC)[1:]]
    recording, before = Recording(), b"".join(periods[:2])
    recording.info(unit())
    recording.program(generated.symfs / "program")
    recording.run(before, 0, RAW | COLLISION, cpu=-1)
    recording.run(b"".join(periods[3:]), len(before) + -len(before) % 8, cpu=-1)
    generated.perf_data.write_bytes(recording.as_file())
    tree = CallTree(backtrail, backtrail.import_(generated.perf_data, "--symfs", generated.symfs), "program")
    assert flags(tree, "phases") == [BRIDGED]


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 30))])
def test_wraps_at_random_make_no_false_call(backtrail, scenarios, seed):
    chance = random.Random(seed)
    trace = Trace(backtrail, scenarios(["phases", "recurse", "jobs"][seed % 3]) if seed % 4 != 1
                  else random_trace(seed, 3000, options=OPTIONS))
    for _ in range(3):
        first, *lost, last = sorted(chance.sample(range(0, len(trace.periods), 2), chance.randrange(3, 9)))
        trace.load(*lost, first=first, last=last)
