"""Function rules on arm64: frame records, the link register, retaa, and files that are written over."""

import json
from pathlib import Path

import pytest

from support import timed
from support.board import Board
from support.programs import TOP

WORKLOADS = TOP / "tests/workloads/daemon"
SCRIPT = """
batch() {
    directory=$1 ms=$2 pids=''
    shift 2
    mkdir -p $results/$directory
    for name; do
        { ./timed $name $ms || echo "exit status $?"; } >$results/$directory/$name &
        pids="$pids $!"
    done
    wait $pids
}
batch alone 1500 $PRINTING
start_daemon "$(cat timed.json)"
await sh -c "! backtrail status --json | grep -F '\\"hits\\"' | grep -qF unavailable"
step armed backtrail status --json
mv /usr/local/libexec/backtrail /tmp/libexec
run_batches
step fired backtrail status --json
stop_daemon
save_store timed
rm -r $BACKTRAIL_STORE
mv /tmp/libexec /usr/local/libexec/backtrail

# /tmp is a tmpfs, and /usr an overlay.
cp full /tmp/price
cp full /usr/bin/price
rule() { echo "{name: $1, function: {image: $1, name: handle_request, slower_than: 1min}}"; }
start_daemon "{$QUIET, triggers: [$(rule /tmp/price), $(rule /usr/bin/price),
    {name: exclusive, function: {image: $PWD/timed, name: unprobeable}},
    {name: hot, max_overhead: 1%, function: {image: $PWD/timed, name: handle, slower_than: 1min}}]}"
is_probed() {
    $1 && backtrail status --json | grep "\\"name\\":\\"$1\\",[^}]*\\"armed\\"[^}]*\\"hits_per_second\\":[1-9]"
}
for program in /tmp/price /usr/bin/price; do
    for version in discounted full; do
        await is_probed $program
        cp $version $program && $program >>$results/prices
    done
done
./timed busy 600000 &
await status_has '"suspended"'
kill $!
step last backtrail status --json
stop_daemon
step definitions cat /sys/kernel/tracing/uprobe_events

start_daemon "{$QUIET, triggers: [$(rule /tmp/price)]}"
await is_probed /tmp/price
kill -KILL $daemon
wait $daemon || true
step left cat /sys/kernel/tracing/uprobe_events
start_daemon "{$QUIET, triggers: []}"
stop_daemon
step swept cat /sys/kernel/tracing/uprobe_events
"""
PRINTING = ["throw", "cancel", "coroutines", "migrates", "backtrace", "signal", "switch", "awkward", "signed"]
SETTINGS = {"capture": {"mode": "sampled", "frequency": 1, "memory": "8M", "kernel": False},
            "history": {"image_quota": 0, "max_jit_size": 0}, "limits": {"overall": "none"}}


@pytest.fixture(scope="module", params=["6.12", pytest.param("6.1", marks=pytest.mark.long)])
def boot(request, tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("functions"))
    board.compile("timed", WORKLOADS / "timed.cc", "-O2", "-foptimize-sibling-calls", "-mbranch-protection=standard")
    board.compile("full", WORKLOADS / "price.c")
    board.compile("discounted", WORKLOADS / "price.c", "-DDISCOUNT")
    (board.files / "timed.json").write_text(
        json.dumps({**SETTINGS, "triggers": timed.rules(Path("/tmp/work/timed"), "1s")}))
    sleeping, *spinning = timed.BATCHES
    batches = [f"batch probed 4000 {' '.join(sleeping)}", *(f"batch probed 1700 {name}" for name, in spinning)]
    board.run(f"PRINTING='{' '.join(PRINTING)}' QUIET='{json.dumps(SETTINGS)[1:-1]}'\n"
              f"run_batches() {{ {'; '.join(batches)}; }}\n{SCRIPT}", "--kernel", request.param)
    return board


@pytest.fixture(scope="module")
def fired(boot):
    client, triggers = boot.store("timed"), []
    for session in range(1, boot.json("fired")["totals"]["sessions"] + 1):
        client.run("decode", session)
        triggers += client.sql(session, "SELECT * FROM triggers")
    return timed.by_scenario(triggers)


def test_every_scenario_behaves_as_without_the_rules(boot):
    assert [rule["state"] for rule in boot.json("armed")["triggers"]] == ["armed"] * len(timed.FUNCTIONS)
    assert [boot.read(f"probed/{name}") for name in PRINTING] == [boot.read(f"alone/{name}") for name in PRINTING]
    assert boot.read("probed/awkward") == "d65f03c0\n" and boot.read("probed/signed") == "back\n"
    assert not [name for name in timed.SCENARIOS if "exit status" in boot.read(f"probed/{name}")]
    assert boot.kernel_complaints == []


@pytest.mark.parametrize("scenario", timed.SCENARIOS)
def test_a_call_is_slow_only_while_it_goes_on(fired, scenario):
    timed.check_fired(scenario, fired[scenario])


def test_the_end_of_a_call_by_retaa_is_probed(boot):
    (rule,) = (rule for rule in boot.json("fired")["triggers"] if rule["name"] == "authenticated")
    assert (rule["hits"], rule["reason"]) == (3, None)  # one whole call, and one that never ends


def test_an_exclusive_load_takes_no_probe(boot):
    assert "cannot be probed safely" in boot.json("last")["triggers"][2]["reason"]


def test_probes_that_cost_too_much_are_taken_out(boot):
    assert [rule["suspensions"] for rule in boot.json("last")["triggers"]] == [0, 0, 0, 1]
    assert "the rule 'hot' has taken its probes out" in boot.daemon_log


def test_the_cost_of_each_kind_of_hit_is_measured(boot):
    assert "cannot measure" not in boot.daemon_log


def test_a_program_that_is_written_over_never_runs_the_old_ones_instruction(boot):
    assert boot.read("prices").split() == ["170", "200"] * 2
    assert boot.output("definitions") == ""


def test_the_next_daemon_removes_a_killed_ones_definitions(boot):
    """Not natively, where any other test's daemon would do it."""
    assert "p:backtrail/" in boot.output("left") and boot.output("swept") == ""
