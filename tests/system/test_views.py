"""The views of one session, against what workloads/views/server.c is known to do."""

import os
import pty
import random
import re
import subprocess
from collections import Counter

import pytest

from support import scene
from support.generated import compile_static, generate
from support.scene import (BATCH, BOTH, GAP, HOSTILE, HOSTILE_NAME, NO_CODE, REHASHES, REQUESTS, SERVER, SLOW, TIMELESS,
                           TRIGGERED)

VIEWS = [["show"], ["tail"], ["tree"], ["stack"], ["top"], ["maps"], ["insns"], ["latency", "serve"]]


@pytest.fixture(scope="module")
def client(module_backtrail):
    return scene.load_all(module_backtrail)


@pytest.fixture(scope="module")
def requests(client):
    return client.sql(BOTH, f"SELECT * FROM calls WHERE function = 'serve' AND tid = {SERVER}")


def names(rows):
    return [row.get("function") or f"gap: {row['reason']}" for row in rows]


def during(first, last):
    return ["--since", first["start_ns"], "--until", last["start_ns"] + last["duration_ns"]]


def test_show_gives_the_trigger_its_stack_and_the_coverage(client):
    shown, text = client.json("show", TRIGGERED), client.run("show", TRIGGERED).stdout

    assert [(row["rule"], row["reason"]) for row in shown["triggers"]] == [("slow", "it hung")]
    assert names(shown["stack"])[:3] == ["rebuild", "serve", "main"]
    assert [row["instructions"] for row in shown["streams"]] == [scene.run_of(tid).instructions for tid in REQUESTS]
    assert re.search(r"slow: it hung\n  in server \(tid 1000\) on CPU 0; frozen 60 ns later.*at the trigger"
                     r".*rebuild\n.*serve\n.*Covered.*Missing\nNothing", text, re.S)


def test_show_says_what_is_missing_and_how_to_get_it(client):
    assert re.search(r"/program is missing.*--symfs", client.run("show", NO_CODE).stdout)
    assert [row["path"] for row in client.json("show", NO_CODE)["missing_images"]] == ["/program"]
    assert [(row["reason"], row["count"]) for row in client.json("show", GAP)["gaps"]] == [("overflow", 1)]


def test_show_says_when_the_event_is_outside_the_trace(backtrail):
    scene.add_trigger(backtrail, scene.load_both(backtrail), -5000)
    assert "The event lies outside the trace" in backtrail.run("show", 1).stdout


def test_tail_ends_at_the_trigger_or_else_with_the_trace(client):
    assert names(client.json("tail", BOTH, "-n9")) == \
        ["serve", "parse", "lookup", "lookup", "lookup", "stop", "quit", "_exit", "[syscall]"]
    assert names(client.json("tail", TRIGGERED)) == ["rehash"] * 40
    assert re.search(r" serve\n.* rebuild\n +\.\.\.\n.* rehash\n", client.run("tail", TRIGGERED).stdout)


@pytest.mark.parametrize("view", ["tail", "tree", "stack", "insns"])
def test_the_default_thread_is_the_triggering_one_or_else_the_busiest(client, view):
    assert {row["tid"] for row in client.json(view, TRIGGERED)} == {SERVER}
    assert {row["tid"] for row in client.json(view, BOTH)} == {BATCH}
    assert {row["tid"] for row in client.json(view, TRIGGERED, "--all-threads")} == {SERVER, BATCH}


@pytest.mark.parametrize("option", [["--pid", BATCH], ["--tid", "7,1999-2001"], ["--comm", "ba*"], ["--cpu", 1]])
def test_filters_choose_another_thread_in_every_view(client, option):
    for view in ("tail", "tree", "stack", "insns"):
        assert {row["tid"] for row in client.json(view, TRIGGERED, *option)} == {BATCH}, view
    assert client.json("show", TRIGGERED, *option)["thread"]["tid"] == BATCH
    assert client.json("latency", TRIGGERED, "serve", *option)["calls"] == REQUESTS[BATCH]
    assert client.json("top", TRIGGERED, "--function", "serve", *option)[0]["calls"] == REQUESTS[BATCH]
    assert {row["pid"] for row in client.json("maps", TRIGGERED, *option)} == {BATCH}


def test_a_window_holds_just_its_requests(client, requests):
    window = ["--tid", SERVER, *during(requests[10], requests[14])]

    assert names(client.json("tail", BOTH, *window)) == ["serve", "parse", "lookup", "lookup", "lookup"] * 5
    assert client.json("latency", BOTH, "serve", *window)["calls"] == 5
    assert {row["function"]: row["calls"] for row in client.json("top", BOTH, *window) if row["calls"]} == \
        {"serve": 5, "parse": 5, "lookup": 15}
    assert [row["count"] for row in client.json("tree", BOTH, "--function", "serve", *window)] == [5, 5, 15]


def test_a_printed_time_can_be_typed_back(client, requests):
    time = re.search(rf"^ *{SLOW} +{SERVER} +(\S+)", client.run("latency", TRIGGERED, "serve").stdout, re.M)[1]
    assert client.json("stack", TRIGGERED, "--at", time)[0]["id"] == requests[SLOW]["id"]


def test_tree_folds_loops(client):
    def tree(*options):
        return [(row["level"], row["function"], row["count"])
                for row in client.json("tree", TRIGGERED, "--function", "serve", *options)]

    whole = [(0, "serve", 100), (1, "parse", 100), (1, "lookup", 300), (1, "rebuild", 1), (2, "rehash", REHASHES)]
    assert tree() == whole
    assert tree("--depth", 2) == whole[:4]
    assert tree("--min-duration", "5us") == [(0, "serve", 1), (1, "rebuild", 1)]
    assert "rehash  x 2,000\n" in client.run("tree", TRIGGERED).stdout


def test_stack_at_any_time_is_the_calls_that_span_it(client):
    calls = client.sql(BOTH, f"SELECT id, start_ns, duration_ns FROM calls WHERE tid = {SERVER} AND duration_ns")
    chance = random.Random(1)

    for time in (chance.randrange(calls[0]["duration_ns"]) for _ in range(20)):
        expected = [call["id"] for call in calls if 0 <= time - call["start_ns"] < call["duration_ns"]]
        found = client.json("stack", BOTH, "--tid", SERVER, "--at", time)
        assert [row["id"] for row in reversed(found) if row["duration_ns"]] == expected


def test_stack_defaults_and_goes_back_to_a_function(client):
    assert names(client.json("stack", TRIGGERED))[:3] == ["rebuild", "serve", "main"]
    assert names(client.json("stack", BOTH))[:5] == ["[syscall]", "_exit", "quit", "stop", "main"]
    assert names(client.json("stack", BOTH, "--function", "rehash"))[:3] == ["rehash", "rebuild", "serve"]


def test_top_counts_as_the_generator_does(client):
    stored, walked = (client.json("top", BOTH, "-n", 999, *window) for window in ([], ["--since", "-1s"]))
    truth = scene.run_of(SERVER).calls + scene.run_of(BATCH).calls

    assert stored == walked
    assert sum(row["self_instructions"] for row in stored) == sum(scene.run_of(tid).instructions for tid in REQUESTS)
    assert stored[0]["function"] == "parse"
    assert [(row["function"], row["calls"]) for row in client.json("top", BOTH, "--sort", "calls", "-n", 2)] == \
        [("rehash", truth["rehash"]), ("lookup", truth["lookup"])]


def test_latency_percentiles_histogram_and_slowest(client, requests):
    report = client.json("latency", TRIGGERED, "serve", "--by", "instructions")
    sizes = sorted(call["instructions"] for call in requests)

    assert report["percentiles"] == {"min": sizes[0], "p50": sizes[49], "p90": sizes[89], "p99": sizes[98],
                                     "p99.9": sizes[99], "max": sizes[99]}
    assert {row["below"]: row["calls"] for row in report["histogram"] if row["calls"]} == \
        Counter(2 ** size.bit_length() for size in sizes)
    assert [row["number"] for row in report["slowest"]] == \
        [SLOW, *sorted(range(100), key=lambda number: -(number * 37 % 101))[:4]]


@pytest.mark.parametrize("session, measure", [(TRIGGERED, "duration_ns"), (TIMELESS, "instructions")])
def test_latency_explains_the_slow_request(client, session, measure):
    report = client.json("latency", session, "serve", "--explain")
    explanation = report["explanation"]

    assert (report["measure"], explanation["slow"]["number"]) == (measure, SLOW)
    assert names(explanation["extra"]) == ["serve", "rebuild", "rehash"]
    assert names(explanation["only_in_slow"]) == ["rebuild"]
    assert re.match(r"Call 33 of serve .* went to rebuild", explanation["summary"])


def test_latency_explains_a_chosen_call(client):
    explanation = client.json("latency", TRIGGERED, "serve", "--call", 30)["explanation"]
    assert (explanation["slow"]["number"], names(explanation["extra"])) == (30, ["serve", "parse"])


def test_latency_of_the_benchmark(backtrail, traces):
    backtrail.import_(traces / "bench/perf.data", "--symfs", traces / "bench/symfs")
    text = " ".join(backtrail.run("latency", 1, "handle_request", "--explain").stdout.split())
    assert re.search(r"Call 1333 of handle_request took .* 475,163 instructions.* went to median.* called rare_path",
                     text)


def test_a_gap_is_shown_in_its_place(client):
    calls = client.json("tail", GAP, "--function", "serve", "-n", 999)
    at = names(calls).index("gap: overflow")

    assert SLOW < at < len(calls) - 1 and "no-exit" in calls[at - 1]["flags"]
    assert names(client.json("tree", GAP, "--depth", 1)) == ["_start", "gap: overflow", "main"]
    assert names(client.json("stack", GAP))[-1] == "main", "callers from before the gap are not known after it"
    assert "lost in a gap (overflow)" in \
        client.json("latency", GAP, "serve", "--call", at - 1)["explanation"]["summary"]
    for view in (["top"], ["latency", "serve"]):
        assert "what ran in 1 gap" in client.run(view[0], GAP, *view[1:]).stdout
    assert "what ran in 1 gap" in client.run("top", GAP, "--json").stderr


def test_missing_code_is_a_gap_beside_its_system_calls(client):
    assert [(row["level"], name) for rows in [client.json("tree", NO_CODE)] for row, name in zip(rows, names(rows))] \
        == [(0, "program+?"), (1, "gap: missing-image"), (1, "[syscall]")]
    assert "gap: missing-image" in names(client.json("stack", NO_CODE))


def test_a_function_that_is_not_found_may_be_in_a_missing_binary(client):
    message = client.run("latency", NO_CODE, "serve", status=1).stderr

    assert "missing from /program" in message and f"`backtrail decode {NO_CODE} --symfs DIR`" in message
    assert "inlined" not in message and "inlined" in client.run("latency", BOTH, "absent", status=1).stderr


@pytest.mark.parametrize("name", ["serve()", "serve (struct request *)"])
def test_a_c_function_may_be_given_with_parameters(client, name):
    assert client.json("latency", BOTH, name, "--tid", SERVER)["calls"] == REQUESTS[SERVER]


def test_a_trace_without_times_invents_none(client):
    assert {(row["start_ns"], row["duration_ns"]) for row in client.json("tail", TIMELESS)} == {(None, None)}
    for view, *options in (["tail", "--since", "1ms"], ["stack", "--at", "1ms"], ["tree", "--min-duration", "1ms"],
                           ["latency", "serve", "--by", "time"]):
        assert "no times" in client.run(view, TIMELESS, *options, status=1).stderr


@pytest.mark.parametrize("status, cause, command", [
    (1, "no session 99", "tail 99"), (2, "nonsense", "tail nonsense"), (2, "SESSION", "tree"),
    (1, "did you mean 'serve'", "latency 1 Serv"), (2, "FUNCTION", "latency 1"),
    (1, "no call", "latency 1 serve --call 5000"), (1, "no thread matches --tid", "top 1 --tid 5"),
    (1, "no thread matches --comm", "tail 1 --pid 1000 --comm batch"), (1, "--since", "tree 1 --since 1s"),
    (1, "no thread matches --cpu", "stack 1 --cpu 7"), (2, "--lines", "tail 1 -n 0"), (2, "--by", "latency 1 f --by x"),
    (1, "before the trigger are negative", "tail 2 --since 1s"),
    (2, "--call", "latency 1 serve --call -3"), (2, "unexpected", "show 1 2"), (2, "--bogus", "maps 1 --bogus"),
    (2, "not a number", "tail 1 --pid x"), (2, "later than", "tail 1 --since 2ms --until 1ms"),
    (2, "--at", "stack 1 --at noon"), (1, "begins later", "stack 1 --at -1s"), (2, "--depth", "tree 1 --depth 0"),
    (2, "--sort", "top 1 --sort name"), (2, "no verb", "tial 1")])
def test_mistakes_are_named(client, status, cause, command):
    done = client.run(*command.split(), status=status)
    assert cause in done.stderr and not done.stdout


def test_every_verb_has_help_with_json(client):
    verbs = re.findall(r"^  ([a-z]+) ", client.run("--help").stdout, re.M)

    assert {"list", "sql", "export", "packets", "status", *(view[0] for view in VIEWS)} <= set(verbs)
    for verb in verbs:
        assert re.search(rf"backtrail {verb} .*--json", client.run(verb, "--help").stdout, re.S), verb


def on_terminal(client, *arguments, **variables):
    ours, theirs = pty.openpty()
    environment = {**client.environment, "TERM": "xterm", "NO_COLOR": "", "PAGER": "sed s/^/paged:/", **variables}
    with subprocess.Popen(client.command(*arguments), stdout=theirs, env=environment):
        os.close(theirs)
        text = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                text += terminal.read(4096)
    return text.decode()


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view[0])
def test_colour_and_a_pager_only_on_a_terminal(client, view):
    command = [view[0], TRIGGERED, *view[1:]]
    paged, plain = on_terminal(client, *command), client.run(*command).stdout

    assert paged.startswith("paged:") and "\x1b[" in paged and "\x1b" not in plain
    assert on_terminal(client, *command, "--no-pager", NO_COLOR="1").replace("\r", "") == plain


def test_a_bundle_is_viewed_like_its_session(client, tmp_path):
    client.run("export", BOTH, "--format", "bundle", "-o", tmp_path / "bundle")
    for view, *rest in VIEWS[1:]:
        assert client.json(view, tmp_path / "bundle", *rest) == client.json(view, BOTH, *rest), view


@pytest.mark.parametrize("command", [
    *VIEWS, ["tail", "--kernel"], ["latency", "serve", "--explain"], ["latency", HOSTILE_NAME],
    ["insns", "--function", HOSTILE_NAME], ["sql", "SELECT * FROM functions"], ["list"]], ids=lambda words: words[0])
def test_hostile_names_stay_text(client, command):
    command = command if command == ["list"] else [command[0], HOSTILE, *command[1:]]
    text = client.run(*command).stdout

    assert "</script>" in text and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\udc80-\udcff]", text)
    assert "\n%s%n" not in text
    assert "\x1b" not in client.run("--json", *command).stdout
    assert "</script>" in repr(client.json(*command))


def test_a_hostile_name_comes_back_whole_in_json(client, tmp_path):
    client.run("export", HOSTILE, "--format", "bundle", "-o", tmp_path / "bundle")
    for session in (HOSTILE, tmp_path / "bundle"):
        assert client.json("stack", session, "--function", "rehash")[1]["function"] == HOSTILE_NAME
    assert "\x1b" not in client.run("latency", HOSTILE, "onerror", status=1).stderr


def test_a_session_of_counts_has_a_top_and_no_order(client, backtrail, tmp_path):
    client.run("export", TIMELESS, "--format", "branch-list", "-o", tmp_path / "counts")
    backtrail.import_(tmp_path / "counts", "--symfs", scene.program().parent)

    assert [(row["calls"], row["total_instructions"]) for row in backtrail.json("top", 1, "--function", "rehash")] == \
        [(REHASHES, None)]
    assert '"name":"rehash"' in backtrail.run("export", 1, "--format", "ndjson").stdout
    assert "no thread's trace" in backtrail.run("tail", 1, status=1).stderr
    assert "counts only" in backtrail.run("export", 1, "--format", "folded", status=1).stderr


def test_recursion_a_hundred_thousand_deep(backtrail, tmp_path):
    (tmp_path / "deep.c").write_text("""
        #include <unistd.h>
        volatile int sink;
        __attribute__((noipa)) void dive(int depth) { if (depth) dive(depth - 1); else _exit(0); sink++; }
        int main(void) { dive(99999); }""")
    compile_static([tmp_path / "deep.c"], tmp_path / "symfs/program")
    backtrail.import_(generate(tmp_path).perf_data, "--symfs", tmp_path / "symfs")

    assert backtrail.run("stack", 1).stdout.count(" dive\n") == 100000
    assert backtrail.json("top", 1, "--function", "dive", "--since", 0)[0]["calls"] == 100000
    for view, *rest in (["show"], ["tail"], ["latency", "dive", "--explain"], ["export", "--format", "folded"]):
        assert len(backtrail.run(view, 1, *rest).stdout) < 1_000_000, view
    assert backtrail.run("tail", 1).stdout.splitlines()[6].strip() == "...", "for the callers that are left out"
    assert max(map(len, backtrail.run("tree", 1).stdout.splitlines())) < 200


def test_the_verbs_that_change_a_store_answer_in_json(backtrail, tmp_path):
    run = scene.run_of(SERVER)
    for command in (["import", run.perf_data], ["decode", 1, "--symfs", run.symfs],
                    *(["export", 1, "--format", name, "-o", tmp_path / name] for name in ("bundle", "folded"))):
        assert backtrail.json(*command)["id"] == 1, command
    assert backtrail.json("packets", 1, "-n2")[0]["offset"] == 0
    assert [[row["id"] for row in backtrail.json(verb, "last")] for verb in ("keep", "delete")] == [[1], [1]]
    assert backtrail.json("list") == []


@pytest.mark.parametrize("late, addresses, patched, wrong_file", [
    (0, [0x400000], False, True), (0, [-4096], True, False), (1, [0x400000], True, False),
    (0, [-4096, 0x400000], True, True), (0, [None], False, True)])
def test_binaries_are_advised_only_for_code_that_came_from_a_file(backtrail, late, addresses, patched, wrong_file):
    session = scene.load_timeless(backtrail)
    scene.amend(backtrail, session, "UPDATE images SET late = ?", late)
    for address in addresses:
        scene.amend(backtrail, session,
                    "INSERT INTO gaps(reason, address, image_id) SELECT 'mismatch', ?, id FROM images", address)
    (gap,) = backtrail.json("show", session)["gaps"]
    assert ("changed after it ran" in gap["remedy"], "--symfs" in gap["remedy"]) == (patched, wrong_file)


@pytest.mark.parametrize("view", ["tail", "insns"])
def test_gaps_that_alternate_take_a_line_for_each_reason(backtrail, traces, view):
    backtrail.import_(traces / "public/perf/pixel5-kernel/perf.data")
    lines = [line for line in backtrail.run(view, 1, "-n", 2, "--tid", 15320).stdout.splitlines() if "gap" in line]
    counted = Counter()
    for row in backtrail.json(view, 1, "-n", 2, "--tid", 15320):
        if "reason" in row:
            counted[row["reason"]] += row.get("count", 1)

    assert sum(counted.values()) > 100
    shown = Counter()
    for line in lines:
        reason, count = re.search(r"gap:? \(?([\w-]+).*?(?:  x (\d+))?$", line).groups("1")
        shown[reason] += int(count)
    assert shown == counted
    assert len(lines) <= 3 * len(counted)  # before, between and after the two
