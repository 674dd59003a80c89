"""Five snapshots in a row from one daemon, on each kind of sink, against the board's truth log."""

from typing import NamedTuple

import pytest

from support.board import Board
from support.programs import TOP
from support.truth import decoded_ranges, match_backwards, read_runs, read_truth, reference_ranges

KIB = 1024
SYNC_BYTES = 4 * KIB
OVERWRITTEN, SNAPSHOT = 1, 4
FEW = 300


class Setup(NamedTuple):
    linux: str
    sink: str
    cpus: int
    options: str = ""
    kernel: bool = False

    def __str__(self):
        options = self.options.replace("--append ", "-").replace(" ", "").replace("--", "-")
        return f"{self.linux}-{self.sink}-{self.cpus}{options}" + "-kernel" * self.kernel

    @property
    def page(self):
        return (16 if self.linux.endswith("16k") else 4) * KIB

    @property
    def bulk(self):
        """Before Linux 7.0 silicon adds a timestamp to every range."""
        return 4 if "--silicon" in self.options and self.linux.startswith("6.") else 1

    @property
    def traced(self):
        return range(1, self.cpus + 1)

    @property
    def ring(self):
        least = 512 * KIB if self.kernel else max(128 * KIB, 16 * self.page)
        least *= 2 if self.kernel and "--silicon" in self.options else 1
        return least * self.bulk * (2 * self.cpus if self.sink == "etr" else 1)

    @property
    def memory(self):
        return self.ring * 3 if self.sink == "etr" else self.ring * 2 * self.cpus


ISOLATED = "--kaslr --append kpti=on"
USUAL = [Setup("newest", "trbe", 2, "--silicon"), Setup("6.12", "etr", 2, "--el1")]
# With those, each kernel meets each sink that it can drive. No TRBE works under page-table isolation.
MORE = [Setup("6.1", "trbe", 4, "--silicon --el1"),
        Setup("6.12", "trbe", 2, "--n2", kernel=True),
        Setup("6.12", "etr", 2, ISOLATED, kernel=True),
        Setup("newest", "trbe", 2, "--silicon", kernel=True),
        Setup("newest", "etr", 4, "--silicon"),
        Setup("newest-16k", "trbe", 2, "--silicon --n2"),
        Setup("newest-16k", "etr", 2, ISOLATED, kernel=True)]
SETUPS = USUAL + [pytest.param(setup, marks=pytest.mark.long) for setup in MORE]

# The board has one more CPU, 0, which is not traced. There the daemon's own work and the script's
# polling cannot overwrite the small rings.
# A CPU stalls while its truth is written, and one that enters deep idle spins on its lock meanwhile.
# That would fill a ring that traces the kernel, so the CPUs are then kept awake.
# 1 has an empty ring before it. 2 and 4 lap the rings. 3 and 5 follow before those have refilled.
SCRIPT = """
remove_worker
taskset -p -c 0 $$ >/dev/null
traced='taskset -c 1-{cpus}'
start_daemon 'capture: {{cpus: 1-{cpus}, sink: {sink}, memory: {memory}B, kernel: {kernel}, keep_awake: {awake}}}'
await status_has '"images_pending":0'
snapshot() {{
    step wander$1 $traced ./wander $2 "number $1"
    await test -e $BACKTRAIL_STORE/$1.failed
}}
backtrail pause
backtrail resume
snapshot 1 {few}
snapshot 2 {many}
snapshot 3 {few}
step wander4 $traced ./wander {many}
step trigger taskset -c 1 backtrail trigger
await_session 4
snapshot 5 {few}
step status backtrail status --json
"""


@pytest.fixture(scope="module", params=SETUPS, ids=str)
def boot(request, tmp_path_factory):
    setup = request.param
    board = Board(tmp_path_factory.mktemp("snapshots"))
    board.compile("wander", TOP / "tests/workloads/daemon/wander.c", "-static", "-Wl,-Ttext-segment=0x10000000",
                  "-mbranch-protection=pac-ret")
    share = setup.ring // setup.cpus if setup.sink == "etr" else setup.ring
    board.run(SCRIPT.format(**setup._asdict(), memory=setup.memory, few=FEW, many=share // 4 // setup.bulk,
                            awake=setup.kernel or "auto"),
              "--kernel", setup.linux, "--cpus", setup.cpus + 1, *setup.options.split(),
              "--truth", board.truth, "--truth-tail", max(2_000_000, setup.kernel * 3 * setup.ring // 2),
              "--truth-kernel")
    for session in range(1, 6):
        board.backtrail.run("decode", session)
    board.setup = setup
    board.ranges = {session: decoded_ranges(board.backtrail, session) for session in range(1, 6)}
    return board


def runs_of(boot, session):
    return read_runs(boot.backtrail.store / f"{session}.raw")


def test_every_range_ran_in_that_order_in_that_thread(boot):
    spells = read_truth(boot.truth)
    for session, ranges in boot.ranges.items():
        for cpu in boot.setup.traced:
            if not ranges[cpu]:
                assert session == 4 or boot.setup.sink == "etr", f"session {session} has nothing of CPU {cpu}"
                continue
            last_run = [run for run in runs_of(boot, session) if run.cpu in (cpu, -1)][-1]
            truth = "\n" + "".join(spell.text for spell in spells[cpu] if spell.from_tick < last_run.until_tick)
            at_the_end, *breaks = match_backwards(ranges[cpu], truth)
            gaps = boot.backtrail.value(session, "SELECT count(*) FROM gaps JOIN streams ON streams.id = stream"
                                                 f" WHERE cpu = {cpu} AND reason != 'unseen'")
            # A thread's gap goes on through each of its turns of which nothing could be decoded.
            gaps += boot.backtrail.value(session, f"""
                SELECT count(*) FROM gaps JOIN switches ON next_tid = tid AND at_ns BETWEEN from_ns AND until_ns
                WHERE cpu = {cpu} AND reason = 'mismatch'""")
            assert len(breaks) <= gaps, f"session {session}, CPU {cpu}: ranges are missing where there is no gap"
            assert at_the_end == 0 or len(last_run.data) < 2 * SYNC_BYTES, f"session {session}, CPU {cpu}"


def test_a_wrapped_ring_is_saved_whole(boot):
    # On an N2 the driver leaves a page unused at the end of each run, and the next is not trusted.
    slack = 6 * boot.setup.page if "--n2" in boot.setup.options else 0
    for session in (2, 4):
        runs = runs_of(boot, session)
        assert len({run.buffer for run in runs}) == (1 if boot.setup.sink == "etr" else boot.setup.cpus)
        for buffer in {run.buffer for run in runs}:
            own = [run for run in runs if run.buffer == buffer]
            assert own[0].loss == OVERWRITTEN
            assert boot.setup.ring - slack <= sum(len(run.data) for run in own) <= boot.setup.ring


def test_nothing_that_the_saved_bytes_hold_is_missing(boot):
    for session, ranges in boot.ranges.items():
        tids = boot.output(f"wander{session}").split()
        reference = reference_ranges(boot.share, boot.backtrail.store / f"{session}.raw", boot.files / "wander",
                                     boot.setup.cpus + 1)
        for cpu, tid in enumerate(tids, start=1):
            expected = [line for line in reference[cpu] if line.startswith(f"{tid} 1")]
            # Another CPU may have filled an ETR, and the client's start any ring.
            assert expected or session == 4 or boot.setup.sink == "etr"
            assert [line for line in ranges[cpu] if line.startswith(f"{tid} 1")] == expected


def test_call_counts_are_exact_in_a_ring_that_has_not_wrapped(boot):
    assert all(run.loss != OVERWRITTEN for run in runs_of(boot, 1))
    counts = boot.backtrail.sql(1, "SELECT tid, cpu, count(*) AS calls FROM calls WHERE function = 'step'"
                                   " GROUP BY tid, cpu ORDER BY cpu")
    assert counts == [{"tid": int(tid), "cpu": cpu, "calls": FEW}
                      for cpu, tid in enumerate(boot.output("wander1").split(), start=1)]


def test_a_trbe_keeps_what_an_earlier_snapshot_saw_and_an_etr_does_not(boot):
    for session in (3, 5):
        earlier = ",".join(boot.output(f"wander{session - 1}").split())
        seen = boot.backtrail.value(session, "SELECT count(*) FROM threads"
                                             f" WHERE tid IN ({earlier}) AND instructions > 1000")
        if boot.setup.sink == "etr":
            assert seen == 0
        elif not boot.setup.kernel:
            assert seen > 0 and SNAPSHOT in [run.loss for run in runs_of(boot, session)]
            # So the next run began off the TRBE's alignment, at the pointer that the driver had read.
            assert "--n2" in boot.setup.options or any(len(run.data) % 64 for run in runs_of(boot, session))


def test_the_trigger_lies_in_the_covered_window(boot):
    assert boot.session("trigger") == 4
    for session in (1, 2, 3, 5):
        (trigger,) = boot.backtrail.sql(session, "SELECT * FROM triggers")
        assert (trigger["rule"], trigger["reason"], trigger["event_ns"]) == ("application", f"number {session}", 0)
        assert trigger["freeze_ns"] > 0
        last_step = boot.backtrail.value(session, "SELECT max(start_ns) FROM calls WHERE function = 'step'")
        asked = boot.backtrail.value(session, "SELECT max(start_ns) FROM calls WHERE function LIKE '%sendto'")
        assert last_step < 0
        if asked is None:
            assert any(len(run.data) < 2 * SYNC_BYTES for run in runs_of(boot, session)), \
                "it may lie before a sync point"
        else:
            assert last_step < asked < trigger["freeze_ns"]


def test_the_kernel_is_traced_when_asked(boot):
    kernel_calls = boot.backtrail.value(1, "SELECT total(calls) FROM functions WHERE name = '__arm64_sys_sendto'")
    assert (kernel_calls > 0) == boot.setup.kernel


def test_no_code_is_unknown(boot):
    for session in boot.ranges:
        assert boot.backtrail.value(session, "SELECT count(*) FROM gaps WHERE reason = 'unmapped'") == 0
    entries = boot.backtrail.value(1, "SELECT total(calls) FROM functions WHERE name = 'tramp_vectors'")
    assert (entries > 0) == (ISOLATED in boot.setup.options)


def test_status_reports_the_strategy_and_the_ring(boot):
    strategy = "etr" if boot.setup.sink == "etr" else "trbe-writable" if "--n2" in boot.setup.options else \
        "trbe-overwrite"
    cpus = boot.json("status")["cpus"]
    assert [(cpu["cpu"], cpu["state"], cpu["strategy"], cpu["ring_bytes"]) for cpu in cpus] == \
        [(cpu, "recording", strategy, boot.setup.ring) for cpu in boot.setup.traced]
    assert all(cpu["covers_ns"] > 0 for cpu in cpus)


def test_the_kernel_logs_no_warning(boot):
    assert boot.kernel_complaints == []
