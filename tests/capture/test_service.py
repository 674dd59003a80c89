"""The installed unit under systemd on the board: incidents in other services, and their sessions."""

import json
import re

import pytest

from support.board import Board
from support.programs import TOP
from support.thread_stacks import SOURCE, by_role, check_frames, check_waits, printed_addresses, read_threads

pytestmark = pytest.mark.long

MS = 1_000_000
SAVED = "5f0c8a1e7b6d4c39a2e41d93b07f6c58"
CONFIG = """
capture: {memory: 32M}  # so that a wrap seldom falls into the calls that are checked
store: {max_size: none}
metrics: {file: /var/lib/prometheus/node-exporter/backtrail.prom}
triggers:
  - {name: crash, signal: segv, unit: shop}
  - {name: slow, function: {image: /usr/bin/shop, name: handle_request, slower_than: 500ms}}
  - {name: failure, unit_failed: batch}
  - {name: complaint, journal: {match: 'disk \\d+ is gone', priority: err}}
  - {name: oom, tracepoint: 'oom:mark_victim'}
  - {name: squeeze, pressure: {resource: cpu, stall: 200ms, window: 2s}, unit: crowd, limit: 1/h}
  - {name: price, function: {image: /usr/bin/price, name: handle_request}, limit: 0/h}
"""
SCRIPT = """
cp service /usr/bin/shop
cp threads /usr/bin
cp full /usr/bin/price
chown nobody /usr/bin/price  # a lease on the file of another needs CAP_LEASE
cp backtrail.yaml /etc/backtrail
systemd-sysusers
systemd-tmpfiles --create backtrail.conf
systemctl start systemd-journald
mkdir -p /var/lib/prometheus/node-exporter
systemctl start backtrail || { journalctl -u backtrail; exit 1; }
step first-status backtrail status --json
mv /usr/local/libexec/backtrail /tmp/libexec
step full price
step probed await status_has '"events":1'
step discounted sh -c 'cp discounted /usr/bin/price && price'
saved() { step session$1 await_session $1; }
service() { name=$1; shift; systemd-run -q -u $name "$@"; }

{ cat service && echo brief; } >/usr/bin/brief
chmod +x /usr/bin/brief
systemctl kill -s STOP backtrail
brief
systemctl kill -s CONT backtrail
step brief await test -e "$BACKTRAIL_STORE/images/$(sha256sum /usr/bin/brief | cut -c 1-40)"

service bystander /usr/bin/shop crash
service shop -p DynamicUser=yes -p PrivateTmp=yes /usr/bin/shop crash
saved 1
service slow /usr/bin/shop quick 3 request 600000
sleep 5  # polling would overwrite the trace
saved 2
service batch /bin/sh -c 'exit 3'
saved 3
systemd-cat -p info echo 'disk 6 is gone'
systemd-cat -p err -t raid echo 'disk 7 is gone'
saved 4
service glutton -p MemoryMax=8M /busybox/dd if=/dev/zero of=/dev/null bs=64M count=1
saved 5
service crowd -p CPUQuota=20% /bin/sh -c 'for i in 1 2 3; do while :; do :; done & done; wait'
saved 6
systemctl stop crowd slow
service pool -p DynamicUser=yes -p StandardOutput=file:$results/pool /bin/sh -c 'sleep 1000 | /usr/bin/threads stay'
await grep -q ready $results/pool
backtrail trigger --pid "$(pidof threads)"
saved 7
systemctl stop pool
step metrics cat /var/lib/prometheus/node-exporter/backtrail.prom

echo 'store: {max_age: 1 fortnight}' >/etc/backtrail/backtrail.yaml
step bad-reload systemctl reload backtrail
echo '{capture: {memory: 256K, kernel: false}, store: {max_size: none}, triggers: {name: only, timer: 1d}}' \
    >/etc/backtrail/backtrail.yaml
systemctl reload backtrail || { journalctl -u backtrail; exit 1; }
await status_has '"name":"only"'
mv /tmp/libexec /usr/local/libexec/backtrail
step decoded backtrail trigger --wait
step unit systemctl show backtrail -p NRestarts -p WatchdogTimestampMonotonic -p ActiveEnterTimestampMonotonic
step security systemd-analyze security --no-pager backtrail
step store stat -c '%a %U %G' $BACKTRAIL_STORE
systemctl stop backtrail
step result systemctl show backtrail -p Result
step journal journalctl -u backtrail -o json
"""


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("service"))
    board.compile("service", TOP / "tests/workloads/daemon/service.c")
    board.compile("full", TOP / "tests/workloads/daemon/price.c")
    board.compile("discounted", TOP / "tests/workloads/daemon/price.c", "-DDISCOUNT")
    board.compile("threads", SOURCE, "-O2", "-fomit-frame-pointer")
    (board.files / "backtrail.yaml").write_text(CONFIG)
    board.run(SCRIPT, "--systemd")
    for session in range(1, 8):
        board.backtrail.run("decode", session)
    return board


def trigger_of(boot, session):
    return boot.backtrail.sql(session, "SELECT * FROM triggers")[0]


def callers(boot, session, tid, function):
    """The last call of a function and its callers, innermost first."""
    return boot.backtrail.sql(session, f"""
        WITH RECURSIVE chain(id, n) AS (
            SELECT max(id), 0 FROM calls WHERE tid = {tid} AND function = '{function}'
            UNION ALL SELECT parent_id, n + 1 FROM calls JOIN chain USING (id))
        SELECT calls.* FROM chain JOIN calls USING (id) ORDER BY n""")


def journal(boot):
    return [json.loads(line) for line in boot.output("journal").splitlines()]


def test_the_unit_records_with_every_rule_armed(boot):
    status = boot.json("first-status")
    assert [cpu["state"] for cpu in status["cpus"]] == ["recording"] * 2 and status["realtime"]
    assert [rule["state"] for rule in status["triggers"][:5]] == ["armed"] * 5
    assert status["triggers"][0]["reason"] is None, "the crash rule has no BPF"
    assert {"samples", "waits"} <= {source["kind"] for source in status["sources"] if source["recording"]}
    assert boot.output("store") == "750 root backtrail\n"
    assert boot.output("result") == "Result=success\n"
    assert [line for line in boot.kernel_complaints if "Call trace:" not in line] == []  # that is the OOM report


def test_the_unit_may_take_a_lease_so_a_program_can_be_written_over(boot):
    rule = boot.json("first-status")["triggers"][-1]
    assert (rule["state"], rule["reason"], boot.status("probed")) == ("armed", None, 0)
    assert (boot.output("full"), boot.output("discounted")) == ("200\n", "170\n")


def test_a_crash_ends_with_the_faulting_function_under_its_callers(boot):
    trigger = trigger_of(boot, 1)
    assert trigger["rule"] == "crash" and trigger["reason"].startswith("SIGSEGV in shop")
    assert boot.backtrail.value(1, f"SELECT cgroup FROM threads WHERE tid = {trigger['tid']}") == \
        "/system.slice/shop.service"
    stack = [call["function"] for call in callers(boot, 1, trigger["tid"], "parse_header")]
    assert stack[:3] == ["parse_header", "handle_crash", "main"]
    last = boot.backtrail.value(1, f"""
        SELECT function FROM calls JOIN functions ON functions.id = function_id
        WHERE tid = {trigger['tid']} AND image = '/usr/bin/shop' ORDER BY calls.id DESC LIMIT 1""")
    assert last == "parse_header"
    assert re.search(r"parse_header.*\n.*handle_crash.*\n.*main", boot.backtrail.run("show", 1).stdout)


def test_the_stacks_of_another_service_are_taken_from_within_the_unit(boot):
    threads = by_role(read_threads(boot.backtrail, 7))
    check_frames(threads)
    check_waits(threads, printed_addresses(boot.read("pool")))
    (crashed,), (slow,) = (read_threads(boot.backtrail, session) for session in (1, 2))
    assert crashed["fault"] == "read of unmapped memory"
    assert crashed["own"][-3:] == ["parse_header", "handle_crash", "main"]
    assert (slow["own"][:2], slow["own"][-1], slow["cut"]) == (["wait_for_disk", "handle_request"], "main", None)


def test_the_kernel_is_readable_from_within_the_unit(boot):
    assert boot.backtrail.value(1, "SELECT total(calls) FROM functions WHERE name = 'do_page_fault'") > 0
    assert boot.backtrail.value(1, "SELECT count(*) FROM gaps WHERE reason = 'missing-image'") == 0


def test_a_program_that_ended_before_the_daemon_looked_is_copied_from_within_the_unit(boot):
    assert boot.status("brief") == 0


def test_the_worker_decodes_within_the_unit(boot):
    assert boot.backtrail.value(boot.session("decoded"), "SELECT sum(instructions) FROM streams") > 0


def test_a_slow_call_is_in_its_session_while_it_still_runs(boot):
    trigger = trigger_of(boot, 2)
    waiting, request, *_ = callers(boot, 2, trigger["tid"], "wait_for_disk")
    assert (trigger["rule"], request["function"]) == ("slow", "handle_request")
    assert request["duration_ns"] >= 490 * MS > request["on_cpu_ns"]


@pytest.mark.parametrize("session, rule, reason", [
    (3, "failure", "batch.service failed with result 'exit-code'"),
    (4, "complaint", "raid: disk 7 is gone"),
    (5, "oom", "comm=dd"),
    (6, "squeeze", "cpu pressure in /system.slice/crowd.service"),
])
def test_a_rule_on_the_system(boot, session, rule, reason):
    trigger = trigger_of(boot, session)
    assert trigger["rule"] == rule and reason in trigger["reason"]


def test_the_journal_has_an_entry_for_each_session(boot):
    saved = [(int(entry["BACKTRAIL_SESSION"]), entry["BACKTRAIL_RULE"])
             for entry in journal(boot) if entry.get("MESSAGE_ID") == SAVED]
    assert saved == list(enumerate(["crash", "slow", "failure", "complaint", "oom", "squeeze", "manual", "manual"], 1))
    assert not any("nobody" in entry["MESSAGE"] for entry in journal(boot))


def test_reload_refuses_a_mistake_and_the_watchdog_is_fed(boot):
    assert boot.status("bad-reload") != 0
    assert any("backtrail.yaml:1:18: " in entry["MESSAGE"] for entry in journal(boot))
    unit = {key: int(value) for key, value in (line.split("=") for line in boot.output("unit").split())}
    assert unit["NRestarts"] == 0
    assert unit["WatchdogTimestampMonotonic"] > unit["ActiveEnterTimestampMonotonic"] + 5_000_000


def test_metrics_are_written_for_the_node_exporter(boot):
    assert "\nbacktrail_recording 1\n" in boot.output("metrics")


def test_systemd_rates_the_exposure_as_the_manual_says(boot):
    (exposure,) = re.findall(r"exposure level for backtrail.service: ([\d.]+)", boot.output("security"))
    assert f"rates the unit {exposure}" in (TOP / "docs/security.md").read_text()
