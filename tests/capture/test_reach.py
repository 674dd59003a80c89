"""How far trace reaches: held to a unit or cgroup, without timestamps, and beside the daemon's own decoder."""

import pytest

from support.board import Board
from support.programs import TOP
from support.truth import match_backwards, read_truth, user_ranges
from support.worker_trace import DECODE_THEN_SNAPSHOT, RING, worker_instructions

pytestmark = pytest.mark.long

# More turns on each CPU than a ring has room to log.
NAPS = 300
SERVICE = "/system.slice/shop.service"
SCRIPT = f"""
remove_worker
unit=/sys/fs/cgroup{SERVICE}
inside() {{ sh -c 'echo $$ >$0/cgroup.procs && exec "$@"' "$@"; }}
recording() {{ status_has '"state":"recording","reason":null,"mode":"trace"'; }}
rules='triggers: [{{application: true, limit: none}}, {{name: late, timer: 1d, delay: 1h}}]'
# The neighbour writes more trace than the rings hold, and then triggers.
number=0
incident() {{
    step $1-naps inside $2 ./naps $3
    ./wander 150000 $1 >$results/$1-neighbour
    number=$((number + 1))
    await_session $number
    step $1 echo $number
}}
# The driver leaves out thread ids when it starts a CPU's trace in place of a container's thread.
beside_container() {{
    unshare -p -f sh -c './wander 2000000000 & echo >/tmp/hold; read -r _ </tmp/release' &
    read -r _ </tmp/hold
    "$@"
    echo >/tmp/release
    wait $!
}}
mkfifo /tmp/hold /tmp/release
echo +pids >/sys/fs/cgroup/cgroup.subtree_control

start_daemon "{{capture: {{scope: {{unit: shop}}, kernel: false, memory: 1M, sink: trbe}}, $rules}}"
step waiting backtrail status --json
mkdir -p $unit/below
await recording
incident started $unit/below {NAPS}
rmdir $unit/below $unit
await status_has '"scope_cgroup":null'
step stopped backtrail trigger
number=$((number + 1))
mkdir $unit
await status_has '"scope_cgroup":"'
incident restarted $unit 20
beside_container incident beside-container $unit 20
step before-full backtrail status --json
inside $unit ./wander 400000 >/dev/null
step status backtrail status
restore_worker
step doctor backtrail doctor --json
remove_worker
number=$((number + 1))

reload_daemon "{{capture: {{scope: {{cgroup: {SERVICE}}}, kernel: false, memory: 1M, sink: etr}}, $rules}}"
incident etr $unit {NAPS}
inside $unit ./wander 150000 >/dev/null
incident etr-wrapped $unit 20

reload_daemon "{{capture: {{scope: {{unit: system.slice}}, memory: 32M, sink: trbe}}, $rules}}"
incident kernel $unit {NAPS}
beside_container incident kernel-beside-container $unit 20
reload_daemon "{{capture: {{scope: {{unit: system.slice}}, memory: 32M, sink: etr}}, $rules}}"
incident kernel-etr $unit {NAPS}

reload_daemon "capture: {{kernel: false, timestamps: off}}"
step untimed-naps ./naps 20
step untimed backtrail trigger
await_session $(cat $results/untimed.out)
""" + DECODE_THEN_SNAPSHOT
INCIDENTS = {"started": NAPS, "restarted": 20, "etr": NAPS, "etr-wrapped": 20, "kernel": NAPS, "kernel-etr": NAPS,
             "beside-container": 20, "kernel-beside-container": 20}


@pytest.fixture(scope="module", params=["", "--n2", "--kernel newest"])
def boot(request, tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("scope"))
    for name in ("naps", "wander"):
        board.compile(name, TOP / f"tests/workloads/daemon/{name}.c", "-static")
    # On an N2 each turn takes a page of the ring.
    board.run(SCRIPT.replace("1M, sink: trbe", "8M, sink: trbe") if request.param == "--n2" else SCRIPT,
              "--truth", board.truth, "--truth-tail", 100_000, *request.param.split())
    for name in [*INCIDENTS, "stopped", "untimed", "after-decode"]:
        board.backtrail.run("decode", board.session(name))
    return board


@pytest.mark.parametrize("name", INCIDENTS)
def test_the_scope_keeps_all_its_calls_across_its_sleeps(boot, name):
    session, tid = boot.session(name), int(boot.output(f"{name}-naps"))
    calls = boot.backtrail.sql(session, "SELECT callers.id, callers.function, count(*) AS steps FROM calls"
                                        " LEFT JOIN calls AS callers ON callers.id = calls.parent_id"
                                        f" WHERE calls.function = 'step' AND calls.tid = {tid} GROUP BY 1")
    assert {call["function"] for call in calls} == {"serve"}
    assert sum(call["steps"] for call in calls) == INCIDENTS[name]
    # Only there may a turn on a CPU that leaves no trace of the thread be taken for a loss.
    doubts = boot.backtrail.value(session, f"SELECT count(*) FROM gaps WHERE tid = {tid} AND reason = 'unseen'")
    assert len(calls) <= 1 + (doubts if name in ("etr", "etr-wrapped", "kernel-beside-container") else 0)


def test_the_path_is_the_one_that_ran(boot):
    spells = read_truth(boot.truth)
    for name in ("started", "etr"):
        tid = boot.output(f"{name}-naps").strip()
        for cpu, lines in user_ranges(boot.backtrail, boot.session(name)).items():
            # The shell, before it became the workload, lies elsewhere.
            own = [line for line in lines if line.startswith(f"{tid} 4")]
            truth = [line for spell in spells[cpu] for line in spell.text.splitlines(True)
                     if line.startswith(f"{tid} 4")]
            assert len(own) > NAPS and match_backwards(own, "\n" + "".join(truth)) == [0]


@pytest.mark.parametrize("name", INCIDENTS)
def test_a_thread_outside_is_explained_and_is_no_loss(boot, name):
    session, tids = boot.session(name), ",".join(boot.read(f"{name}-neighbour").split())
    assert boot.backtrail.value(session, f"SELECT total(instructions) FROM threads WHERE tid IN ({tids})") == 0
    assert boot.backtrail.sql(session, "SELECT * FROM gaps WHERE tid IN (SELECT tid FROM threads"
                                       " WHERE comm = 'wander' AND cgroup = '/')") == []
    assert "has no trace, since it is outside capture.scope" in boot.backtrail.run("show", session).stdout


def test_trace_waits_for_its_unit_while_samples_go_on(boot):
    status = boot.json("waiting")
    assert (status["state"], status["scope"]) == ("waiting", "shop.service")
    assert "shop.service to start" in status["reason"]
    assert "Trace is held to shop.service" in boot.output("status")


def test_the_trace_of_a_unit_that_has_stopped_is_kept(boot):
    session = boot.session("stopped")
    assert boot.backtrail.value(session, "SELECT count(*) FROM calls WHERE function = 'step'") == NAPS
    assert boot.backtrail.value(session, "SELECT scope FROM session") == SERVICE


def test_an_etr_that_the_scope_has_filled_says_so(boot):
    assert [boot.backtrail.value(boot.session(name), "SELECT count(*) > 0 FROM gaps WHERE reason = 'overwritten'")
            for name in ("etr", "etr-wrapped")] == [0, 1]


def test_a_rule_that_outlasts_a_full_ring_is_warned_of(boot):
    assert [rule["reach_warning"] for rule in boot.json("before-full")["triggers"]] == [None, None]
    (warning,) = [line for line in boot.output("status").splitlines() if line.startswith("Reach")]
    assert "'late'" in warning and "raise capture.memory" in boot.output("status")
    (finding,) = [finding for finding in boot.json("doctor")["findings"] if finding["check"] == "reach"]
    assert finding["verdict"] == "warning" and "'late'" in finding["finding"]
    assert "capture.memory" in finding["remedy"] and "capture.scope" not in finding["remedy"]


def test_doctor_tries_the_trace_of_the_scope(boot):
    assert "instructions of shop.service" in boot.json("doctor")["findings"][-1]["finding"]


def test_without_timestamps_times_are_estimated(boot):
    session = boot.session("untimed")
    assert boot.backtrail.value(session, "SELECT time_source FROM session") == "estimated"
    # Calls that cannot be told to come after the exec are in `ambiguous` gaps.
    steps = boot.backtrail.value(session, "SELECT count(*) FROM calls WHERE function = 'step'")
    doubts = boot.backtrail.value(session, "SELECT count(*) FROM gaps WHERE reason = 'ambiguous'"
                                           f" AND tid = {boot.output('untimed-naps')}")
    assert steps == 20 or (0 < steps < 20 and doubts)


def test_the_decoder_displaces_little_of_a_shared_ring(boot):
    session = boot.session("after-decode")
    bytes_each = boot.backtrail.value(session, "SELECT total(bytes) / total(instructions) FROM streams")
    assert bytes_each * worker_instructions(boot) < RING / 3
    assert [cpu["reason"] for cpu in boot.json("status-after-decode")["cpus"]] == [None, None]


def test_the_kernel_logs_no_warning(boot):
    assert boot.kernel_complaints == []


UNDER_SYSTEMD = """
remove_worker
cp naps /usr/bin
echo 'capture: {scope: {unit: shop}, kernel: false, memory: 2M}' >/etc/backtrail/backtrail.yaml
mkfifo /run/go
cat >/etc/systemd/system/shop.service <<END
[Service]
Slice=shop-front.slice
ExecStart=/bin/sh -c 'read -r _ </run/go; exec naps 20 >/run/tid'
END
systemd-sysusers
systemd-tmpfiles --create backtrail.conf
systemctl start backtrail
for round in first second; do
    await status_has '"scope_cgroup":null'
    systemctl start shop
    await status_has '"scope_cgroup":"/shop.slice/shop-front.slice/shop.service"'
    echo >/run/go
    await status_has '"scope_cgroup":null'
    step $round-tid cat /run/tid
    step $round backtrail trigger
    await_session $(cat $results/$round.out)
done
"""


def test_the_installed_service_follows_a_real_unit(tmp_path):
    board = Board(tmp_path)
    board.compile("naps", TOP / "tests/workloads/daemon/naps.c", "-static")
    board.run(UNDER_SYSTEMD, "--systemd")
    for name in ("first", "second"):
        board.backtrail.run("decode", board.session(name))
        calls = board.backtrail.sql(board.session(name), "SELECT tid, count(*) AS steps FROM calls"
                                                         " WHERE function = 'step' GROUP BY tid")
        assert calls == [{"tid": int(board.output(f"{name}-tid")), "steps": 20}]
