"""Doctor, counters and sampled mode on the board, while its drivers are taken away one by one."""

import pytest

from support.board import Board
from support.programs import TOP

pytestmark = pytest.mark.long

SCRIPT = """
doctor() { name=$1; printf '%s\\n' "$2" >doctor.yaml; shift 2; step $name backtrail doctor --config doctor.yaml "$@"; }
small='capture: {memory: 8M, kernel: false, mode: trace}'

doctor healthy "$small" --overhead
doctor small-ring 'capture: {sink: etr, memory: 400M, kernel: false}' --json
mkfifo /tmp/hold
perf record -q -N --no-bpf-event -o /tmp/perf.data -e cs_etm//u --per-thread \\
    sh -c 'touch /tmp/holding; read -r _ </tmp/hold' &
await test -e /tmp/holding
doctor held "$small" --json
echo >/tmp/hold
wait $!

step events backtrail events --json
step perf perf stat -x, -e cycles,task-clock ./busy work 400
step characterize backtrail characterize --json -e cpu_cycles,task-clock,inst_retired -- ./busy work 400
many=r11,r12,r13,r14,r15,r16,r17,r18,r19
step many backtrail characterize --json -e "$many" -- true
echo "counters: [$many]" >many.yaml
step too-many backtraild --check-config --config many.yaml

rmmod coresight_trbe
rmmod coresight_tmc
doctor no-sink "$small" --json
rmmod coresight_etm4x
doctor no-units "$small" --json

start_daemon '{capture: {frequency: 499},
    counters: [[cpu_cycles, inst_retired, r12, r13, r14, r15], [cycles, r16, r17, r18, r19]]}'
echo 200 >/proc/sys/kernel/perf_event_max_sample_rate
echo 0 >/sys/devices/system/cpu/cpu1/online
await status_has '"state":"offline"'
echo 1 >/sys/devices/system/cpu/cpu1/online
await status_has '"state":"recording","reason":"not tracing'
sleep 1
step status backtrail status --json
taskset 2 ./busy work 600
./busy store || true
await test -e $BACKTRAIL_STORE/1.raw
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("doctor"))
    board.compile("busy", TOP / "tests/workloads/sampled/busy.c", "-O2")
    board.run(SCRIPT)
    board.backtrail.run("decode", 1)
    return board


def wrong(boot, step, status=1):
    return {row["check"]: row for row in boot.json(step, status)["findings"] if row["verdict"] != "ok"}


def by_name(rows):
    return {row["name"]: row for row in rows}


def test_doctor_traces_its_own_calls(boot):
    assert "a trial capture has 5,000 of the 5,000 calls" in boot.output("healthy")
    assert "problem" not in boot.output("healthy") and not boot.kernel_complaints


def test_the_overhead_of_an_emulator_means_nothing(boot):
    text = boot.output("healthy")
    assert "Tracing slows" in text and "The ring of its CPU covers" in text and "figure means nothing" in text


def test_doctor_names_what_was_taken_away(boot):
    assert "smaller than the 128 MiB asked for" in wrong(boot, "small-ring", status=0)["ring"]["finding"]
    assert "another tool" in wrong(boot, "held")["busy"]["finding"]
    assert wrong(boot, "no-sink")["modules"]["remedy"] == "modprobe coresight-trbe" and "sink" in wrong(boot, "no-sink")
    assert wrong(boot, "no-units")["modules"]["remedy"] == "modprobe coresight-etm4x"


def test_events_are_those_of_this_cpu(boot):
    events = by_name(boot.json("events"))
    assert events["cpu_cycles"]["code"] == "0x11" and "cycle" in events["cpu_cycles"]["description"].lower()
    assert "inst_retired" not in events and "instructions" not in events


def cycles_per_ns(boot):
    counts = {line.split(",")[2]: float(line.split(",")[0]) for line in boot.errors("perf").splitlines()}
    return counts["cycles"] / (counts["task-clock"] * 1e6)


def test_characterize_agrees_with_perf_stat(boot):
    result = boot.json("characterize")
    assert by_name(result["ratios"])["cycles per nanosecond (GHz)"]["value"] == pytest.approx(cycles_per_ns(boot),
                                                                                              rel=0.05)
    assert by_name(result["events"])["inst_retired"]["value"] is None


def test_a_group_is_held_to_the_size_of_the_pmu(boot):
    """The board's PMU has six counters, and one for cycles, which r11 is."""
    assert boot.status("too-many") == 1 and "can hold 7 of these 9" in boot.errors("too-many")
    assert [event["run"] for event in boot.json("many")["events"]] == [1] * 7 + [2] * 2


def test_counters_that_take_turns_are_scaled_and_marked(boot):
    """On a CPU that has been offline."""
    rows = boot.backtrail.sql(1, "SELECT * FROM counters WHERE cpu = 1 AND from_ns > -1e9")
    assert all(row["value"] is None for row in rows if row["name"] == "inst_retired" or not row["running_ns"])
    for name in "cpu_cycles", "cycles":
        shared = [row for row in rows if row["name"] == name and row["scaled"]]
        assert len(shared) > 2 and all(row["running_ns"] < row["enabled_ns"] for row in shared)
        rates = sorted(row["value"] / row["enabled_ns"] for row in shared)
        assert rates[len(rates) // 2] == pytest.approx(cycles_per_ns(boot), rel=0.15)
    shown = boot.backtrail.run("show", 1).stdout
    assert "cpu_cycles  (scaled" in shown and "inst_retired  (not counted)" in shown


def test_without_trace_it_samples_by_cycles(boot):
    status = boot.json("status")
    assert status["frequency"] <= 200
    assert [cpu["sink"] for cpu in status["cpus"]] == ["cycles"] * 2 and "no trace unit" in status["reason"]
    stacks = {row["stack"] for row in boot.backtrail.sql(1, "SELECT stack FROM samples WHERE function = 'leaf'")}
    assert stacks == {f"main;work;roomy;{caller};leaf" for caller in ("heavy", "light")}
    assert [frame["function"] for frame in boot.backtrail.json("stack", 1)] == ["fault", "doomed", "main"]
