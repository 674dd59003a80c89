"""The perfetto export, as Perfetto's own trace processor imports it."""

from collections import Counter

import pytest

from support import page_scenes, scene, trace_processor
from support.page_scenes import IDLE, SAMPLED_CRASH, TRACED_CRASH
from support.scene import BATCH, BOTH, HOSTILE, HOSTILE_NAME, REHASHES, REQUESTS, SERVER, TIMELESS

pytestmark = pytest.mark.long
COMPLAINTS = """SELECT name, value FROM stats WHERE severity IN ('error', 'data_loss') AND value
                UNION ALL SELECT 'never ends', name FROM slice WHERE dur < 0"""
OF_THREADS = "slice JOIN thread_track ON thread_track.id = track_id JOIN thread USING (utid)"
OF_TRACKS = "slice JOIN track ON track.id = track_id"


@pytest.fixture(scope="module")
def processor():
    return trace_processor.find() or pytest.skip("BACKTRAIL_TEST_PERFETTO names no Perfetto UI, or node is missing")


@pytest.fixture(scope="module")
def client(processor, module_backtrail):
    return page_scenes.load_all(module_backtrail)


@pytest.fixture
def ask(processor, client, tmp_path):
    def run(session, *statements, backtrail=client):
        backtrail.run("export", session, "--format", "perfetto", "-o", tmp_path / "trace")
        complaints, *answers = trace_processor.query(processor, tmp_path / "trace", COMPLAINTS, *statements)
        assert complaints == []
        return answers
    return run


def rows(client, session, query):
    return [tuple(row.values()) for row in client.sql(session, query)]


def test_its_slices_are_the_calls(client, ask):
    slices, threads = ask(
        BOTH,
        f"SELECT tid, slice.name, depth, ts, dur, extract_arg(arg_set_id, 'debug.instructions') FROM {OF_THREADS}",
        "SELECT tid, thread.name, process.name FROM thread JOIN process USING (upid) WHERE tid")
    counts = Counter(row[:2] for row in slices)

    assert Counter(slices) == \
        Counter(rows(client, BOTH, "SELECT tid, function, depth, start_ns, duration_ns, instructions FROM calls"))
    assert all((counts[tid, "serve"], counts[tid, "rehash"]) == (REQUESTS[tid], REHASHES) for tid in REQUESTS)
    assert sorted(threads) == [(SERVER, "server", "server"), (BATCH, "batch", "batch")]


def test_it_has_the_triggers_gaps_switches_and_counters(backtrail, ask):
    scene.add_trigger(backtrail, scene.load_with_gap(backtrail), -700)
    scene.amend(backtrail, 1, "INSERT INTO switches VALUES (0, 100, 0, ?1), (0, 400, ?1, 7), (0, 900, 7, 0)", SERVER)
    scene.amend(backtrail, 1, "INSERT INTO counters VALUES (0, 'cycles', 0, 1000, 5, 1000, 1000, 0)")
    marks, gaps, levels = ask(
        1,
        f"SELECT track.name, slice.name, ts, dur FROM {OF_TRACKS} WHERE category IN ('trigger', 'switch') ORDER BY ts",
        f"SELECT tid, slice.name, ts FROM {OF_THREADS} WHERE category = 'gap'",
        "SELECT name, ts, value FROM counter JOIN counter_track ON counter_track.id = track_id", backtrail=backtrail)

    assert marks == [("Triggers", "trigger: slow", 0, 0), ("CPU 0", "server (tid 1000)", 800, 300),
                     ("CPU 0", "(tid 7)", 1100, 500)]
    assert gaps == [(SERVER, "gap: overflow", 700 + backtrail.value(1, "SELECT from_ns FROM gaps WHERE tid"))]
    assert levels == [("cycles per second", ts, 5e6) for ts in (700, 1700)]


@pytest.mark.parametrize("session", [TRACED_CRASH, SAMPLED_CRASH])
def test_each_source_of_a_recorded_session_has_its_track(programs, tmp_path, ask, session):
    recorded = page_scenes.unpack_recorded(programs, tmp_path)
    tid = recorded.value(session, "SELECT tid FROM triggers")
    (samples,), stack = ask(
        session, "SELECT sum(extract_arg(arg_set_id, 'debug.samples')) FROM slice WHERE depth = 0",
        f"""SELECT slice.name, extract_arg(arg_set_id, 'debug.detail') FROM {OF_TRACKS}
            WHERE track.name = 'recorded (tid {tid}), stack' ORDER BY depth DESC""", backtrail=recorded)

    assert samples == (recorded.value(session, "SELECT count(*) FROM samples"),)
    assert stack == rows(recorded, session, "SELECT function, 'at ' || file || ':' || line FROM stacks ORDER BY depth")
    assert [name for name, _ in stack] == ["fail", "_start"]


def test_untimed_idle_and_hostile_threads_are_whole(ask):
    assert ask(TIMELESS, "SELECT max(ts + dur) FROM slice") == [[(scene.run_of(SERVER, clock=0).instructions,)]]
    assert ask(IDLE, f"SELECT track.name, count(*) FROM {OF_TRACKS} WHERE slice.name = 'serve' GROUP BY 1") == \
        [[("idle on CPU 0 (tid 0)", REQUESTS[SERVER]), ("idle on CPU 1 (tid 0)", REQUESTS[BATCH])]]
    assert ask(HOSTILE, "SELECT name FROM slice WHERE name GLOB '</script>*'") == [[(HOSTILE_NAME,)]]
